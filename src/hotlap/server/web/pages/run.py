"""A run's page."""

from fastapi import APIRouter, Depends, Request, Response

from hotlap.server.web.access import reader
from hotlap.server.web.lookups import ThisRun
from hotlap.server.web.pages.reports import ThisStanding, findings
from hotlap.server.web.rendering import page
from hotlap.server.web.site import ThisSite
from hotlap.server.web.views.graph import WIDTH, lay_out
from hotlap.server.web.views.timeline import Timeline
from hotlap.store.files.artifacts import list_artifacts
from hotlap.store.records import RunRecord

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)
_SUMMARY_CHARACTERS = 30_000  # for the whole page; the rest are on their jobs' pages
_ATTEMPTS = """
    WITH first AS (SELECT coalesce(first_attempt, id) AS id FROM runs WHERE id = ?)
    SELECT id, attempt, conclusion, started FROM runs WHERE id IN first OR first_attempt IN first
    ORDER BY id
"""


@router.get("/runs/{run}")
def show_run(request: Request, site: ThisSite, record: ThisRun, standing: ThisStanding) -> Response:
    return page(
        request,
        "run",
        run=record,
        standing=standing,
        graph=lay_out(record.jobs),
        node_width=WIDTH,
        timeline=Timeline(record),
        artifacts=list_artifacts(site.database, record.id),
        run_attempts=site.database.rows(_ATTEMPTS, record.id),
        summaries=_summaries(record),
        **findings(request, site, record, record.jobs),
    )


def _summaries(run: RunRecord) -> dict[int, list[str]]:
    """For each job that has any. They are left out if there is no room."""
    shown, room = {}, _SUMMARY_CHARACTERS
    for job in run.jobs:
        if texts := [step.summary for step in job.steps if step.summary]:
            size = sum(map(len, texts))
            shown[job.number], room = (texts, room - size) if size <= room else ([], room)
    return shown
