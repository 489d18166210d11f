"""Puts a job back as its checkpoint has it, with the user's edits."""

import asyncio
from collections.abc import Mapping, Sequence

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
    read_checkpoint,
)
from hotlap.runner.checkpoints.outdated import JobChanges
from hotlap.runner.checkpoints.progress import StepExports
from hotlap.runner.checkpoints.resume_point import ResumePoint
from hotlap.runner.checkpoints.rewind import (
    leaves_commits,
    written_by_others,
)
from hotlap.runner.checkpoints.tracked_files import SHELL, FileHistory, checked_out, version_of
from hotlap.runner.checkpoints.untracked_files import UntrackedHistory
from hotlap.runner.checkpoints.untracked_undo import UntrackedUndo
from hotlap.runner.environment import CannotResume, EarlierPlace
from hotlap.runner.job_set_up import set_up
from hotlap.runner.logs.job_logger import StepLog
from hotlap.runner.logs.matchers import Matcher, pattern
from hotlap.runner.resources import SavedJob
from hotlap.runner.steps import lifecycle
from hotlap.runner.steps.lifecycle import name_in_job
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import Address, Exports, Frame, PostStep, StepResult
from hotlap.runner.uv_builds import project_files, renew_project_files
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.inside.tasks.uv_records import RECORD
from hotlap.sandbox.removal import remove_tree
from hotlap.source.git import config_section
from hotlap.workflow.model import Step

_MAY_SKIP = "so a build or install may skip its work"


