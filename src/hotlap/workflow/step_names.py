"""Finds the step that a user means, before any expression in its name can be evaluated."""

import re

from hotlap.workflow.model import Step, Use
from hotlap.workflow.nodes import text_of

_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")


def written_name(step: Step) -> str:
    """As a log has it, but with any expressions as they are written."""
    work = step.work
    source = work.action.text if isinstance(work, Use) else text_of(getattr(work, "text", None))
    return (text_of(step.name).strip() or f"Run {source.strip()}").partition("\n")[0]


def find_step(steps: tuple[Step, ...], wanted: str) -> Step | None:
    """The first with that id or name, or else the first whose name can come to that."""
    for step in steps:
        if wanted.lower() in (step.id.lower(), written_name(step).lower()):
            return step
    for step in steps:
        literals = _EXPRESSION.split(written_name(step))
        pattern = ".*".join(map(re.escape, literals))
        if any(literals) and re.fullmatch(pattern, wanted, re.IGNORECASE):
            return step
    return None
