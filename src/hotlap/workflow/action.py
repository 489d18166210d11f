"""Turns the text of an action.yml into its model."""

from msgspec import Struct

from hotlap.common.errors import Problems, invalid
from hotlap.workflow.model import Step, Use
from hotlap.workflow.nodes import Expression, Node, entries, field, text_of
from hotlap.workflow.schema import HASH_FILES, STATUS, contexts
from hotlap.workflow.shapes import (
    ANY,
    FLAG,
    NAME,
    NULL,
    TEXT,
    Checker,
    condition,
    list_of,
    mapping,
    mapping_of,
)
from hotlap.workflow.steps import build_steps
from hotlap.workflow.yaml_reader import read_yaml

MANIFEST_NAMES = ("action.yml", "action.yaml")

_IN_DEFAULT = contexts("github strategy matrix job runner") | HASH_FILES
_IN_STEP = _IN_DEFAULT | contexts("inputs steps env")
_STEP_TEXT = TEXT.using(_IN_STEP)
_STEP_KEYS = {
    "name": _STEP_TEXT,
    "id": NAME,
    "if": condition(_IN_STEP | STATUS),
    "env": mapping_of(TEXT).using(_IN_STEP),
    "continue-on-error": FLAG.using(_IN_STEP),
}
_STEP = mapping(
    {**_STEP_KEYS, "run": _STEP_TEXT, "shell": _STEP_TEXT, "working-directory": _STEP_TEXT},
    "run",
    "shell",
) | mapping({**_STEP_KEYS, "uses": NAME, "with": mapping_of(TEXT).using(_IN_STEP)}, "uses")
_STAGE_CONDITIONS = dict.fromkeys(["pre-if", "post-if"], NAME)
_NODE = dict.fromkeys(["using", "main", "pre", "post"], NAME) | _STAGE_CONDITIONS
_DOCKER = {
    **dict.fromkeys(["using", "image", "entrypoint", "pre-entrypoint", "post-entrypoint"], NAME),
    **_STAGE_CONDITIONS,
    "args": list_of(TEXT).using(contexts("inputs")),
    "env": mapping_of(TEXT).using(contexts("inputs")),
}
_ACTION = mapping(
    {
        "inputs": mapping_of(NULL | mapping({"default": TEXT.using(_IN_DEFAULT)}, others=ANY)),
        "outputs": mapping_of(NULL | mapping({"description": TEXT, "value": _STEP_TEXT})),
        "runs": mapping({"using": NAME, "steps": list_of(_STEP)}, "using", "steps")
        | mapping(_NODE, "using", "main")
        | mapping(_DOCKER, "using", "image"),
    },
    "runs",
    others=ANY,
)
_STAGE_CONDITION = condition(_IN_STEP | STATUS | contexts("needs vars"))
_RUNTIMES = {
    "composite": "steps",
    "docker": "image",
    **dict.fromkeys(["node12", "node16", "node20", "node24"], "main"),
}


class ActionInput(Struct, frozen=True):
    default: Node | None = None
    deprecation: str = ""


class ActionHook(Struct, frozen=True):
    """The part of an action that runs before the job's steps, or after them."""

    entry: str
    condition: Expression


class Action(Struct, frozen=True):
    using: str
    inputs: dict[str, ActionInput]
    outputs: dict[str, Node]
    steps: tuple[Step, ...]
    main: str  # the script, or a container's entrypoint
    pre: ActionHook | None
    post: ActionHook | None
    image: str
    args: Node | None
    env: Node | None


def docker_action(image: str) -> Action:
    """An image or a Dockerfile that is used without an action.yml."""
    return Action("docker", {}, {}, (), "", None, None, image, None, None)


def steps_of(action: Action, step: Step) -> tuple[Step, ...]:
    """Those of a composite action, as the step that uses it is to run them."""
    assert isinstance(step.work, Use)
    changed = {one.id: one for one in step.work.changed_steps or ()}
    return tuple(changed.get(one.id, one) for one in action.steps)


def parse_action(text: str, name: str) -> Action:
    problems = Problems()
    root = Checker(problems).check(read_yaml(text, name), _ACTION)
    runs = field(root, "runs") or root
    inputs = {
        key.text: ActionInput(field(body, "default"), text_of(field(body, "deprecationMessage")))
        for key, body in entries(field(root, "inputs"))
    }
    outputs = entries(field(root, "outputs"))
    action = Action(
        using=text_of(field(runs, "using")).lower(),
        inputs=inputs,
        outputs={key.text: value for key, body in outputs if (value := field(body, "value"))},
        steps=build_steps(field(runs, "steps"), problems),
        main=text_of(field(runs, "main") or field(runs, "entrypoint")),
        pre=_stage(runs, "pre", problems),
        post=_stage(runs, "post", problems),
        image=text_of(field(runs, "image")),
        args=field(runs, "args"),
        env=field(runs, "env"),
    )
    problems.raise_errors()
    if not field(runs, _RUNTIMES.get(action.using, "")):
        fix = 'use "composite" with steps, "node24" with main, or "docker" with an image'
        raise invalid(runs.at, f'the action cannot run using "{action.using}"; {fix}')
    return action


def _stage(runs: Node, stage: str, problems: Problems) -> ActionHook | None:
    entry = text_of(field(runs, stage) or field(runs, f"{stage}-entrypoint"))
    if not entry:
        return None
    written = field(runs, f"{stage}-if")
    checked = written and Checker(problems).check(written, _STAGE_CONDITION)
    if isinstance(checked, Expression):
        # Unlike a step's condition, this one does not imply success().
        source = checked.text.strip().removeprefix("${{").removesuffix("}}")
        return ActionHook(entry, Expression(checked.at, source, checked.text))
    return ActionHook(entry, Expression(runs.at, "always()", "always()"))
