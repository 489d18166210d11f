"""The runner's storage on one machine: the state folder itself."""

import asyncio
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, NoReturn

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.common.masking import Masker
from hotlap.events import ApiWrite, Artifact
from hotlap.planning.plan import RunPlan
from hotlap.runner.storage import BY_RESUMED_JOB, CacheHit
from hotlap.source.ancestry import Ancestor, ancestors_of
from hotlap.store.api_writes import add_api_write, list_api_writes
from hotlap.store.baselines import set_default_ref
from hotlap.store.connections import errors_reported_as
from hotlap.store.database import Database, P, T
from hotlap.store.files import artifacts, caches
from hotlap.store.files.blobs import is_whole, sha256_of
from hotlap.store.history import identity_of, read_run
from hotlap.store.reports import freeze_inputs, inputs_folder
from hotlap.store.reruns import resumed_attempts
from hotlap.worker.reports import KINDS, collect_reports, frozen_history


class LocalReports:
    def __init__(
        self,
        database: Database,
        run: int,
        identity: str,
        ancestry: Callable[[], Mapping[str, Ancestor]],
    ) -> None:
        """`ancestry` is that of the run's commit. It is asked for in a thread, if it is needed."""
        self._database = database
        self._run = run
        self._identity = identity
        self._ancestry = ancestry

    async def fetch_inputs(self, folder: Path) -> None:
        frozen = inputs_folder(self._database.home, self._run)
        if not frozen.exists():
            freeze_inputs(frozen, await self._call(frozen_history, self._identity, self._run))
        if any(frozen.iterdir()):  # Not links: a job could write to those, and so to its peers'.
            await asyncio.to_thread(shutil.copytree, frozen, folder, dirs_exist_ok=True)

    async def collect_reports(
        self, job: int, job_dir: Path, masker: Masker, note: Callable[[str], None]
    ) -> None:
        await collect_reports(job_dir, masker, note, partial(self.add_report, job))

    async def add_report(self, job: int, kind: str, report: bytes) -> None:
        if kind not in KINDS:
            raise HotlapError(f'"{kind}" is no kind of report that this Hotlap knows; upgrade it')
        with errors_reported_as("cannot write to the history"):
            await self._add_ancestry()
            await self._call(KINDS[kind].load().keep, self._run, job, report)

    async def _add_ancestry(self) -> None:
        from hotlap.store.commits import add_commits

        if ancestors := await asyncio.to_thread(self._ancestry):
            await self._call(add_commits, self._identity, ancestors)
        self._ancestry = dict  # Once is enough.

    async def _call(
        self, query: Callable[Concatenate[Database, P], T], *arguments: P.args, **named: P.kwargs
    ) -> T:
        return await self._database.call(query, self._database, *arguments, **named)


class LocalStorage(LocalReports):
    def __init__(self, database: Database, run: int, plan: RunPlan, repository: Path) -> None:
        """`repository` has the run's commit."""
        scopes = plan.cache_scopes
        # No other code, and no changed workflow, speaks for the default branch.
        if plan.trust == "own" and not plan.is_altered and len(scopes) > 1:
            set_default_ref(database, run, scopes[-1])
        commit = plan.source.sha if plan.trust in ("own", "fork") else ""
        ancestry = partial(ancestors_of, repository, commit)
        super().__init__(database, run, plan.source.identity, ancestry)
        self._scopes = list(dict.fromkeys(scopes))

    async def find_cache(
        self, version: str, keys: Sequence[str], into: Path | None
    ) -> CacheHit | None:
        """One that is damaged is removed, so that the job can save it again."""
        cache = await self.match_cache(version, keys)
        if cache and into:
            stored = await asyncio.to_thread(caches.cache_file, self._database, cache.id)
            if not await asyncio.to_thread(is_whole, stored, cache.size, cache.digest):
                await self.reject_cache(cache)
            await _link_or_copy(stored, into)
        return CacheHit(cache.key, cache.content_id) if cache else None

    async def match_cache(self, version: str, keys: Sequence[str]) -> caches.StoredCache | None:
        for one in await self._versions(version):
            if cache := await self._call(
                caches.find_cache, self._identity, self._scopes, one, keys
            ):
                return cache
        return None

    async def reject_cache(self, cache: caches.StoredCache) -> NoReturn:
        await self._call(caches.delete_cache, cache.id)
        raise HotlapError(f"the cache {cache.key} was damaged, and has been removed")

    async def add_cache(self, version: str, key: str, archive: Path, digest: str = "") -> bool:
        """A pointer to an object comes with its `digest`, here and for an artifact."""
        digest = digest or await asyncio.to_thread(sha256_of, archive)
        entry = (self._identity, self._scopes[0], (await self._versions(version))[0], key)
        return bool(await self._call(caches.add_cache, *entry, archive, digest))

    async def _versions(self, version: str) -> list[str]:
        """Those that are searched, in order. A new entry gets the first.

        A resumed attempt has files that no fresh run would, so its entries must reach none.
        """
        plain = version.removesuffix(BY_RESUMED_JOB)
        runs = await self._call(resumed_attempts, self._run, plain != version)
        return [*(f"{plain}-run-{run}" for run in runs), plain]

    async def artifacts(self, run: int | None = None) -> list[Artifact]:
        if run and await self._call(identity_of, run) != self._identity:
            raise HotlapError(f"this repository has no run {run} here; see `hotlap runs`")
        return await self._call(artifacts.list_artifacts, run or self._run)

    async def fetch_artifact(self, artifact: Artifact, into: Path, run: int | None = None) -> None:
        which = (self._database, run or self._run, artifact.id)
        await _link_or_copy(await asyncio.to_thread(artifacts.artifact_file, *which), into)

    async def add_artifact(
        self, name: str, file: Path, *, zipped: bool, days: float, digest: str = ""
    ) -> Artifact | None:
        digest = digest or await asyncio.to_thread(sha256_of, file)
        added = await self._call(
            artifacts.add_artifact, self._run, name, file, digest, zipped, days
        )
        return next((one for one in await self.artifacts() if one.id == added), None)

    async def delete_artifact(self, artifact: Artifact) -> None:
        await self._call(artifacts.delete_artifact, self._run, artifact.id)

    async def api_writes(self) -> list[ApiWrite]:
        return await self._call(list_api_writes, self._run)

    async def add_api_write(self, job: int, write: ApiWrite) -> None:
        await self._call(add_api_write, self._run, job, write)

    async def run_record(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(await self._call(read_run, self._run)))


async def _link_or_copy(stored: Path, into: Path) -> None:
    """A link costs nothing, and keeps the file whole even if it is evicted while being read."""
    try:
        os.link(stored, into)
    except OSError:
        await asyncio.to_thread(shutil.copyfile, stored, into)
