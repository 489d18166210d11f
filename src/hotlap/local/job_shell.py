"""Runs a job on the working tree as far as one of its steps, and opens a shell there."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError, suggest
from hotlap.engine import messages
from hotlap.engine.selection import Selection
from hotlap.engine.spec import JobSpec
from hotlap.local.driver.commands import LocalDriver
from hotlap.local.driver.session import Session
from hotlap.local.run import Result, result_of
from hotlap.local.runtime import open_runtime
from hotlap.local.saved_run import local_run
from hotlap.local.user import User
from hotlap.planning.choice import WorkflowChooser
from hotlap.planning.request import RunRequest
from hotlap.planning.working_tree import plan_runs
from hotlap.runner.resources import Breakpoint
from hotlap.runner.steps.last_script import last_script
from hotlap.store.retention import delete_run
from hotlap.worker.executor import JobInputs
from hotlap.workflow.concurrency import Concurrency
from hotlap.workflow.model import Job, Step, Workflow
from hotlap.workflow.step_names import find_step, written_name


@dataclass
class _Shell:
    job_id: str  # after those of the jobs that call it, as in "test/unit"
    step: Step | None  # None for the job's last script
    script: str | None
    user: User
    status: int | None = None  # once it has ended


def open_job_shell(
    request: RunRequest, before: str | None, script: str | None, user: User
) -> int | Result:
    """The shell's exit status, or else the result of the run that did not get there.

    Only such a run stays in the history.
    """
    if len(request.jobs) > 1:
        raise HotlapError("a shell opens in one job; give -j once")
    name = request.jobs[0]
    with open_runtime() as runtime:
        chooser, names = _chooser(request, name)
        session = Session(chooser, user, runtime)
        snapshot = chooser.take_snapshot(session.origin, user.warn)
        plans, _, notes = plan_runs(chooser, snapshot, session.remotes, user.warn)
        if len(plans) > 1:
            raise HotlapError(f'several workflows have a job "{name}"; choose one with -W FILE')
        [(file, plan)] = plans.items()
        job_id, job = _find_job(plan.workflow, names)
        shell = _Shell(job_id, _find_step(job, before) if before else None, script, user)
        local = local_run(chooser, snapshot, file, structs.replace(plan, trust="uncommitted"))
        runs = session.run([local], driver=partial(_ShellDriver, shell))
        if shell.status is None:
            notes += session.notes
            return result_of(chooser.event, runs, [], notes, interrupted=session.interrupted)
        delete_run(runtime.database, runs[0].id)
        return 130 if session.interrupted else shell.status


def _chooser(request: RunRequest, name: str) -> tuple[WorkflowChooser, list[str]]:
    """With the names that lead to the job. A job's own name may have a slash."""
    try:
        return WorkflowChooser(request), [name]
    except HotlapError:
        if len(names := name.split("/")) == 1:
            raise
        return WorkflowChooser(replace(request, jobs=names[:1])), names


def _find_job(workflow: Workflow, names: list[str], path: str = "") -> tuple[str, Job]:
    jobs = [job for job in workflow.jobs.values() if not names or Selection((names[0],)).names(job)]
    if len(jobs) != 1 or (len(names) > 1 and not jobs[0].call):
        choices = ", ".join(f"{path}{job}" for job in workflow.jobs)
        raise HotlapError(f"give -j one of the jobs of {workflow.path}: {choices}")
    job = jobs[0]
    if job.call and job.call.workflow:
        return _find_job(job.call.workflow, names[1:], f"{path}{job.id}/")
    if not job.steps:
        raise HotlapError(f'the workflow that "{job.id}" calls could not be fetched')
    return path + job.id, job


def _find_step(job: Job, wanted: str) -> Step:
    if step := find_step(job.steps, wanted):
        return step
    hint = suggest(wanted, map(written_name, job.steps))
    raise HotlapError(f'the job "{job.id}" has no step "{wanted}"{hint}')


class _ShellDriver(LocalDriver):
    """Runs the first combination of the shell's job and no other, and stops when the shell ends."""

    def __init__(self, shell: _Shell, *arguments: Any, **more: Any) -> None:
        super().__init__(*arguments, **more)
        self._shell = shell
        self._candidates: set[int] = set()
        self._chosen: JobSpec | None = None

    def emit(self, event: events.RunEvent) -> None:
        if isinstance(event, events.JobQueued) and event.id == self._shell.job_id:
            self._candidates.add(event.job)
        if self._shell.status is None:  # The rest is only how the job is stopped.
            super().emit(event)

    def start_job(self, spec: JobSpec) -> None:
        if spec.number in self._candidates and self._chosen:
            why = "the shell is in another combination; --matrix chooses"
            self.tell(messages.JobEnded(spec.number, "skipped", reason=why))
            return
        if (
            spec.number in self._candidates
            and not self._executor.capacity.fit(spec.runs_on).unavailable
        ):
            self._chosen = spec
        super().start_job(spec)

    def request_group(self, ticket: int, concurrency: Concurrency) -> None:
        """A shell neither cancels a run nor waits for one."""
        self.tell(messages.GroupGranted(ticket))

    def release_group(self, ticket: int) -> None:
        pass

    def _inputs_of(self, spec: JobSpec) -> JobInputs:
        inputs, shell = super()._inputs_of(spec), self._shell
        if spec is not self._chosen:
            return inputs
        last = last_script(spec.job.steps, spec.contexts)
        step = shell.step or spec.job.steps[-1 if last is None else last]
        stop = Breakpoint(step.id, shell.script, partial(self._terminal, spec), self._ended)
        return inputs._replace(run=structs.replace(inputs.run, breakpoint=stop))

    def _terminal(self, spec: JobSpec, step_name: str) -> AbstractContextManager[object]:
        return self._shell.user.lend_terminal(
            self.masker.text(f'In {spec.name}, before "{step_name}".')
        )

    def _ended(self, status: int) -> None:
        self._shell.status = status
        self.kill("the shell has ended")
