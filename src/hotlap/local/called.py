"""Lets a run start without called workflows that are out of reach, if it may not need them."""

from hotlap.engine.selection import Selection
from hotlap.source.remotes import Unfetched
from hotlap.workflow.calls import Loader
from hotlap.workflow.model import Origin, Reference, Workflow


def only_where_needed(fetch: Loader, workflow: Workflow, selection: Selection) -> Loader:
    """A job that is not selected, or that has a condition, fails only if it comes to its call."""
    selected = (workflow.jobs[job_id] for job_id in selection.job_ids(workflow))
    certain = [job.call for job in selected if job.call and job.condition.source == "success()"]
    optional = {job.call.reference.text for job in workflow.jobs.values() if job.call}
    optional -= {call.reference.text for call in certain}

    def load(reference: Reference, origin: Origin | None) -> Workflow | None:
        try:
            return fetch(reference, origin)
        except Unfetched:
            if reference.text not in optional:
                raise
            return None

    return load