class JobResumer:
    def __init__(self, saved: SavedJob, secrets: Mapping[str, str], now: Sequence[Step]) -> None:
        self.checkpoint = read_checkpoint(saved, secrets)
        self.files = FileHistory()  # once the job is set up, as is the next
        self.untracked = UntrackedHistory()
        self._saved = saved
        self._point = ResumePoint(self.checkpoint, saved, now)

    @property
    def done(self) -> dict[str, DoneStep]:
        return self._point.done

    @property
    def place(self) -> EarlierPlace:
        return EarlierPlace(self.checkpoint.slot, self.checkpoint.paths, self._saved.checkpoint)

    @property
    def exported(self) -> list[StepExports]:
        """Without what came from steps that have been removed, or that run again."""
        ids = self._point.new_ids | {"": ""}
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
            if top := self._point.new_ids.get((*post.address, post.step.id)[0]):
                restore_post(job, post, top)
        restore_matchers(job, saved.matchers)
        if saved.paths and saved.paths != job.folder.seen:
            job.log.note(f"not restored: its path in {saved.paths.work}, which needs a sandbox")
        for loss in saved.lost:
            job.log.note(f"not restored: {loss}")
        self._announce(job)

    def pass_over(self, job: RunningJob, step: Step) -> None:
        done = self.done[step.id]
        name = name_in_job(job, step)
        log = job.log.new_step(name)
        if done.outcome == "failure":
            job.log.note(f'"{name}" failed under continue-on-error, and was not run again')
        if done.outcome != "skipped" and job.run.overrides.skips_step(step.id, name):
            job.log.note(f'"{name}" is to be skipped, but had run, and what it did stays')
        if done.outcome != "skipped":
            log.line(f"Not run again; see run {done.run}.")
        log.finish(done.outcome, done.conclusion)

    async def after_step(self, job: RunningJob) -> None:
        await edits.put_back_shell_changes(job)

    def failed_step(self, job: RunningJob) -> tuple[Step, Frame]:
        """For a shell, with the scope that it had."""
        if inner := self.checkpoint.failed_inside:
            job.frame.layers[0].add(inner.exports)
            return inner.step, _inner_frame(job, inner, inner.address)
        return self.checkpoint.failed or job.spec.job.steps[-1], job.frame

    async def _update_files(self, job: RunningJob) -> None:
        """Brings in the user's edits, and undoes what the steps that run again had changed."""
        history, github = self.checkpoint.files, self.checkpoint.spec.contexts["github"]
        point = self._point
        if self.checkpoint.untracked.is_half_removed:
            raise CannotResume("an earlier resume was cut off while it removed files")
        await edits.adopt_clone(job, github)
        changed = await edits.own_changes(job)
        by_hand = _changed_by_hand(job, history, changed)
        edited = await edits.bring_edits(job, github)
        has_source = any(one.commit for one in job.checkouts.values())
        if self.done and not has_source and github["sha"] != job.github["sha"]:
            job.log.note(
                "it had no checkout of this commit, so only edits to the workflow were brought in"
            )
        by_hand -= set(edited)
        await (changes := JobChanges(job, self.checkpoint)).update_actions()
        untracked = await asyncio.to_thread(UntrackedUndo, job, self.checkpoint.untracked, by_hand)
        point.go_back(job, changes, edited, by_hand, untracked)
        # Should the job fail before its first step, its next resume finds no edits to go back for.
        self.checkpoint = structs.replace(self.checkpoint, done=point.still_done)
        await self._undo_untracked(job, untracked, has_shell_changes=bool(by_hand))
        if edited and not untracked.may_keep(RECORD, point.new_ids):
            renew_project_files(job.folder.workspace, project_files(checked_out(job)))
        next_step = point.next.id if point.next else ""
        self.untracked = self.checkpoint.untracked.carried_over(point.new_ids, next_step)
        if has_source:  # Otherwise a shell's changes may have been set aside.
            history.writes[SHELL] = sorted(by_hand)
        undone = written_by_others(history, point.new_ids).intersection(changed) - by_hand
        await edits.undo_changes(job, restored := sorted(undone.difference(edited)))
        if anew := point.checkouts_made_anew():
            await edits.drop_clones(job, anew, by_hand)
        elif leaves_commits(history, point.new_ids):
            job.log.note("not undone: the commits of the steps that run again")
        self.files = history.carried_over(point.new_ids, {} if anew else point.repeated, edited)
        notes = {
            "brought in your edits to": list(edited),
            "the steps that had passed have not seen the new values of": [
                name for done in self.done.values() for name in done.unseen
            ],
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

    async def _undo_untracked(
        self, job: RunningJob, untracked: UntrackedUndo, *, has_shell_changes: bool
    ) -> None:
        """Raises CannotResume where it cannot, unless a fresh start would lose a shell's work."""
        point, history, note = self._point, self.checkpoint.untracked, job.log.note
        name = name_in_job(job, point.next) if point.next else ""
        is_exact = bool(history.marks and job.environment.machine.sandbox) and not point.is_chosen
        is_cleared = point.clears_files
        try:
            if point.clears_files:
                await untracked.remove(point.dropped, point.new_ids)
        except CannotResume as obstacle:
            if not has_shell_changes:
                why = self._why_undone(name)
                raise CannotResume(f"{why}; the steps cannot be undone, since {obstacle}") from None
            is_exact = is_cleared = history.is_half_removed = False
        if point.why:
            note(f'went back to "{name}", as {point.why}')
        if is_cleared:
            note("removed the untracked files of the steps that run again")
        if (point.dropped or point.stale_build) and not is_exact:
            loss = "untracked files that removed or repeated steps had changed"
            note(f"not restored: {loss}, {_MAY_SKIP}")
        elif not is_cleared and (left := untracked.leftovers(point.new_ids)):
            note(f"kept the earlier attempt's {listed(left)}, {_MAY_SKIP}")
        if by_shell := untracked.shell_files(point.new_ids, point.checkouts_made_anew()):
            note(f"kept a shell's {listed(by_shell)}, which a fresh job may not have")

    def _why_undone(self, name: str) -> str:
        if self._point.why:
            return f'"{name}" must run again, as {self._point.why}'
        stale = self._point.stale_build
        return f'"{name}" had left {stale}' if stale else "its steps changed"

    def _announce(self, job: RunningJob) -> None:
        name = name_in_job(job, step) if (step := self._point.next) else "the end of its steps"
        artifacts = [artifact for done in self.done.values() for artifact in done.artifacts]
        shown = job.log.masker.text(name)
        job.log.emit(events.JobResumed(*job.log.key, shown, self._saved.run, artifacts))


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
