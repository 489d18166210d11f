"""The inputs that a step gives to its action."""

from hotlap.runner.steps.running_step import RunningStep
from hotlap.workflow.action import Action
from hotlap.workflow.model import Use
from hotlap.workflow.templates import render_text, render_texts


def action_inputs(step: RunningStep, action: Action) -> dict[str, str]:
    """What the step passes, over the action's defaults."""
    given = passed_inputs(step)
    declared = {name.lower(): one for name, one in action.inputs.items()}
    known = declared.keys() | ({"args", "entrypoint"} if action.using == "docker" else set())
    is_bare_image = action.using == "docker" and not declared
    if not is_bare_image and (unexpected := [name for name in given if name not in known]):
        step.log.warning(
            f"Unexpected input(s) {unexpected}, valid inputs are {list(action.inputs)}"
        )
    for name in given.keys() & declared.keys():
        if message := declared[name].deprecation:
            step.log.warning(f"Input '{name}' has been deprecated with message: {message}")
    missing = {name: one for name, one in declared.items() if name not in given}
    return given | {name: render_text(one.default, step.scope) for name, one in missing.items()}


def passed_inputs(step: RunningStep) -> dict[str, str]:
    assert isinstance(step.step.work, Use)
    passed = render_texts(step.step.work.inputs, step.scope)
    return {name.lower(): value for name, value in passed.items()}


def input_variables(inputs: dict[str, str]) -> dict[str, str]:
    return {f"INPUT_{name.replace(' ', '_').upper()}": value for name, value in inputs.items()}
