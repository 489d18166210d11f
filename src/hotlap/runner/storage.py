"""Where a run's caches, artifacts and reports are kept, and how one job reaches them."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from hotlap.common.errors import HotlapError
from hotlap.common.formatting import size
from hotlap.common.masking import Masker
from hotlap.engine.spec import JobSpec
from hotlap.events import ApiWrite, Artifact, Uploaded
from hotlap.runner.logs.job_logger import JobLogger

MAX_RETENTION_DAYS = 90
# A resumed job adds it to a cache's version. The storage may not have heard yet that it is resumed.
BY_RESUMED_JOB = "-resumed"

T = TypeVar("T")


class CacheHit(NamedTuple):
    key: str
    id: str  # Another branch or attempt may have another entry under the same key.


class ReportStorage(Protocol):
    """What Hotlap's commands in a job need, whatever program runs its steps."""

    async def fetch_inputs(self, folder: Path) -> None:
        """Copies into `folder` what the run knows of history. Every job gets the same files."""

    async def collect_reports(
        self, job: int, job_dir: Path, masker: Masker, note: Callable[[str], None]
    ) -> None:
        """Keeps what Hotlap's commands left in `job_dir`. Workflows never see it as artifacts."""


class Storage(ReportStorage, Protocol):
    """Files that are handed in are complete, and are moved. Those handed out are the caller's."""

    async def find_cache(
        self, version: str, keys: Sequence[str], into: Path | None
    ) -> CacheHit | None:
        """Its archive is put at `into`, if that is given."""

    async def add_cache(self, version: str, key: str, archive: Path) -> bool:
        """False if the key is taken."""

    async def artifacts(self, run: int | None = None) -> list[Artifact]:
        """Those of this run, or of another run of the same repository."""

    async def fetch_artifact(self, artifact: Artifact, into: Path, run: int | None = None) -> None:
        """Puts the artifact's file at `into`."""

    async def add_artifact(
        self, name: str, file: Path, *, zipped: bool, days: float
    ) -> Artifact | None:
        """None if the name is taken."""

    async def delete_artifact(self, artifact: Artifact) -> None: ...


class ApiStorage(Protocol):
    """What the job's own GitHub API needs of the run, beside its artifacts."""

    async def api_writes(self) -> list[ApiWrite]:
        """Those of all its jobs, the oldest first."""

    async def add_api_write(self, job: int, write: ApiWrite) -> None: ...

    async def run_record(self) -> dict[str, Any]:
        """The run so far, as `hotlap show --json` gives it."""


class CacheLookup(NamedTuple):
    version: str
    keys: list[str]  # as they are stored, like that of the next
    found: CacheHit | None


class JobCaches:
    """Keys are stored with their secrets disguised."""

    def __init__(self, storage: Storage, masker: Masker, spec: JobSpec) -> None:
        self.access = spec.cache_access  # "read", "write", both or neither
        self.is_resumed = False
        self.stored_key = masker.disguise
        # In seconds. What is restored must be older than the job's files, those in layers too.
        self.older_by = 0.0
        self.lookups: list[CacheLookup] = []
        self._storage = storage
        self._masker = masker

    async def find(self, version: str, keys: Sequence[str], into: Path | None) -> str | None:
        stored, found = [*map(self.stored_key, keys)], None
        try:
            found = await self.find_stored(version, stored, into)
        finally:
            self.lookups.append(CacheLookup(version, stored, found))
        return None if found is None else self._masker.reveal(found.key)

    async def find_stored(
        self, version: str, keys: list[str], into: Path | None
    ) -> CacheHit | None:
        return await self._storage.find_cache(self._marked(version), keys, into)

    async def add(self, version: str, key: str, archive: Path) -> bool:
        return await self._storage.add_cache(self._marked(version), self.stored_key(key), archive)

    def _marked(self, version: str) -> str:
        return version + BY_RESUMED_JOB if self.is_resumed else version


class JobArtifacts:
    """Names are stored with their secrets disguised."""

    def __init__(self, storage: Storage, log: JobLogger, merging: asyncio.Lock, limit: int) -> None:
        self.uploaded: dict[str, list[int]] = {}  # by the id of the job's step
        self.merging = merging  # held while an artifact is replaced or added to
        self.all = storage.artifacts
        self.fetch = storage.fetch_artifact
        self.stored_name = log.masker.disguise
        self.given_name = log.masker.reveal
        self._storage = storage
        self._log = log
        self._limit = limit
        self._sizes: dict[int, int] = {}  # of the job's own, by their ids

    async def named(self, name: str) -> Artifact | None:
        return next((one for one in await self.all() if one.name == self.stored_name(name)), None)

    async def add(
        self, step_id: str, name: str, file: Path, *, zipped: bool, days: float
    ) -> Artifact | None:
        """None says that the name is taken."""
        stored_name, total = self.stored_name(name), file.stat().st_size + sum(self._sizes.values())
        if 0 < self._limit < total:
            raise HotlapError(
                f'with "{name}", the job\'s artifacts would take {size(total)}, and the limit is '
                f"{size(self._limit)}; upload less, or raise max-artifacts-size"
            )
        artifact = await self._storage.add_artifact(stored_name, file, zipped=zipped, days=days)
        if artifact:
            self.uploaded.setdefault(step_id, []).append(artifact.id)
            self._sizes[artifact.id] = artifact.size
            self._log.emit(Uploaded(*self._log.key, artifact.id))
        return artifact

    async def fetch_whole(self, artifact: Artifact, into: Path) -> None:
        """For a client that may not check the digest itself."""
        from hotlap.sandbox.inside.tasks.globs import digest_of

        await self.fetch(artifact, into)
        if (await asyncio.to_thread(digest_of, str(into))).hex() != artifact.digest:
            raise HotlapError(
                f'the artifact "{artifact.name}" is damaged; rerun the job that made it'
            )

    async def delete(self, artifact: Artifact) -> None:
        await self._storage.delete_artifact(artifact)
        self._sizes.pop(artifact.id, None)


class EventLoopBridge:
    """Lets the services' threads call the job's storage, which lives on the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()
