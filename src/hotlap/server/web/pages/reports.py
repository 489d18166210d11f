"""What the pages of a run and of a job both say: what waits, where it ran, and why it failed."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from hotlap.server.scheduling.waiting import Waiting
from hotlap.server.web.lookups import RunId
from hotlap.server.web.site import Site, ThisSite
from hotlap.server.web.views.annotations import gather_annotations
from hotlap.server.web.views.failures import by_cause, diagnose_jobs, is_quick
from hotlap.store.history import identity_of
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.server.attempts import Attempt
from hotlap.store.tests.queries import failures_of_run


@dataclass(frozen=True)
class Standing:
    waiting: list[Waiting]
    attempts: list[Attempt]
    can_rerun: bool  # A local run is repeated in its working tree, by `hotlap rerun`.


async def _standing(site: ThisSite, run: RunId) -> Standing:
    service = site.service
    return Standing(
        service.waiting(run), service.attempts.of_run(run), service.journal.has_plan(run)
    )


ThisStanding = Annotated[Standing, Depends(_standing)]


def is_refresh(request: Request) -> bool:
    return "hotlap-refresh" in request.headers


def findings(request: Request, site: Site, run: RunRecord, jobs: list[JobRecord]) -> dict[str, Any]:
    """Long logs are not read for a page's first showing. It refreshes at once instead."""
    is_put_off = not is_refresh(request) and not is_quick(site, run, jobs)
    numbers = {job.number for job in jobs}
    return {
        "causes": [] if is_put_off else by_cause(diagnose_jobs(site, run, jobs)),
        "is_put_off": is_put_off,
        "annotations": gather_annotations(jobs),
        "identity": identity_of(site.database, run.id),
        "failed_tests": [
            one for one in failures_of_run(site.database, run.id) if one.job in numbers
        ],
    }
