"""Sets times so that tools find a reused step's builds up to date, and no build of other source."""

import asyncio
import itertools
import json
import time
from collections.abc import Iterable

from hotlap.runner.checkpoints.tracked_files import TrackedFiles
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.uv_builds import project_files, renew_project_files
from hotlap.runner.warm.facts import MAX_SHARED_FILES
from hotlap.runner.warm.layer import LayerRecord, SeenPath
from hotlap.runner.warm.obstacles import built_in_name
from hotlap.runner.warm.source import SourceFolder
from hotlap.sandbox.layers.contents import entries_of
from hotlap.sandbox.layers.stack import LayerStack
from hotlap.sandbox.target import Command, inside_arguments, own_python
from hotlap.source.git import git
from hotlap.workflow.model import Step, Use


class FileTimes:
    def __init__(
        self,
        job: RunningJob,
        source: SourceFolder,
        stack: LayerStack,
        files: TrackedFiles,
        job_began: float,
    ) -> None:
        self._job = job
        self._source = source
        self._stack = stack
        self._files = files
        self._project_files: set[str] = set()  # the project files of layers yet to be mounted
        self._job_began = job_began
        self._uv_builds: list[int] = []  # those of all its reused layers

    def allow_for(self, layer: LayerRecord, later: Iterable[Step]) -> None:
        """Before it is mounted. `later` are the steps between it and the job's last script."""
        job, seen = self._job, [one for step in layer.steps for one in step.seen]
        oldest = min([layer.began, *(one.modified / 1e9 for one in seen if one.modified)])
        job.caches.older_by = max(job.caches.older_by, time.time() - oldest)
        if not self._may_meet_other_builds(later, oldest):
            self._restore(seen)
        self._project_files |= project_files(self._source.in_workspace(seen))
        self._uv_builds += layer.uv_builds
        renew_project_files(self._source.workspace, self._project_files)

    def _restore(self, seen: list[SeenPath]) -> None:
        job = self._job
        if paths := self._source.restore_times(seen):
            self._files.accept(paths)
            for path in job.checkouts:  # or `git diff-index` would take those files for edited
                git(self._source.workspace / path, "update-index", "-q", "--refresh", check=False)

    async def before_step(self) -> None:
        """Has uv keep what the job has installed, and take no other build of the source."""
        source = self._source.workspace
        rewritten = [one for one in self._project_files if self._stack.has_in_layer(source / one)]
        renew_project_files(self._job.folder.workspace, rewritten)
        self._project_files.clear()
        # If steps have changed the source, uv may be right to build again.
        written = (path for paths in self._files.history.writes.values() for path in paths)
        if self._stack.view and all(path.endswith("uv.lock") for path in written):
            await self._update_uv_records()

    async def _update_uv_records(self) -> None:
        environment, host = self._job.environment, self._job.environment.host
        if records := await asyncio.to_thread(self._stack.uv_records):
            workspace = host.path(environment.folder.workspace)
            call = json.dumps([workspace, self._job_began, self._uv_builds, [*records]])
            argv = [own_python(), *inside_arguments("tasks.uv_records"), call]
            await environment.commands.output_of(host, Command(argv, "/", host.env))

    def _may_meet_other_builds(self, later: Iterable[Step], since: float) -> bool:
        """The built-in caches make what they restore older. Artifacts and shared paths do not."""
        job, sandbox = self._job, self._job.environment.machine.sandbox
        assert sandbox
        actions = {built_in_name(job, step) for step in later if isinstance(step.work, Use)}
        if actions & {"", "actions/download-artifact"}:
            return True
        return any(_is_written(folder, since) for folder in sandbox.shares.values())


def _is_written(folder: str, since: float) -> bool:
    entries = itertools.islice(entries_of(folder), MAX_SHARED_FILES)
    try:
        return any(found.st_mtime > since for _, found in entries)
    except OSError:
        return True
