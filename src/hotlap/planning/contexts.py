"""Builds the contexts that a run starts with."""

from collections.abc import Mapping
from typing import Any

from hotlap.common.errors import Problems
from hotlap.expressions import Scope, to_text
from hotlap.workflow.inputs import typed_inputs
from hotlap.workflow.model import Trigger

EVENTS_WITH_INPUTS = ("workflow_dispatch", "workflow_call")


def run_contexts(
    github: dict[str, Any],
    variables: Mapping[str, str],
    trigger: Trigger,
    given_inputs: Mapping[str, str],
    problems: Problems,
) -> dict[str, Any]:
    """As on GitHub, `inputs` has typed values, and the event has the same ones as text."""
    contexts = {"github": github, "vars": variables}
    inputs = typed_inputs(trigger.inputs, given_inputs, Scope(contexts), problems)
    if github["event_name"] in EVENTS_WITH_INPUTS:
        texts = {name: to_text(value) for name, value in inputs.items()}
        contexts["github"] = github | {"event": github["event"] | {"inputs": texts or None}}
    return contexts | {"inputs": inputs}
