"""Finds what an address names, or answers 404."""

from typing import Annotated

from fastapi import Depends, HTTPException, Path, Query

from hotlap.server.web.logs.index import LogIndex, index_of
from hotlap.server.web.site import ThisSite
from hotlap.store.files.logs import JobLog
from hotlap.store.history import identity_of, read_run
from hotlap.store.records import JobRecord, RunRecord
from hotlap.worker.state import recover

LARGEST = 2**63 - 1  # that SQLite can compare
Number = Annotated[int, Path(ge=0, le=LARGEST)]
Before = Annotated[int, Query(ge=1, le=LARGEST, description="Only what has a lower id.")]


def _run_id(site: ThisSite, run: Number) -> int:
    recover(site.database)  # or a local run that was killed would seem to go on for ever
    if identity_of(site.database, run) is None:
        raise HTTPException(404, f"there is no run {run}; it may have been dropped to make room")
    return run


RunId = Annotated[int, Depends(_run_id)]


def _run(site: ThisSite, run: RunId) -> RunRecord:
    return read_run(site.database, run)


ThisRun = Annotated[RunRecord, Depends(_run)]


def _job(record: ThisRun, job: Number) -> JobRecord:
    for one in record.jobs:
        if one.number == job:
            return one
    raise HTTPException(404, f"run {record.id} has no job {job}")


ThisJob = Annotated[JobRecord, Depends(_job)]


def _log(site: ThisSite, run: RunId, job: Number) -> LogIndex:
    rows = site.database.rows("SELECT started FROM jobs WHERE run = ? AND number = ?", run, job)
    if not rows:
        raise HTTPException(404, f"run {run} has no job {job}")
    return index_of(JobLog(site.home, run, job), rows[0]["started"])


ThisLog = Annotated[LogIndex, Depends(_log)]
