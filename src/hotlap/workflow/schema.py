"""The keys and events of a workflow file, and the contexts that each may use."""

from hotlap.expressions import Vocabulary
from hotlap.workflow.shapes import (
    ANY,
    FLAG,
    NAME,
    NULL,
    NUMBER,
    TEXT,
    Form,
    Shape,
    condition,
    list_of,
    mapping,
    mapping_of,
    one_of,
    one_or_more,
)


def contexts(names: str) -> Vocabulary:
    return Vocabulary(frozenset(names.split()))


IN_WORKFLOW = contexts("github inputs vars")
HASH_FILES = Vocabulary(functions=frozenset({("hashfiles", 1, 255)}))
STATUS = Vocabulary(
    functions=frozenset((name, 0, 0) for name in ("always", "cancelled", "failure", "success"))
)

_IN_JOB = IN_WORKFLOW | contexts("needs")
_IN_MATRIX_JOB = _IN_JOB | contexts("strategy matrix")
_ON_RUNNER = _IN_MATRIX_JOB | contexts("steps job runner env")
_SECRETS = contexts("secrets")
_IN_STEP = _ON_RUNNER | _SECRETS | HASH_FILES
_JOB_STATUS = Vocabulary(
    functions=frozenset(
        {("always", 0, 0), ("cancelled", 0, 0), ("failure", 0, 255), ("success", 0, 255)}
    )
)

SCALAR = TEXT | FLAG | NUMBER
_ENV = mapping_of(TEXT)
JOB_ENV = _ENV.using(_IN_MATRIX_JOB | _SECRETS)
STEP_TEXT = TEXT.using(_IN_STEP)
_RUN_DEFAULTS = mapping({"shell": NAME, "working-directory": NAME})
_CACHE_MODE = one_of("read write write-only none")

PERMISSION_LEVELS = {
    **dict.fromkeys(
        "actions artifact-metadata attestations checks code-quality contents deployments "  # noqa: SIM905
        "discussions drives issues packages pages pull-requests repository-projects "
        "security-events statuses".split(),
        "none read write",
    ),
    **dict.fromkeys(["copilot-requests", "id-token"], "none write"),
    **dict.fromkeys(["models", "vulnerability-alerts"], "none read"),
}
_PERMISSIONS = one_of("read-all write-all") | mapping(
    {scope: one_of(levels) for scope, levels in PERMISSION_LEVELS.items()}
)

CONCURRENCY = TEXT | mapping(
    {"group": NAME, "cancel-in-progress": FLAG, "queue": one_of("single max")}, "group"
)
RUNS_ON = one_or_more(NAME) | mapping({"group": NAME, "labels": one_or_more(NAME)})
_MATRIX_FILTERS = list_of(mapping_of(ANY))
STRATEGY = mapping(
    {
        "fail-fast": FLAG,
        "max-parallel": NUMBER,
        "matrix": mapping(
            {"include": _MATRIX_FILTERS, "exclude": _MATRIX_FILTERS}, others=list_of(ANY)
        ),
    }
)

_CONTAINER_KEYS = {
    "image": TEXT,
    "options": TEXT,
    "env": mapping_of(TEXT.using(_ON_RUNNER | _SECRETS)),
    "ports": list_of(NAME),
    "volumes": list_of(NAME),
    "credentials": mapping({"username": NAME, "password": NAME}).using(_SECRETS | contexts("env")),
}
CONTAINER = TEXT | mapping(_CONTAINER_KEYS)
SERVICES = mapping_of(TEXT | mapping({**_CONTAINER_KEYS, "entrypoint": TEXT, "command": TEXT}))

_CONTROL_KEYS = {
    "name": TEXT.using(_IN_STEP),
    "id": NAME,
    "continue-on-error": FLAG.using(_IN_STEP),
}
_WORK_KEYS = {
    **_CONTROL_KEYS,
    "if": condition(_ON_RUNNER | STATUS | HASH_FILES),
    "timeout-minutes": NUMBER.using(_IN_STEP),
    "env": _ENV.using(_IN_STEP),
}


