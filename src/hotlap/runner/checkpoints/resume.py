"""Puts a job back as its checkpoint has it, and finds the step at which it goes on."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from msgspec import structs

from hotlap import events
from hotlap.common.formatting import listed
from hotlap.runner.actions.dispatch import PreStep
from hotlap.runner.checkpoints import edits
from hotlap.runner.checkpoints.checkpoint import (
    DoneStep,
    SavedMatcher,
    SavedPost,
    ScopedStep,
    fingerprint,
    read_checkpoint,
)
from hotlap.runner.checkpoints.outdated import JobChanges
from hotlap.runner.checkpoints.progress import StepExports
from hotlap.runner.checkpoints.rewind import (
    Rewind,
    far_enough_to_undo,
    first_affected,
    leaves_commits,
    written_by_others,
)
from hotlap.runner.checkpoints.tracked_files import SHELL, FileHistory, version_of
from hotlap.runner.environment import EarlierPlace
from hotlap.runner.job_set_up import set_up
from hotlap.runner.logs.job_logger import StepLog
from hotlap.runner.logs.matchers import Matcher, pattern
from hotlap.runner.resources import SavedJob
from hotlap.runner.steps import contexts, lifecycle
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import Address, Exports, Frame, PostStep, StepResult
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.removal import remove_tree
from hotlap.source.git import config_section
from hotlap.workflow.model import Step
from hotlap.workflow.step_names import find_step


class JobResumer:
    """The job goes on at the first step that has not passed in the form that it has now.

    That is the failed step, unless the user has since changed or added one before it, or has
    edited a file that one before it saw.
    """

    def __init__(self, saved: SavedJob, secrets: Mapping[str, str], now: Sequence[Step]) -> None:
        self.checkpoint = checkpoint = read_checkpoint(saved, secrets)
        self.done: dict[str, DoneStep] = {}  # by the ids that the steps have now
        self._saved = saved
        self._next: Step | None = None
        self._steps = now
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
        self.files = FileHistory()  # once the job is set up
        self.shell_changes: edits.HeldChanges | None = None  # if a checkout is to run again
        # A step that is new or changed may read what only a later one had, and that would not show.
        self._repeated: dict[str, str] = {}
        if checkpoint.failed and failed and failed is self._next:
            self._repeated[checkpoint.failed.id] = failed.id
        self._ran = [one.id for one in checkpoint.done if one.outcome != "skipped"]

    @property
    def _new_ids(self) -> dict[str, str]:
        return {done.id: step_id for step_id, done in self.done.items()}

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
            config = job.environment.resolved(workspace / checkout.path / ".git/config")
            if checkout.token and config.is_relative_to(workspace) and config.is_file():
                job.log.masker.add(checkout.login)
                with config.open("a") as file:
                    file.writelines(config_section(*one) for one in checkout.credentials.items())

    async def set_up(self, job: RunningJob, log: StepLog) -> list[PreStep]:
        await self._update_files(job)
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
                restore_post(job, post, top)
        restore_matchers(job, saved.matchers)
        if saved.paths and saved.paths != job.folder.seen:
            job.log.note(f"not restored: its path in {saved.paths.work}, which needs a sandbox")
        for loss in self._losses():
            job.log.note(f"not restored: {loss}")
        self._announce(job)

    def pass_over(self, job: RunningJob, step: Step) -> None:
        done = self.done[step.id]
        name = self._name(job, step)
        log = job.log.new_step(name)
        if done.outcome == "failure":
            job.log.note(f'"{name}" failed under continue-on-error, and was not run again')
        if done.outcome != "skipped" and job.run.overrides.skips_step(step.id, name):
            job.log.note(f'"{name}" is to be skipped, but had run, and what it did stays')
        if done.outcome != "skipped":
            log.line(f"Not run again; see run {done.run}.")
        log.finish(done.outcome, done.conclusion)

    def failed_step(self, job: RunningJob) -> tuple[Step, Frame]:
        """For a shell, with the scope that it had."""
        if inner := self.checkpoint.failed_inside:
            job.frame.layers[0].add(inner.exports)
            return inner.step, _inner_frame(job, inner, inner.address)
        return self.checkpoint.failed or job.spec.job.steps[-1], job.frame

    async def _update_files(self, job: RunningJob) -> None:
        """Brings in the user's edits, and undoes what the steps that run again had changed."""
        history, github = self.checkpoint.files, self.checkpoint.spec.contexts["github"]
        await edits.adopt_clone(job, github)
        changed = await edits.own_changes(job)
        by_hand = _changed_by_hand(job, history, changed)
        edited = await edits.bring_edits(job, github)
        by_hand -= set(edited)
        await (changes := JobChanges(job, self.checkpoint)).update_actions()
        self._go_back(job, changes, edited, by_hand)
        if history.checkouts.keys() - self._new_ids.keys():
            self.shell_changes = edits.HeldChanges(job)
            await self.shell_changes.hold(by_hand)
        elif leaves_commits(history, self._new_ids):
            job.log.note("not undone: the commits of the steps that run again")
        history.writes[SHELL] = sorted(by_hand)
        undone = written_by_others(history, self._new_ids).intersection(changed) - by_hand
        await edits.undo_changes(job, restored := sorted(undone.difference(edited)))
        self.files = history.carried_over(self._new_ids, self._repeated, edited)
        notes = {
            "brought in your edits to": list(edited),
            "the steps that had passed have not seen the new values of": (
                changes.variables if self.done.keys() - self.files.checkouts.keys() else []
            ),
            "undid what the steps that run again had changed in": restored,
            "the edits replaced what a step or shell had written to": [
                path for path in changed if path in edited and path not in undone
            ],
            "not as in your working tree, but as a step or shell left them:": [
                path for path in changed if path not in edited and path not in undone
            ],
        }
        for text, paths in notes.items():
            if paths:
                job.log.note(f"{text} {listed(paths)}")

    def _go_back(
        self, job: RunningJob, changes: JobChanges, edited: dict[str, bool], by_hand: set[str]
    ) -> None:
        history, passed = self.checkpoint.files, list(self._new_ids)
        removed = [path for path, is_removed in edited.items() if is_removed]
        outdated = {
            done.id: changes.why_outdated(step, done, edited)
            for step in self._steps
            if (done := self.done.get(step.id))
        }
        needed = first_affected(passed, history, edited, removed, outdated)
        if (count := self._passed_before_chosen(job)) is not None:
            if len(needed.kept) < count:
                self._mark_outdated(job, self._step_that_was(passed[len(needed.kept)]), needed.why)
            needed = Rewind(passed[:count])
        needed = far_enough_to_undo(needed, history, by_hand)
        if len(needed.kept) == len(passed):
            return
        first = passed[len(needed.kept)]
        self._next = self._step_that_was(first)
        self._repeated |= {one: self._new_ids[one] for one in passed[len(needed.kept) :]}
        self.done = {step: done for step, done in self.done.items() if done.id in needed.kept}
        # Should the job fail before its first step, its next resume finds no edits to go back for.
        still_done = takewhile(lambda one: one.id != first, self.checkpoint.done)
        self.checkpoint = structs.replace(self.checkpoint, done=list(still_done))
        if needed.why:
            job.log.note(f'went back to "{self._name(job, self._next)}", as {needed.why}')

    def _mark_outdated(self, job: RunningJob, step: Step, why: str) -> None:
        """The next resume finds no edits to go back for."""
        job.log.note(f'--from passed over "{self._name(job, step)}", though {why}')
        marked = self.done[step.id] = structs.replace(self.done[step.id], outdated=why)
        done = [marked if one.id == marked.id else one for one in self.checkpoint.done]
        self.checkpoint = structs.replace(self.checkpoint, done=done)

    def _passed_before_chosen(self, job: RunningJob) -> int | None:
        """How many of the steps that passed come before the one that the user chose, if any."""
        if not (wanted := self._saved.from_step):
            return None
        steps = tuple(self._steps)
        if (chosen := find_step(steps, wanted)) is None:
            job.log.note(f'--from had no effect, as the job has no step "{wanted}"')
            return None
        if self._next and steps.index(chosen) > steps.index(self._next):
            job.log.note(f'--from had no effect, as a step before "{wanted}" has not passed')
            return None
        return sum(step.id in self.done for step in steps[: steps.index(chosen)])

    def _step_that_was(self, earlier_id: str) -> Step:
        return next(step for step in self._steps if step.id == self._new_ids[earlier_id])

    def _name(self, job: RunningJob, step: Step) -> str:
        return lifecycle.step_name(step, contexts.scope_of(job, job.frame))

    def _announce(self, job: RunningJob) -> None:
        name = self._name(job, self._next) if self._next else "the end of its steps"
        artifacts = [artifact for done in self.done.values() for artifact in done.artifacts]
        shown = job.log.masker.text(name)
        job.log.emit(events.JobResumed(*job.log.key, shown, self._saved.run, artifacts))

    def _losses(self) -> Iterator[str]:
        yield from self.checkpoint.lost
        if not self._new_ids.keys() >= set(self._ran):
            yield "untracked files that removed or repeated steps had changed, which stay so"


