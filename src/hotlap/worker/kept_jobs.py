"""The failed jobs that a server or worker keeps for a while, for a shell or to resume them.

They last only as long as the process, since what opens them again holds secrets.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hotlap.runner.resources import SavedJob
from hotlap.store.files.layout import dropped_folder
from hotlap.worker.job_request import JobRequest

_MOST_KEPT = 20


@dataclass
class KeptJob:
    request: JobRequest
    saved: SavedJob
    since: float
    users: int = 0  # the shells and attempts that have it

    @property
    def is_ready(self) -> bool:
        return self.saved.checkpoint.exists()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[SavedJob]:
        self.users += 1
        try:
            yield self.saved
        finally:
            self.users -= 1


class KeptJobs:
    def __init__(self, home: Path, scratch: Path) -> None:
        self._home = home
        self._scratch = scratch
        self._jobs: dict[tuple[int, int], KeptJob] = {}  # by run and job

    def listed(self) -> tuple[tuple[int, int], ...]:
        return tuple(key for key, job in self._jobs.items() if job.is_ready)

    def find(self, run: int, job: int) -> KeptJob | None:
        found = self._jobs.get((run, job))
        return found if found and found.is_ready else None

    def keep(self, request: JobRequest, job: int) -> SavedJob:
        """Where the job is to be saved. After a shell, that is where it was."""
        if (request.run, job) not in self._jobs:
            (folder := self._scratch / f"kept-{request.attempt}").mkdir()
            saved = SavedJob(request.run, folder / "checkpoint.json", folder / "job")
            self._jobs[request.run, job] = KeptJob(request, saved, 0)
        kept = self._jobs[request.run, job]
        kept.since = time.monotonic()
        return kept.saved

    def drop_old(self, *, needs_room: bool) -> None:
        idle = sorted((job.since, key) for key, job in self._jobs.items() if not job.users)
        for since, key in idle:
            job = self._jobs[key]
            is_old = time.monotonic() - since > job.request.keep_seconds
            if is_old or needs_room or len(self._jobs) > _MOST_KEPT:
                del self._jobs[key]
                self._drop(job.saved)

    def _drop(self, saved: SavedJob) -> None:
        """To remove what a job wrote may take Docker, so that is left to the next tidying."""
        with contextlib.suppress(OSError):
            saved.checkpoint.unlink(missing_ok=True)
            dropped_folder(self._home).mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                saved.folder.rename(dropped_folder(self._home) / os.urandom(8).hex())
            saved.folder.parent.rmdir()
