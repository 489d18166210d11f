"""Sets times so that tools find a reused step's builds up to date, and no build of other source."""

import asyncio
import itertools
import json
import os
import random
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from hotlap.common.files import CLOCK_TICK
from hotlap.runner.checkpoints.tracked_files import TrackedFiles
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.uv_builds import project_files, renew_project_files
from hotlap.runner.warm.facts import MAX_SHARED_FILES
from hotlap.runner.warm.layer import LayerRecord
from hotlap.runner.warm.obstacles import built_in_name
from hotlap.runner.warm.source import SourceFolder
from hotlap.sandbox.layers.contents import entries_of
from hotlap.sandbox.layers.stack import LayerStack
from hotlap.sandbox.target import Command, inside_arguments, own_python
from hotlap.source.git import git
from hotlap.workflow.model import Step, Use

# Caches in which a file of the same size and second counts as the same file.
_BY_THE_SECOND = re.compile(r"mypy|__pycache__")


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
        job.caches.older_by = max(job.caches.older_by, time.time() - layer.began)
        if not self._may_meet_other_builds(later, layer.began):
            self._backdate_source(layer.began)
        self._project_files |= project_files(self._source.in_workspace(seen))
        self._uv_builds += layer.uv_builds
        renew_project_files(self._source.workspace, self._project_files)

    def _backdate_source(self, before: float) -> None:
        """As in a cold job, all of it is older than what the steps made."""
        workspace = self._source.workspace
        times = dict(_times_since(workspace, self._job_began - CLOCK_TICK))
        # No two jobs get the same, since `datasets`, for one, knows a file by its path and time.
        newest = int((before - CLOCK_TICK) * 1e9) - random.randrange(int(CLOCK_TICK * 1e9))
        if (shift := max(times.values(), default=0) - newest) <= 0:
            return
        for path, modified in times.items():  # all equally far, so that they keep their order
            os.utime(path, ns=(modified - shift, modified - shift), follow_symlinks=False)
        self._job.caches.older_by = max(self._job.caches.older_by, shift / 1e9)
        self._files.accept([path.removeprefix(f"{workspace}/") for path in times])
        for path in times:
            if os.path.basename(path) == ".git":  # or git would take the clone's files for edited
                git(Path(path).parent, "update-index", "-q", "--refresh", check=False)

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
        """Those of other source, beside which an edited file must have a new time.

        The built-in caches make what they restore older, which does not do for every tool.
        """
        job, sandbox = self._job, self._job.environment.machine.sandbox
        assert sandbox
        for step in later:
            if isinstance(step.work, Use) and (
                built_in_name(job, step) in ("", "actions/download-artifact")
                or _BY_THE_SECOND.search(ascii(step.work.inputs))
            ):
                return True
        return any(_is_written(folder, since) for folder in sandbox.shares.values())


def _times_since(top: Path, since: float) -> Iterator[tuple[str, int]]:
    """The paths that were written since then, with their times."""
    for folder, inner, files in os.walk(top):
        for path in (f"{folder}/{name}" for name in (*inner, *files)):
            if (modified := os.lstat(path).st_mtime_ns) >= since * 1e9:
                yield path, modified
        # The time of git's log tells a resume that HEAD has moved.
        if "/.git/" in f"{folder.removeprefix(str(top))}/":
            inner[:] = (name for name in inner if name not in ("objects", "logs"))


def _is_written(folder: str, since: float) -> bool:
    entries = itertools.islice(entries_of(folder), MAX_SHARED_FILES)
    try:
        return any(found.st_mtime > since for _, found in entries)
    except OSError:
        return True
