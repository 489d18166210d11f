"""Follows a job from step to step, and holds on to how things stood before the first failure."""

import time
from collections.abc import Collection

from msgspec import Struct

from hotlap.runner.checkpoints.tracked_files import TrackedFiles
from hotlap.runner.checkpoints.untracked_files import UntrackedFiles
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import Exports, PostStep
from hotlap.workflow.model import Step


class StepExports(Struct, frozen=True):
    """What one step changed through GITHUB_ENV and GITHUB_PATH."""

    step: str  # its id; empty for pre steps
    env: dict[str, str]
    path: list[str]


class StepBoundary(Struct, frozen=True):
    """The time just before a step."""

    step: Step | None  # None after the last
    count: int  # of the steps before it
    pending: Collection[str]  # the ids of background steps that have not yet done their part


class ProgressTracker:
    def __init__(
        self,
        job: RunningJob,
        exported: list[StepExports],
        files: TrackedFiles,
        untracked: UntrackedFiles,
    ) -> None:
        self.job = job
        self.exported = exported  # in order
        self.files = files
        self.untracked = untracked
        self.boundary: StepBoundary | None = None
        self.posts: list[tuple[PostStep, dict[str, str]]] = []  # with their states
        self.seconds: dict[str, float] = {}  # by the ids of the steps before the boundary
        self.has_failed = False
        self.went_on = False  # whether anything that may write files ran after the failure
        self._exports = _copy(job.frame.layers[0])  # as they were at the boundary
        self._began = 0.0  # the boundary's time

    def before(self, step: Step | None, count: int, pending: Collection[str]) -> None:
        if not self.has_failed and self.job.status != "success":
            self.has_failed = True
            self._hold_posts()
        if not self.has_failed:
            self._follow_exports()
            began, self._began = self._began, time.monotonic()
            if self.boundary and self.boundary.step:
                self.seconds[self.boundary.step.id] = self._began - began
            self.boundary = StepBoundary(step, count, pending)
            if step is None:
                self._hold_posts()

    def add_exports(self, step_id: str, exports: Exports) -> None:
        """For a background step. They are not those of the step that waited for it."""
        self.exported.append(StepExports(step_id, exports.env, exports.path))
        self._exports.add(exports)

    def _follow_exports(self) -> None:
        old, new = self._exports, self.job.frame.layers[0]
        if new != old:
            step = self.boundary.step if self.boundary else None
            owner = step.id if step else ""
            env = {name: text for name, text in new.env.items() if old.env.get(name) != text}
            self.exported.append(StepExports(owner, env, _put_in_front(old.path, new.path)))
            self._exports = _copy(new)

    def _hold_posts(self) -> None:
        posts = self.job.posts
        self.posts = [(one, dict(posts.states[key])) for key, one in posts.pending.items()]


def _copy(exports: Exports) -> Exports:
    return Exports(dict(exports.env), exports.path)


def _put_in_front(old: list[str], new: list[str]) -> list[str]:
    """The fewest folders that make the one PATH of the other. Some may only have moved up."""
    fronts = (new[:count] for count in range(len(new)))
    return next((front for front in fronts if [*dict.fromkeys(front + old)] == new), new)
