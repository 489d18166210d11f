"""Finds the step that gives a job's verdict, before the job has run."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hotlap.common.errors import HotlapError
from hotlap.expressions import Scope
from hotlap.planning import platforms
from hotlap.workflow.model import Script, Step
from hotlap.workflow.named_contexts import first_names, named_contexts
from hotlap.workflow.templates import holds

_FOR_AFTERMATH = re.compile(r"(always|failure|cancelled)\(", re.IGNORECASE)
_KNOWN_LATER = {"steps", "env", "job", "secrets", "hashfiles"}


def last_script(steps: Sequence[Step], contexts: Mapping[str, Any]) -> int | None:
    """Its place. It is not one that prints logs or cleans up, or is for another combination."""
    scripts = {at: step for at, step in enumerate(steps) if isinstance(step.work, Script)}
    usual = [
        at
        for at, step in scripts.items()
        if not _FOR_AFTERMATH.search(step.condition.source) and may_run(step, contexts)
    ]
    return max(usual or scripts, default=None)


def may_run(step: Step, contexts: Mapping[str, Any]) -> bool:
    """False only if its condition is known to fail in a job that passes."""
    runner = {"os": platforms.OS, "arch": platforms.ARCH}
    scope = Scope({**contexts, "runner": runner}, {"success": lambda: True})
    named = (path.split(".")[:2] for path in named_contexts(step.condition) if "." in path)
    # The runner adds to these two, as it does `github.job`.
    if any(
        key not in scope.contexts.get(top, ()) for top, key in named if top in ("github", "runner")
    ):
        return True
    try:
        return bool(_KNOWN_LATER & first_names(step.condition)) or holds(step.condition, scope)
    except HotlapError:
        return True
