"""Opens what is kept of a failed job again: for a shell, or to read what it changed."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal, TypeVar

from hotlap.common.errors import HotlapError, suggest
from hotlap.common.masking import Masker
from hotlap.engine.spec import RunsOn
from hotlap.local.added_flags import Flags
from hotlap.local.driver.commands import saved_job_of, why_not_saved
from hotlap.local.driver.session import Session
from hotlap.local.rerun import with_own_source
from hotlap.local.runtime import open_runtime
from hotlap.local.saved_run import check_started_here, load_run, started_in
from hotlap.local.user import User
from hotlap.runner.checkpoints.checkpoint import read_checkpoint
from hotlap.runner.job import JobRunner
from hotlap.source.working_tree import WorkingTree
from hotlap.store.files.saved_jobs import has_saved_job
from hotlap.store.history import read_run
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.reruns import attempt_with_saved_jobs
from hotlap.worker.executor import ReadyJob
from hotlap.worker.state import open_state, resolve_run

T = TypeVar("T")


def open_debug_shell(
    name: str, wanted: str | None, script: str | None, flags: Flags, user: User
) -> int:
    """The shell's exit status. Nothing of it enters the history."""
    return _reopen(name, wanted, flags, user, lambda runner: runner.debug(script), "shell")


def read_patch(name: str, wanted: str | None, user: User) -> tuple[bytes, Path]:
    """What the job changed in tracked files, and the working tree that its run was about."""
    patch = _reopen(name, wanted, {}, user, JobRunner.patch, "diff")
    with open_state() as database:
        directory = started_in(database.home, resolve_run(database, name))
    return patch, WorkingTree.find(directory).root


def _reopen(
    name: str,
    wanted: str | None,
    flags: Flags,
    user: User,
    work: Callable[[JobRunner], Awaitable[T]],
    command: Literal["shell", "diff"],
) -> T:
    """Only a shell gets the job's secrets, and a lease like the one that it had."""
    is_shell = command == "shell"
    with open_runtime() as runtime:
        database = runtime.database
        record = read_run(database, attempt_with_saved_jobs(database, resolve_run(database, name)))
        job = _chosen_job(database.home, record, wanted, command)
        local, project = load_run(
            database.home, record.id, flags, user.ask_secret, needs_secrets=is_shell
        )
        session = Session(project, user, runtime)
        local = with_own_source(local, record.id, session.origin)
        saved = saved_job_of(database.home, record.id, job.number)
        with session.open_executor() as executor:
            inputs = session.job_inputs(record.id, local, executor, user.show)._replace(saved=saved)
            spec = read_checkpoint(saved, inputs.run.secrets).spec
            match = executor.capacity.fit(spec.runs_on if is_shell else RunsOn())
            if match.unavailable:
                raise HotlapError(f"the job cannot run here now: {match.unavailable}")
            holder = Masker(inputs.run.secrets.values()).text(f"{command} in {spec.name}")
            prepared = contextlib.nullcontext(inputs)
            ready = ReadyJob(record.id, spec, match, holder, user.show, lambda: prepared)
            try:
                return asyncio.run(_until_signalled(executor.reopen(ready, work)))
            except asyncio.CancelledError:
                raise KeyboardInterrupt from None


async def _until_signalled(work: Awaitable[T]) -> T:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP):  # The job's folder must be put back.
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    return await work


def _chosen_job(home: Path, run: RunRecord, wanted: str | None, command: str) -> JobRecord:
    """`wanted` is a name, an id or a number."""
    named = [job for job in run.jobs if wanted in (None, job.name, job.id, str(job.number))]
    if wanted and not named:
        hint = suggest(wanted, (job.name for job in run.jobs)) or f"; see `hotlap show {run.id}`"
        raise HotlapError(f'run {run.id} has no job "{wanted}"{hint}')
    kept = [job for job in named if has_saved_job(home, run.id, job.number)]
    kept = [job for job in kept if job.conclusion == "failure"] or kept
    if len(kept) > 1:
        listed = "".join(
            f"\n  hotlap {command} {run.id} {job.number}  # {job.name}" for job in kept
        )
        raise HotlapError(f"several jobs of run {run.id} failed; choose one:{listed}")
    if kept:
        return kept[0]
    if run.conclusion is None:
        rule = "a job can be entered once it has ended"
        raise HotlapError(f"run {run.id} is still going, and {rule}")
    failed = next((job for job in named if job.conclusion == "failure"), None)
    if failed is None:
        named_one = f'the job "{wanted}" of run {run.id} has not'
        which = named_one if wanted else f"no job of run {run.id} has"
        fix = "; -j JOB opens a shell in any job" if command == "shell" else ""
        raise HotlapError(f"{which} failed, and only failed jobs are kept{fix}")
    check_started_here(home, run.id)
    fix = f"`hotlap rerun {run.id} --failed --pause-on-failure` gets there again"
    raise HotlapError(f'cannot enter the job "{failed.name}": {why_not_saved(run.id)}; {fix}')
