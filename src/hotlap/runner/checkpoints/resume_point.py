"""Finds the step at which a kept job goes on, and so the steps that it passes over."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

from msgspec import structs

from hotlap.runner.checkpoints.checkpoint import (
    Checkpoint,
    DoneStep,
    fingerprint,
)
from hotlap.runner.checkpoints.outdated import JobChanges
from hotlap.runner.checkpoints.rewind import (
    Rewind,
    far_enough_to_clear,
    far_enough_to_undo,
    first_affected,
)
from hotlap.runner.checkpoints.stale_builds import stale_build
from hotlap.runner.checkpoints.untracked_undo import UntrackedUndo
from hotlap.runner.resources import SavedJob
from hotlap.runner.steps.lifecycle import name_in_job
from hotlap.runner.steps.running_job import RunningJob
from hotlap.workflow.model import Step
from hotlap.workflow.step_names import find_step


class ResumePoint:
    """It is the first step that has not passed in the form that it has now.

    That is the failed step, unless the user has since changed or added one before it, or has
    changed what one before it saw.
    """

    def __init__(self, checkpoint: Checkpoint, saved: SavedJob, now: Sequence[Step]) -> None:
        self.next: Step | None = None  # None after the last
        self.done: dict[str, DoneStep] = {}  # by the ids that the steps have now
        self.still_done = checkpoint.done  # as the checkpoint is to have them
        self.why = ""  # if it has gone back; "it" is the next step
        self.is_chosen = False  # whether --from has set it
        self.stale_build = ""  # what the steps that run again have left, if it hides an edit
        self.clears_files = False  # whether the untracked ones of later steps are to be removed
        self._history = checkpoint.files
        self._chosen = saved.from_step
        self._steps = now
        earlier, forms = iter(checkpoint.done), [fingerprint(step) for step in now]
        # The failed step must not be taken for a twin that had passed and has been removed.
        last_of_form = dict(zip(forms, now, strict=True))
        failed = checkpoint.failed and last_of_form.get(fingerprint(checkpoint.failed))
        for step, form in zip(now, forms, strict=True):
            same = next((one for one in earlier if one.fingerprint == form), None)
            if same is None or step is failed:
                self.next = step
                break
            if not same.is_pending:
                self.done[step.id] = structs.replace(same, run=same.run or saved.run)
        # A step that is new or changed may read what only a later one had, and that would not show.
        self.repeated: dict[str, str] = {}  # the ids of those that run again, by their earlier ones
        if checkpoint.failed and failed and failed is self.next:
            self.repeated[checkpoint.failed.id] = failed.id
        self._ran = [one.id for one in checkpoint.done if one.outcome != "skipped"]

    @property
    def new_ids(self) -> dict[str, str]:
        """Of the steps that are passed over, by their earlier ones."""
        return {done.id: step_id for step_id, done in self.done.items()}

    @property
    def dropped(self) -> list[str]:
        """The earlier ids of those that had passed, and are gone or run again."""
        return [one for one in self._ran if one not in self.new_ids]

    def checkouts_made_anew(self) -> set[str]:
        """The folders that no step that is passed over has checked out."""
        by_step = self._history.checkouts
        kept = {path for step in self.new_ids for path in by_step.get(step, ())}
        return {path for paths in by_step.values() for path in paths} - kept

    def go_back(
        self,
        job: RunningJob,
        changes: JobChanges,
        edited: dict[str, bool],
        by_hand: set[str],
        untracked: UntrackedUndo,
    ) -> None:
        """`edited` says of each file whether it has been removed."""
        history, new_ids = self._history, self.new_ids
        for one, following in pairwise(self._ran):
            if one not in new_ids:
                history.pass_on_reads(one, following)
        passed, outdated = list(new_ids), {}
        for step in (step for step in self._steps if step.id in self.done):
            done = self.done[step.id]
            outdated[done.id] = changes.why_outdated(step, done, edited)
            if changes.variables and done.id not in history.checkouts:
                self._mark(done.id, unseen=sorted({*done.unseen, *changes.variables}))
        removed = [path for path, is_removed in edited.items() if is_removed]
        needed = first_affected(passed, history, edited, removed, outdated)
        if (count := self._passed_before_chosen(job)) is not None:
            self.is_chosen = True
            if len(needed.kept) < count:
                self._mark(first := passed[len(needed.kept)], outdated=needed.why)
                name = name_in_job(job, self._step_that_was(first))
                job.log.note(f'--from passed over "{name}", though {needed.why}')
            needed = Rewind(passed[:count])
        needed = far_enough_to_undo(needed, history, by_hand)
        if edited:
            left = untracked.files_after(needed.kept)
            self.stale_build = stale_build(left, edited, job.folder.seen.work)
        if not self.is_chosen:
            needed = self._allow_for_files(needed, by_hand, untracked)
        if again := passed[len(needed.kept) :]:
            self._repeat(again)
            self.why = needed.why

    def _allow_for_files(
        self, needed: Rewind, by_hand: set[str], untracked: UntrackedUndo
    ) -> Rewind:
        """Goes further back, if the untracked files of the other steps have to be removed."""
        dropped = [one for one in self._ran if one not in needed.kept]
        if not (self.stale_build or untracked.is_needed_for(dropped)):
            return needed
        self.clears_files = True
        self.still_done = list(takewhile(lambda one: one.id not in dropped, self.still_done))
        before = [one.id for one in self.still_done if one.id in needed.kept]
        if len(before) < len(needed.kept):
            needed = Rewind(before, "a step before it that left files is gone")
        return far_enough_to_clear(needed, self._history, by_hand, untracked)

    def _repeat(self, earlier_ids: Sequence[str]) -> None:
        self.next = self._step_that_was(earlier_ids[0])
        self.repeated |= {one: self.new_ids[one] for one in earlier_ids}
        self.done = {step: done for step, done in self.done.items() if done.id not in earlier_ids}
        self.still_done = list(takewhile(lambda one: one.id != earlier_ids[0], self.still_done))

    def _mark(self, earlier_id: str, **fields: Any) -> None:
        """For later resumes, which will find nothing changed."""
        step_id = self.new_ids[earlier_id]
        marked = self.done[step_id] = structs.replace(self.done[step_id], **fields)
        self.still_done = [marked if one.id == earlier_id else one for one in self.still_done]

    def _passed_before_chosen(self, job: RunningJob) -> int | None:
        """How many of the steps that passed come before the one that the user chose, if any."""
        if not (wanted := self._chosen):
            return None
        steps = tuple(self._steps)
        if (chosen := find_step(steps, wanted)) is None:
            job.log.note(f'--from had no effect, as the job has no step "{wanted}"')
            return None
        if self.next and steps.index(chosen) > steps.index(self.next):
            job.log.note(f'--from had no effect, as a step before "{wanted}" has not passed')
            return None
        return sum(step.id in self.done for step in steps[: steps.index(chosen)])

    def _step_that_was(self, earlier_id: str) -> Step:
        return next(step for step in self._steps if step.id == self.new_ids[earlier_id])