def _changed_by_hand(job: RunningJob, history: FileHistory, changed: list[str]) -> set[str]:
    """Those that are not as a step left them, or that a step changed after a shell had."""
    in_shell, workspace = set(history.writes.get(SHELL, ())), job.folder.workspace
    return {
        path
        for path in changed
        if path in in_shell or version_of(f"{workspace}/{path}") != history.versions.get(path)
    }


def _inner_frame(job: RunningJob, saved: ScopedStep, address: Address) -> Frame:
    return structs.replace(
        job.frame,
        address=address,
        origin=saved.origin,
        steps=saved.steps,
        results={},
        env=saved.env,
        github=saved.github,
        inputs=saved.inputs,
        defaults={},
    )


def restore_matchers(job: RunningJob, matchers: Sequence[SavedMatcher]) -> None:
    for one in matchers:
        patterns = [pattern(regexp, loop, **groups) for regexp, loop, groups in one.patterns]
        job.log.add_matcher(Matcher(one.owner, patterns, one.defaults))


def restore_post(job: RunningJob, post: SavedPost, top: str) -> None:
    """`top` is the id that the job's own step has now: made-up ids shift when steps are removed."""
    address = (top, *(*post.address, post.step.id)[1:])
    frame = _inner_frame(job, post, address[:-1]) if post.address else job.frame
    step = structs.replace(post.step, id=address[-1])
    job.posts.pending[address] = PostStep(step, frame, post.work)
    job.posts.states[address] = dict(post.state)
