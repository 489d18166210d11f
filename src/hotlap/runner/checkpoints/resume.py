"""Puts a job back as its checkpoint has it, and finds the step at which it goes on."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import structs

from hotlap import events
from hotlap.runner.actions.dispatch import PreStep
from hotlap.runner.checkpoints.checkpoint import DoneStep, SavedPost, fingerprint, read_checkpoint
from hotlap.runner.checkpoints.edits import bring_edits, name_own_changes
from hotlap.runner.checkpoints.progress import StepExports
from hotlap.runner.environment import EarlierPlace
from hotlap.runner.job_set_up import set_up
from hotlap.runner.logs.job_logger import StepLog
from hotlap.runner.logs.matchers import Matcher, pattern
from hotlap.runner.resources import SavedJob
from hotlap.runner.steps import contexts, lifecycle
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import Exports, PostStep, StepResult
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.removal import remove_tree
from hotlap.source.git import config_section
from hotlap.workflow.model import Step


class JobResumer:
    """The job goes on at the first step that has not passed in the form that it has now.

    That is the failed step, unless the user has since changed or added one before it.
    """

    def __init__(self, saved: SavedJob, secrets: Mapping[str, str], now: Sequence[Step]) -> None:
        self.checkpoint = checkpoint = read_checkpoint(saved, secrets)
        self.done: dict[str, DoneStep] = {}  # by the ids that the steps have now
        self._saved = saved
        self._next: Step | None = None
        earlier, forms = iter(checkpoint.done), [fingerprint(step) for step in now]
        # The failed step must not be taken for a twin that had passed and has been removed.
        last_of_form = dict(zip(forms, now, strict=True))
        failed = checkpoint.failed and last_of_form.get(fingerprint(checkpoint.failed))
        for step, form in zip(now, forms, strict=True):
            same = next((one for one in earlier if one.fingerprint == form), None)
            if same is None or step is failed:
                self._next = step
                break
            if not same.is_pending:
                self.done[step.id] = structs.replace(same, run=same.run or saved.run)
        self._new_ids = {done.id: step_id for step_id, done in self.done.items()}

    @property
    def place(self) -> EarlierPlace:
        return EarlierPlace(self.checkpoint.slot, self.checkpoint.paths, self._saved.checkpoint)

    @property
    def exported(self) -> list[StepExports]:
        """Without what came from steps that have been removed, or that run again."""
        ids = self._new_ids | {"": ""}
        own = (one for one in self.checkpoint.exported if one.step in ids)
        return [structs.replace(one, step=ids[one.step]) for one in own]

    def restore_folder(self, folder: JobFolder, run: int) -> bool:
        """Moves the saved folder into its slot. False if it was taken or dropped meanwhile."""
        remove_tree(folder.slot)
        try:
            self._saved.folder.rename(folder.slot)
        except FileNotFoundError:
            return False
        finally:
            folder.make()
        if self._saved.run != run:  # A shell gives it back, and others may wait for that.
            self._saved.checkpoint.unlink(missing_ok=True)
        return True

    def restore_checkouts(self, job: RunningJob) -> None:
        workspace = job.folder.workspace
        for checkout in self.checkpoint.checkouts:
            job.checkouts[checkout.path] = checkout
            config = Path(os.path.realpath(workspace / checkout.path / ".git/config"))
            if checkout.token and config.is_relative_to(workspace) and config.is_file():
                job.log.masker.add(checkout.login)
                with config.open("a") as file:
                    file.writelines(config_section(*one) for one in checkout.credentials.items())

    async def set_up(self, job: RunningJob, log: StepLog) -> list[PreStep]:
        await bring_edits(job, self.checkpoint.spec.contexts["github"])
        await name_own_changes(job)
        left = [one for one in job.spec.job.steps if one.id not in self.done]
        return await set_up(job, log, left)

    def restore(self, job: RunningJob) -> None:
        """Comes after the job's set-up, which gives it the workflow's variables."""
        saved = self.checkpoint
        for exported in self.exported:
            job.frame.layers[0].add(Exports(exported.env, exported.path))
        for step in (step for step in job.spec.job.steps if step.id in self.done):
            done = self.done[step.id]
            result = StepResult(done.outcome, done.conclusion, done.outputs)
            lifecycle.record(job.frame, step, result)
            job.artifacts.uploaded[step.id] = done.artifacts
        for post in saved.posts:
            if top := self._new_ids.get((*post.address, post.step.id)[0]):
                _restore_post(job, post, top)
        for one in saved.matchers:
            patterns = [pattern(regexp, loop, **groups) for regexp, loop, groups in one.patterns]
            job.log.add_matcher(Matcher(one.owner, patterns, one.defaults))
        if saved.paths and saved.paths != job.folder.seen:
            job.log.note(f"not restored: its path in {saved.paths.work}, which needs a sandbox")
        for loss in self._losses():
            job.log.note(f"not restored: {loss}")
        self._announce(job)

    def pass_over(self, job: RunningJob, step: Step) -> None:
        done = self.done[step.id]
        name = lifecycle.step_name(step, contexts.scope_of(job, job.frame))
        log = job.log.new_step(name)
        if done.outcome == "failure":
            job.log.note(f'"{name}" failed under continue-on-error, and was not run again')
        if done.outcome != "skipped":
            log.line(f"Not run again; see run {done.run}.")
        log.finish(done.outcome, done.conclusion)

    def _announce(self, job: RunningJob) -> None:
        scope = contexts.scope_of(job, job.frame)
        name = lifecycle.step_name(self._next, scope) if self._next else "the end of its steps"
        artifacts = [artifact for done in self.done.values() for artifact in done.artifacts]
        shown = job.log.masker.text(name)
        job.log.emit(events.JobResumed(*job.log.key, shown, self._saved.run, artifacts))

    def _losses(self) -> Iterator[str]:
        yield from self.checkpoint.lost
        ran = (one for one in self.checkpoint.done if one.outcome != "skipped")
        if any(one.id not in self._new_ids for one in ran):
            yield "files that removed or repeated steps had changed, which keep those changes"


def _restore_post(job: RunningJob, post: SavedPost, top: str) -> None:
    """`top` is the id that the job's own step has now: made-up ids shift when steps are removed."""
    address = (top, *(*post.address, post.step.id)[1:])
    frame = job.frame
    if post.address:
        frame = structs.replace(
            frame,
            address=address[:-1],
            origin=post.origin,
            steps=post.steps,
            results={},
            env=post.env,
            github=post.github,
            inputs=post.inputs,
        )
    step = structs.replace(post.step, id=address[-1])
    job.posts.pending[address] = PostStep(step, frame, post.work)
    job.posts.states[address] = dict(post.state)
