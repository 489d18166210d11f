"""Keeps the results of a matrix's jobs, and of runs with other inputs, from being pooled."""

import os
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from hotlap.bench.results import Cell, CellResult, Sweep
from hotlap.bench.variants import is_setting
from hotlap.common.job_settings import INPUTS, MATRIX, JobSettings, nearest, settings_here


def of_this_job(result: CellResult) -> CellResult:
    """With this job's settings, unless another job has measured it."""
    if _of_its_job(result):
        return result
    own = {name: text for name, text in settings_here(os.environ).items() if is_setting(name)}
    return replace(result, settings=result.settings | own)


def of_jobs_like(new: Sequence[Sweep], base: Sequence[Sweep], optional: bool) -> list[Sweep]:
    """Where NEW has a cell from one job and BASE from several, only the nearest of those counts.

    If that leaves several, NEW's job is a new one, and has no BASE if that is `optional`.
    """
    of_new, of_base = _jobs_by_cell(new), _jobs_by_cell(base)
    kept = dict(of_base)
    for cell, jobs in of_base.items():
        if len(of_new[cell]) == 1:
            near = nearest(of_new[cell][0], jobs)
            kept[cell] = [] if optional and len(near) > 1 else near
    return [
        replace(sweep, results=tuple(r for r in sweep.results if _of_its_job(r) in kept[r.cell]))
        for sweep in base
    ]


def _jobs_by_cell(sweeps: Sequence[Sweep]) -> dict[Cell, list[JobSettings]]:
    jobs: dict[Cell, list[JobSettings]] = defaultdict(list)
    for result in (one for sweep in sweeps for one in sweep.results):
        if (job := _of_its_job(result)) not in jobs[result.cell]:
            jobs[result.cell].append(job)
    return jobs


def _of_its_job(result: CellResult) -> JobSettings:
    return {name: one for name, one in result.settings.items() if name.startswith((MATRIX, INPUTS))}
