"""The part of a workflow that the user asked for with -j and --matrix."""

from typing import Any

from msgspec import Struct

from hotlap.expressions import lookup, to_text
from hotlap.workflow.matrix import Strategy
from hotlap.workflow.model import Job, Workflow
from hotlap.workflow.nodes import text_of

NONE_ADMITTED = "--matrix matches none of its combinations"


class Selection(Struct, frozen=True):
    jobs: tuple[str, ...] = ()
    matrix: dict[str, tuple[str, ...]] = {}

    def names(self, job: Job) -> bool:
        return any(
            name.lower() in (job.id.lower(), text_of(job.name).lower()) for name in self.jobs
        )

    def job_ids(self, workflow: Workflow) -> list[str]:
        """The named jobs and all that they need, in the workflow's order."""
        found = [job.id for job in workflow.jobs.values() if not self.jobs or self.names(job)]
        chosen = set(found)
        for job_id in found:
            needs = set(workflow.jobs[job_id].needs) - chosen
            chosen |= needs
            found += needs
        return [job_id for job_id in workflow.jobs if job_id in chosen]

    def admits(self, combination: dict[str, Any] | None) -> bool:
        """As in act, a combination that lacks a key is not filtered by it."""
        values = ((lookup(combination or {}, key), wanted) for key, wanted in self.matrix.items())
        return all(value is None or to_text(value) in wanted for value, wanted in values)

    def why_none_admitted(self, strategy: Strategy) -> str:
        facts = []
        for key in self.matrix:
            values = (lookup(one.values or {}, key) for one in strategy.combinations)
            if found := dict.fromkeys(to_text(value) for value in values if value is not None):
                facts.append(f"{key} is {' or '.join(found)}")
        return f"{NONE_ADMITTED}, in which {'; '.join(facts)}"
