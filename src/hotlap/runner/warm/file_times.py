"""Sets times so that tools find a reused step's builds up to date, and no build of other source."""

import itertools
import time
from collections.abc import Iterable
from contextlib import suppress

from hotlap.runner.checkpoints.tracked_files import TrackedFiles
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.warm.facts import MAX_SHARED_FILES
from hotlap.runner.warm.layer import LayerRecord
from hotlap.runner.warm.obstacles import built_in_name
from hotlap.runner.warm.source import SourceFolder
from hotlap.sandbox.layers.contents import entries_of
from hotlap.sandbox.layers.stack import LayerStack
from hotlap.source.git import git
from hotlap.workflow.model import Step, Use


class FileTimes:
    def __init__(
        self, job: RunningJob, source: SourceFolder, stack: LayerStack, files: TrackedFiles
    ) -> None:
        self._job = job
        self._source = source
        self._stack = stack
        self._files = files
        self._project_files: set[str] = set()  # that reused steps came to
        self._has_new_layer = False

    def allow_for(self, layer: LayerRecord, later: Iterable[Step]) -> None:
        """Before it is mounted. `later` are the steps between it and the job's last script."""
        job, seen = self._job, [one for step in layer.steps for one in step.seen]
        oldest = min([layer.began, *(one.modified / 1e9 for one in seen if one.modified)])
        job.caches.older_by = max(job.caches.older_by, time.time() - oldest)
        self._project_files |= self._source.project_files(seen)
        self._has_new_layer = True
        if self._may_meet_other_builds(later, oldest):
            return
        if paths := self._source.restore_times(seen):
            self._files.accept(paths)
            for path in job.checkouts:  # or `git diff-index` would take those files for edited
                git(self._source.workspace / path, "update-index", "-q", "--refresh", check=False)

    def before_step(self) -> None:
        """uv knows a package's build only by the change times of the files that describe it."""
        for path in self._project_files if self._has_new_layer else ():
            if self._stack.has_in_layer(self._source.workspace / path):
                with suppress(OSError):
                    file = self._job.folder.workspace / path
                    file.chmod(file.stat().st_mode)
        self._has_new_layer = False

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
