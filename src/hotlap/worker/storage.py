"""The runner's storage on one machine: the state folder itself."""

import asyncio
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.events import Artifact
from hotlap.store.baselines import set_default_ref
from hotlap.store.connections import errors_reported_as
from hotlap.store.database import Database
from hotlap.store.files import artifacts, caches
from hotlap.store.history import identity_of
from hotlap.store.reports import freeze_inputs, inputs_folder
from hotlap.worker.reports import KINDS, collect_reports, frozen_history


class LocalStorage:
    def __init__(
        self,
        database: Database,
        identity: str,
        run: int,
        scopes: Sequence[str],
        *,
        committed: bool = True,
    ) -> None:
        """Caches are saved in the first scope, the run's ref, and looked for in all.

        The last scope is the default branch. Work that is not committed never speaks for that.
        """
        if committed and len(scopes) > 1:
            set_default_ref(database, run, scopes[-1])
        self._database = database
        self._identity = identity
        self._run = run
        self._scopes = list(dict.fromkeys(scopes))

    async def find_cache(self, version: str, keys: Sequence[str], into: Path | None) -> str | None:
        found = caches.find_cache(self._database, self._identity, self._scopes, version, keys)
        if not found:
            return None
        cache, key = found
        if into:
            await _link_or_copy(caches.cache_file(self._database, cache), into)
        return key

    async def add_cache(self, version: str, key: str, archive: Path) -> bool:
        scope = self._scopes[0]
        return bool(caches.add_cache(self._database, self._identity, scope, version, key, archive))

    async def artifacts(self, run: int | None = None) -> list[Artifact]:
        if run and identity_of(self._database, run) != self._identity:
            raise HotlapError(f"this repository has no run {run} here; see `hotlap runs`")
        return artifacts.list_artifacts(self._database, run or self._run)

    async def fetch_artifact(self, artifact: Artifact, into: Path, run: int | None = None) -> None:
        await _link_or_copy(
            artifacts.artifact_file(self._database, run or self._run, artifact.id), into
        )

    async def add_artifact(
        self, name: str, file: Path, *, zipped: bool, days: float
    ) -> Artifact | None:
        from hotlap.sandbox.inside.tasks.globs import digest_of

        digest = (await asyncio.to_thread(digest_of, str(file))).hex()
        added = artifacts.add_artifact(self._database, self._run, name, file, digest, zipped, days)
        return next((one for one in await self.artifacts() if one.id == added), None)

    async def delete_artifact(self, artifact: Artifact) -> None:
        artifacts.delete_artifact(self._database, self._run, artifact.id)

    async def fetch_inputs(self, folder: Path) -> None:
        frozen = inputs_folder(self._database.home, self._run)
        if not frozen.exists():
            freeze_inputs(frozen, frozen_history(self._database, self._identity, self._run))
        if any(frozen.iterdir()):  # Not links: a job could write to those, and so to its peers'.
            await asyncio.to_thread(shutil.copytree, frozen, folder, dirs_exist_ok=True)

    async def collect_reports(
        self, job: int, job_dir: Path, mask: Callable[[str], str], note: Callable[[str], None]
    ) -> None:
        await collect_reports(job_dir, mask, note, partial(self.add_report, job))

    async def add_report(self, job: int, kind: str, report: bytes) -> None:
        if kind not in KINDS:
            raise HotlapError(f'"{kind}" is no kind of report that this Hotlap knows; upgrade it')
        with errors_reported_as("cannot write to the history"):
            KINDS[kind].keep(self._database, self._run, job, report)


async def _link_or_copy(stored: Path, into: Path) -> None:
    """A link costs nothing, and keeps the file whole even if it is evicted while being read."""
    try:
        os.link(stored, into)
    except OSError:
        await asyncio.to_thread(shutil.copyfile, stored, into)
