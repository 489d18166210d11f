"""Sets a failed job aside: its checkpoint is written, and its folder is renamed, never copied.

A job that passes needs nothing of that, so what it takes is imported late.
"""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import structs

from hotlap.runner.checkpoints.progress import ProgressTracker
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.resources import RunResources
from hotlap.runner.steps.running_job import RunningJob
from hotlap.sandbox.folder import JobFolder, remove_containers
from hotlap.sandbox.ownership import reclaim_tree

if TYPE_CHECKING:
    from hotlap.runner.checkpoints.checkpoint import Checkpoint, DoneStep
    from hotlap.sandbox.layers.stack import LayerStack


class JobSaver:
    def __init__(self, run: RunResources, log: JobLogger) -> None:
        self.checkpoint: Checkpoint | None = None  # the one to save
        self.job: RunningJob | None = None  # once it has an environment
        self.is_wanted = True  # A job that was only run for a shell is not.
        self._run = run
        self._log = log

    async def update(
        self,
        job: RunningJob,
        progress: ProgressTracker | None,
        passed_over: Mapping[str, "DoneStep"],
    ) -> None:
        """A resumed job that did not get as far as a step keeps its earlier checkpoint."""
        if job.status == "success" or not self.is_wanted:
            self.checkpoint = None
        elif self._run.keep and progress and progress.boundary:
            from hotlap.runner.checkpoints.checkpoint import take_checkpoint

            await self._reclaim()  # or the last look at the tracked files could not reach them all
            lost = self.checkpoint.lost if self.checkpoint else []
            self.checkpoint = await take_checkpoint(progress, progress.boundary, passed_over, lost)
        elif self.checkpoint:
            self.checkpoint = structs.replace(self.checkpoint, checkouts=[*job.checkouts.values()])

    async def save(self, folder: JobFolder, stack: "LayerStack | None") -> None:
        """Comes after the job's processes have ended."""
        if self.checkpoint is None or self._run.keep is None:
            return
        from hotlap.runner.checkpoints.checkpoint import write_checkpoint
        from hotlap.runner.checkpoints.scrub import scrub

        sandbox = self.job.environment.machine.sandbox if self.job else None
        checkouts = self.job.checkouts.values() if self.job else ()
        try:
            await asyncio.to_thread(remove_containers, folder)
            await self._reclaim()
            for work in (*(stack.save() if stack else ()), folder.root / "work"):
                folder.reach_through(work)
                await asyncio.to_thread(scrub, folder, sandbox, checkouts)
            saved = self._run.keep(self._log.job)
            write_checkpoint(saved, self.checkpoint, self._run.secrets)
            folder.slot.rename(saved.folder)
        except OSError as error:
            self._log.note(f"its folder could not be kept: {error.strerror}")

    async def _reclaim(self) -> None:
        """Root can still write to these files in the next container. Another user could not."""
        if self.job and self.job.has_container:
            await reclaim_tree(self.job.folder, self.job.folder.work, only_roots=True)
