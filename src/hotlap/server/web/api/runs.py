"""Reads runs, with their jobs, logs and artifacts."""

import re
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse

from hotlap.diagnosis.failed_jobs import Diagnosis
from hotlap.events import Artifact
from hotlap.server.web.access import Visible
from hotlap.server.web.api.openapi import READ, api_router, reply, returning
from hotlap.server.web.dependencies import (
    LARGEST,
    Before,
    Number,
    RunId,
    ThisApp,
    ThisJob,
    ThisLog,
    ThisRun,
)
from hotlap.server.web.logs.index import Hit, index_of, search
from hotlap.server.web.views.failures import diagnose_jobs
from hotlap.store.files.artifacts import artifact_file, check_artifact, list_artifacts
from hotlap.store.files.logs import JobLog
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.search import RunFilter, filter_runs
from hotlap.store.server.attempts import Attempt, attempts_of_run

router = api_router("Runs")


@router.get("/runs", dependencies=READ, responses=returning(list[RunRecord]))
def list_runs(
    request: Request,
    app: ThisApp,
    only: Visible,
    wanted: Annotated[RunFilter, Depends()],
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    before: Before = LARGEST,
) -> Response:
    """The newest first, without their jobs. The Link header names the next page."""
    app.recover()
    runs = filter_runs(app.database, wanted, limit + 1, before, only)
    response = reply(runs[:limit])
    if len(runs) > limit:
        following = request.url.include_query_params(before=runs[-2].id)
        response.headers["Link"] = f'<{following}>; rel="next"'
    return response


@router.get("/runs/{run}", dependencies=READ, responses=returning(RunRecord))
def get_run(record: ThisRun) -> Response:
    """With its jobs, steps, annotations and summaries."""
    return reply(record)


@router.get("/runs/{run}/why", dependencies=READ, responses=returning(list[Diagnosis]))
def explain_run(app: ThisApp, record: ThisRun) -> Response:
    """Why each failed job failed, and what changed since it was green."""
    return reply(diagnose_jobs(app, record, record.jobs))


@router.get("/runs/{run}/attempts", dependencies=READ, responses=returning(list[Attempt]))
def list_attempts(app: ThisApp, run: RunId) -> Response:
    """Where each job ran. A job whose worker was lost has several."""
    return reply(attempts_of_run(app.database, run))


@router.get("/runs/{run}/jobs/{job}", dependencies=READ, responses=returning(JobRecord))
def get_job(record: ThisJob) -> Response:
    return reply(record)


@router.get("/runs/{run}/jobs/{job}/log", dependencies=READ, response_class=PlainTextResponse)
def get_log(
    app: ThisApp,
    run: RunId,
    record: ThisJob,
    step: int | None = None,
    attempt: Annotated[int | None, Query(ge=1, le=1000, description="A lost attempt.")] = None,
) -> Response:
    """The log so far, as text."""
    stored = JobLog(app.home, run, record.number, attempt)
    if attempt and not stored.stat():
        raise HTTPException(404, f"job {record.number} has no log of a lost attempt {attempt}")
    log = index_of(stored, record.started)
    steps = map(log.step, sorted(log.steps) if step is None else [step])
    chunks = (one.read(chunk) for one in steps for chunk in one.chunks)
    return StreamingResponse(chunks, media_type="text/plain")


@router.get("/runs/{run}/jobs/{job}/search", dependencies=READ, responses=returning(list[Hit]))
def search_log(
    log: ThisLog,
    q: Annotated[str, Query(min_length=1, max_length=500)],
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """The lines that hold a text, in any case."""
    return reply(search(log, q, limit))


@router.get("/runs/{run}/artifacts", dependencies=READ, responses=returning(list[Artifact]))
def list_run_artifacts(app: ThisApp, run: RunId) -> Response:
    return reply(list_artifacts(app.database, run))


@router.get("/runs/{run}/artifacts/{artifact}", dependencies=READ, response_class=FileResponse)
def download_artifact(app: ThisApp, run: RunId, artifact: Number) -> Response:
    """Always as a download: a browser never shows or runs it."""
    found = next((one for one in list_artifacts(app.database, run) if one.id == artifact), None)
    path = artifact_file(app.database, run, artifact)
    if found is None or not path.exists():
        raise HTTPException(404, f"run {run} has no artifact {artifact}; it may have expired")
    check_artifact(found, path)
    name = re.sub(r"[\x00-\x1f/\\]", "_", found.name) + (".zip" if found.zipped else "")
    sandbox = {"Content-Security-Policy": "sandbox; default-src 'none'"}
    return FileResponse(path, headers=sandbox, media_type="application/octet-stream", filename=name)
