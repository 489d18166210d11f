"""Follows a job from step to step, and holds on to how things stood before the first failure."""

from collections.abc import Collection

from msgspec import Struct, field

from hotlap.runner.running_job import Exports, RunningJob, Stage
from hotlap.workflow.model import Cancel, Step, Wait


class StepExports(Struct, frozen=True):
    """What one step changed through GITHUB_ENV and GITHUB_PATH."""

    step: str  # its id; empty for pre steps and background steps
    env: dict[str, str]
    path: list[str]


class StepBoundary(Struct, frozen=True):
    """The time just before a step."""

    step: Step | None  # None after the last
    count: int  # of the steps before it
    pending: Collection[str]  # the ids of background steps that have not yet done their part


class JobProgress(Struct):
    job: RunningJob
    exports: Exports  # a copy of the job's, as they were at the moment
    exported: list[StepExports]  # in order
    moment: StepBoundary | None = None
    posts: list[tuple[Stage, dict[str, str]]] = field(default_factory=list)  # with their states
    has_failed: bool = False
    went_on: bool = False  # whether anything ran after the failure

    def before(self, step: Step | None, count: int, pending: Collection[str]) -> None:
        self.look()
        if not self.has_failed:
            self._follow_exports()
            self.moment = StepBoundary(step, count, pending)
            if step is None:
                self._hold_posts()

    def look(self) -> None:
        if not self.has_failed and self.job.status != "success":
            self.has_failed = True
            self._hold_posts()

    def _follow_exports(self) -> None:
        old, new = self.exports, self.job.frame.layers[0]
        if new != old:
            step = self.moment.step if self.moment else None
            owner = step.id if step and not isinstance(step.work, Wait | Cancel) else ""
            env = {name: text for name, text in new.env.items() if old.env.get(name) != text}
            self.exported.append(StepExports(owner, env, _put_in_front(old.path, new.path)))
            self.exports = Exports(dict(new.env), new.path)

    def _hold_posts(self) -> None:
        states = self.job.states
        self.posts = [(post, dict(states[address])) for address, post in self.job.posts.items()]


def _put_in_front(old: list[str], new: list[str]) -> list[str]:
    """The fewest folders that make the one PATH of the other. Some may only have moved up."""
    fronts = (new[:count] for count in range(len(new)))
    return next((front for front in fronts if [*dict.fromkeys(front + old)] == new), new)
