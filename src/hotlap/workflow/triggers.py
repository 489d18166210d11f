"""Builds a workflow's triggers from the checked `on` node."""

from datetime import UTC, datetime

from hotlap.common.errors import Problems
from hotlap.workflow.filters import compile_pattern
from hotlap.workflow.inputs import build_inputs
from hotlap.workflow.model import Schedule, Trigger
from hotlap.workflow.nodes import Mapping, Node, Sequence, entries, field, is_true, scalars, text_of

_MAX_DISPATCH_INPUTS = 25
_PATTERN_FILTERS = ("branches", "tags", "paths")


def build_triggers(node: Node | None, problems: Problems) -> dict[str, Trigger]:
    if not isinstance(node, Mapping):
        return {event.text: Trigger() for event in scalars(node)}
    return {key.text: _trigger(key.text, body, problems) for key, body in entries(node)}


def _trigger(event: str, node: Node, problems: Problems) -> Trigger:
    if isinstance(node, Sequence):
        return Trigger(schedules=tuple(_schedule(item, problems) for item in node.items))
    if event not in ("workflow_call", "workflow_dispatch"):
        _check_filters(node, problems)
        return Trigger({k.text: tuple(s.text for s in scalars(v)) for k, v in entries(node)})
    inputs = build_inputs(field(node, "inputs"), problems, typed_defaults=event == "workflow_call")
    if event == "workflow_dispatch" and len(inputs) > _MAX_DISPATCH_INPUTS:
        problems.error(node.at, f"more than {_MAX_DISPATCH_INPUTS} inputs; remove some")
    secrets = entries(field(node, "secrets"))
    outputs = entries(field(node, "outputs"))
    return Trigger(
        inputs=inputs,
        secrets={key.text: is_true(field(body, "required")) for key, body in secrets},
        outputs={key.text: value for key, body in outputs if (value := field(body, "value"))},
    )


def _check_filters(node: Node, problems: Problems) -> None:
    for name in _PATTERN_FILTERS:
        wanted, ignored = field(node, name), field(node, f"{name}-ignore")
        if wanted and ignored:
            fix = f'keep "{name}" and negate patterns with "!"'
            problems.warn(ignored.at, f'GitHub takes "{name}" or "{name}-ignore", not both; {fix}')
        for pattern in (*scalars(wanted), *scalars(ignored)):
            try:
                compile_pattern(pattern.text)
            except ValueError as error:
                problems.error(pattern.at, f'the pattern "{pattern.text}" is invalid; {error}')


def _schedule(node: Node, problems: Problems) -> Schedule:
    cron, timezone = field(node, "cron"), field(node, "timezone")
    if cron and text_of(cron) and not _is_cron(text_of(cron)):
        fields = 'five fields: minute, hour, day, month and weekday, as in "0 4 * * 1-5"'
        problems.error(cron.at, f'"{text_of(cron)}" is not a cron schedule; write {fields}')
    if timezone and not _is_time_zone(text_of(timezone)):
        problems.warn(timezone.at, "this time zone is not known here; use a name like Asia/Tokyo")
    return Schedule(text_of(cron), text_of(timezone))


def _is_cron(text: str) -> bool:
    from cronsim import CronSim, CronSimError

    fields = text.split()
    if len(fields) != 5:
        return False
    # The month is checked apart from the day: GitHub takes dates that never come, as 31 February.
    minute, hour, day, month, weekday = fields
    try:
        for expression in (f"{minute} {hour} {day} * {weekday}", f"* * * {month} *"):
            CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC))
    except (CronSimError, ValueError):
        return False
    return True


def _is_time_zone(name: str) -> bool:
    from zoneinfo import ZoneInfo

    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True
