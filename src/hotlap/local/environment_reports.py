"""Finds the environment reports that `hotlap env --diff` names: a file, or those of a run."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hotlap.checks.environment.files import read_report
from hotlap.checks.environment.report import EnvironmentReport
from hotlap.common.errors import HotlapError, suggest
from hotlap.common.job_dir import job_folder
from hotlap.store.history import read_run
from hotlap.store.reports import environment_file
from hotlap.worker.state import open_state, resolve_run


def earlier_reports(
    name: str, job: str | None, env: Mapping[str, str]
) -> list[tuple[str, EnvironmentReport]]:
    """Each with the words that name it. `job` is an id or a name."""
    if re.fullmatch(r"last|#?[0-9]+", name):
        if job_folder(env):
            raise HotlapError("a job cannot read other runs; give --diff a saved report instead")
        return _of_run(name, job)
    if not os.path.exists(name):
        fix = 'give --diff a saved report, a run\'s number or "last"'
        raise HotlapError(f'there is no file "{name}"; {fix}')
    if job:
        raise HotlapError("--job chooses among the jobs of a run; leave it out for a file")
    return [(name, read_report(Path(name)))]


def _of_run(name: str, wanted: str | None) -> list[tuple[str, EnvironmentReport]]:
    with open_state() as database:
        run = read_run(database, resolve_run(database, name))
    files = [(job, environment_file(database.home, run.id, job.number)) for job in run.jobs]
    kept = [(job, file) for job, file in files if file.exists()]
    if not kept:
        fix = "add the step `run: hotlap env` to a job, and run it again"
        raise HotlapError(f"run {run.id} has no environment report; {fix}")
    chosen = [(job, file) for job, file in kept if wanted in (None, job.id, job.name)]
    if not chosen:
        hint = suggest(str(wanted), (job.name for job, _ in kept))
        raise HotlapError(f'run {run.id} has no report from a job "{wanted}"{hint}')
    return [(f"run {run.id}, job {job.name}", read_report(file)) for job, file in chosen]
