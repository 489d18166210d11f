"""Opens a shell in what is kept of a failed job, with a lease like the one that it had."""

import asyncio
import contextlib
import signal
from collections.abc import Mapping
from pathlib import Path

from hotlap.common.errors import HotlapError, suggest
from hotlap.common.masking import Masker
from hotlap.local.driver.commands import saved_job_of, why_not_saved
from hotlap.local.driver.session import Session
from hotlap.local.rerun import with_own_source
from hotlap.local.runtime import open_runtime
from hotlap.local.saved_run import load_run
from hotlap.local.user import User
from hotlap.runner.checkpoints.checkpoint import read_checkpoint
from hotlap.runner.resources import SavedJob
from hotlap.store.files.saved_jobs import has_saved_job
from hotlap.store.history import read_run
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.reruns import attempt_with_saved_jobs
from hotlap.worker.executor import JobExecutor, JobInputs, ReadyJob
from hotlap.worker.state import resolve_run


def open_debug_shell(
    name: str, wanted: str | None, script: str | None, secrets: Mapping[str, str], user: User
) -> int:
    """The shell's exit status. Nothing of it enters the history."""
    with open_runtime() as runtime:
        database = runtime.database
        record = read_run(database, attempt_with_saved_jobs(database, resolve_run(database, name)))
        job = _chosen_job(database.home, record, wanted)
        local, project = load_run(database.home, record.id, secrets, user.ask_secret)
        session = Session(project, user, runtime)
        local = with_own_source(local, record.id, session.origin)
        saved = saved_job_of(database.home, record.id, job.number)
        with session.open_executor() as executor:
            inputs = session.job_inputs(record.id, local, executor, user.show)
            try:
                return asyncio.run(_enter(executor, inputs, saved, script))
            except asyncio.CancelledError:
                return 130


def _chosen_job(home: Path, run: RunRecord, wanted: str | None) -> JobRecord:
    """`wanted` is a name, an id or a number."""
    named = [job for job in run.jobs if wanted in (None, job.name, job.id, str(job.number))]
    if wanted and not named:
        hint = suggest(wanted, (job.name for job in run.jobs)) or f"; see `hotlap show {run.id}`"
        raise HotlapError(f'run {run.id} has no job "{wanted}"{hint}')
    kept = [job for job in named if has_saved_job(home, run.id, job.number)]
    kept = [job for job in kept if job.conclusion == "failure"] or kept
    if len(kept) > 1:
        listed = "".join(f"\n  hotlap shell {run.id} {job.number}  # {job.name}" for job in kept)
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
        raise HotlapError(f"{which} failed, and only failed jobs are kept")
    fix = f"`hotlap rerun {run.id} --failed --pause-on-failure` gets there again"
    raise HotlapError(f'cannot enter the job "{failed.name}": {why_not_saved(run.id)}; {fix}')


async def _enter(
    executor: JobExecutor, inputs: JobInputs, saved: SavedJob, script: str | None
) -> int:
    task, run = asyncio.current_task(), inputs.run
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP):  # The job's folder must be put back.
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    spec = read_checkpoint(saved, run.secrets).spec
    match = executor.capacity.fit(spec.runs_on)
    if match.unavailable:
        raise HotlapError(f"the job cannot run here now: {match.unavailable}")
    holder = Masker(run.secrets.values()).text(f"shell in {spec.name}")
    prepared = contextlib.nullcontext(inputs._replace(saved=saved))
    job = ReadyJob(run.id, spec, match, holder, run.emit, lambda: prepared)
    return await executor.open_shell(job, script)
