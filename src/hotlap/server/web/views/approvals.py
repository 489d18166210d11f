"""What in a run needs approval, with what has been decided already."""

from typing import NamedTuple

from hotlap.server.runs import APPROVED, REJECTED
from hotlap.server.scheduling.scheduler import Waiting
from hotlap.store.records import RunRecord


class Approval(NamedTuple):
    job: int | None  # None for the whole run
    name: str
    text: str
    is_open: bool = False


def list_approvals(run: RunRecord, waiting: list[Waiting], is_from_fork: bool) -> list[Approval]:
    """In an order that no decision changes. A run that is over has none."""
    if run.conclusion:
        return []
    rows: dict[int | None, Approval] = {}
    if is_from_fork:
        rows[None] = Approval(None, run.workflow, "it comes from a fork, and was approved")
    for job in run.jobs:
        for text in (*job.notes, job.reason):
            if text.endswith((APPROVED, REJECTED)):
                rows[job.number] = Approval(job.number, job.name, text)
    for one in waiting:
        if one.needs_approval:
            rows[one.job] = Approval(one.job, one.name, one.reason, is_open=True)
    return sorted(rows.values(), key=lambda one: one.job or 0)