def _work_step(common: dict[str, Shape]) -> Shape:
    text = TEXT.using(_IN_STEP)
    script = mapping({**common, "run": text, "working-directory": text, "shell": NAME}, "run")
    return script | mapping({**common, "uses": NAME, "with": _ENV.using(_IN_STEP)}, "uses")


_STEP = (
    _work_step({**_WORK_KEYS, "background": FLAG})
    | mapping({**_CONTROL_KEYS, "wait": one_or_more(NAME)}, "wait")
    | mapping({**_CONTROL_KEYS, "wait-all": NULL | FLAG}, "wait-all")
    | mapping({**_CONTROL_KEYS, "cancel": NAME}, "cancel")
    | mapping({"parallel": list_of(_work_step(_WORK_KEYS))}, "parallel")
)

_JOB_KEYS = {
    "name": TEXT.using(_IN_MATRIX_JOB),
    "needs": one_or_more(NAME),
    "if": condition(_IN_JOB | _JOB_STATUS),
    "strategy": STRATEGY.using(_IN_JOB),
    "concurrency": CONCURRENCY.using(_IN_MATRIX_JOB),
    "permissions": _PERMISSIONS,
    "cache-mode": _CACHE_MODE,
}
_ENVIRONMENT = TEXT | mapping(
    {"name": TEXT, "url": TEXT.using(_ON_RUNNER), "deployment": FLAG}, "name"
)
_SNAPSHOT = NAME | mapping(
    {"image-name": NAME, "version": NAME, "if": condition(_ON_RUNNER | STATUS | HASH_FILES)},
    "image-name",
)
_RUNNER_JOB = mapping(
    {
        **_JOB_KEYS,
        "runs-on": RUNS_ON.using(_IN_MATRIX_JOB),
        "steps": list_of(_STEP),
        "timeout-minutes": NUMBER.using(_IN_MATRIX_JOB),
        "cancel-timeout-minutes": NUMBER.using(_IN_MATRIX_JOB),
        "continue-on-error": FLAG.using(_IN_MATRIX_JOB),
        "container": CONTAINER.using(_IN_MATRIX_JOB),
        "services": SERVICES.using(_IN_MATRIX_JOB),
        "env": JOB_ENV,
        "environment": _ENVIRONMENT.using(_IN_MATRIX_JOB),
        "outputs": mapping_of(TEXT.using(_ON_RUNNER | _SECRETS)),
        "defaults": mapping({"run": _RUN_DEFAULTS.using(_IN_MATRIX_JOB | contexts("env"))}),
        "snapshot": _SNAPSHOT,
    },
    "runs-on",
)
_CALLING_JOB = mapping(
    {
        **_JOB_KEYS,
        "uses": NAME,
        "with": mapping_of(SCALAR.using(_IN_MATRIX_JOB)),
        "secrets": one_of("inherit") | mapping_of(SCALAR.using(_IN_MATRIX_JOB | _SECRETS)),
    },
    "uses",
)

_EDITS = "created edited deleted"
_PULL_REQUEST = (
    "opened synchronize reopened closed edited assigned unassigned labeled unlabeled locked "
    "unlocked converted_to_draft ready_for_review review_requested review_request_removed "
    "enqueued dequeued milestoned demilestoned auto_merge_enabled auto_merge_disabled stacked"
)
ACTIVITY_TYPES = {
    "branch_protection_rule": _EDITS,
    "check_run": "created completed rerequested requested_action",
    "check_suite": "completed",
    "discussion": f"{_EDITS} transferred pinned unpinned labeled unlabeled locked unlocked "
    "category_changed answered unanswered",
    "discussion_comment": _EDITS,
    "image_version": "created ready deleted",
    "issue_comment": _EDITS,
    "issues": "opened edited deleted transferred pinned unpinned closed reopened assigned "
    "unassigned labeled unlabeled locked unlocked milestoned demilestoned field_added "
    "field_removed typed untyped",
    "label": _EDITS,
    "merge_group": "checks_requested",
    "milestone": f"{_EDITS} opened closed",
    "project": f"{_EDITS} closed reopened",
    "project_card": f"{_EDITS} moved converted",
    "project_column": "created updated moved deleted",
    "pull_request": _PULL_REQUEST,
    "pull_request_comment": _EDITS,
    "pull_request_review": "submitted edited dismissed",
    "pull_request_review_comment": _EDITS,
    "pull_request_target": _PULL_REQUEST,
    "registry_package": "published updated",
    "release": f"published unpublished {_EDITS} prereleased released",
    "watch": "started",
    "workflow_run": "completed requested in_progress",
}
_PLAIN_EVENTS = "create delete deployment deployment_status fork gollum page_build public status"
_BRANCHES = "branches branches-ignore"
_PATHS = "paths paths-ignore"
_FILTERS = {
    "image_version": "names versions",
    "merge_group": _BRANCHES,
    "pull_request": f"{_BRANCHES} {_PATHS}",
    "pull_request_target": f"{_BRANCHES} {_PATHS}",
    "push": f"{_BRANCHES} tags tags-ignore {_PATHS}",
    "repository_dispatch": "types",
    "workflow_run": f"workflows {_BRANCHES}",
}


def _filtered(event: str) -> Shape:
    keys = dict.fromkeys(_FILTERS.get(event, "").split(), one_or_more(NAME))
    if event in ACTIVITY_TYPES:
        keys["types"] = one_or_more(one_of(ACTIVITY_TYPES[event]))
    return NULL | mapping(keys)


_DOCUMENTED = {"description": TEXT, "required": FLAG}
_DISPATCH_INPUT = NULL | mapping(
    {
        **_DOCUMENTED,
        "type": one_of("string boolean number choice environment"),
        "default": SCALAR,
        "options": list_of(TEXT),
    }
)
_CALL_INPUT = mapping(
    {
        **_DOCUMENTED,
        "type": one_of("string boolean number"),
        "default": SCALAR.using(IN_WORKFLOW),
    },
    "type",
)
_CALL_OUTPUT = mapping(
    {"description": TEXT, "value": TEXT.using(IN_WORKFLOW | contexts("jobs"))}, "value"
)
_DISPATCH = Form({"inputs": NULL | mapping_of(_DISPATCH_INPUT)}, ignores_others=True)
_CALL = mapping(
    {
        "inputs": mapping_of(_CALL_INPUT),
        "secrets": mapping_of(NULL | mapping(_DOCUMENTED)),
        "outputs": mapping_of(_CALL_OUTPUT),
    }
)

EVENTS = {
    **{event: _filtered(event) for event in (*_FILTERS, *ACTIVITY_TYPES)},
    **dict.fromkeys(_PLAIN_EVENTS.split(), NULL),
    "schedule": list_of(mapping({"cron": NAME, "timezone": NAME}, "cron")),
    "workflow_call": NULL | _CALL,
    "workflow_dispatch": NULL | Shape(forms=(_DISPATCH,)),
}
ON = one_or_more(Shape(words=tuple(EVENTS))) | mapping(EVENTS)

WORKFLOW = mapping(
    {
        "on": ON,
        "name": TEXT,
        "description": TEXT,
        "run-name": TEXT.using(IN_WORKFLOW),
        "defaults": mapping({"run": _RUN_DEFAULTS}),
        "env": _ENV.using(IN_WORKFLOW | _SECRETS),
        "permissions": _PERMISSIONS,
        "cache-mode": _CACHE_MODE,
        "concurrency": CONCURRENCY.using(IN_WORKFLOW),
        "jobs": mapping_of(_RUNNER_JOB | _CALLING_JOB),
    },
    "on",
    "jobs",
)
