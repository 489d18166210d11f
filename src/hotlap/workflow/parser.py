"""Turns the text of one workflow file into its model, and checks the graph of its jobs."""

import re

from hotlap.common.errors import Problems, invalid, suggest
from hotlap.workflow.concurrency import check_concurrency
from hotlap.workflow.lint import lint_job
from hotlap.workflow.matrix import check_strategy
from hotlap.workflow.model import Call, Job, Origin, Workflow
from hotlap.workflow.nodes import (
    Mapping,
    Node,
    Scalar,
    entries,
    field,
    is_literal,
    scalars,
    text_of,
)
from hotlap.workflow.schema import PERMISSION_LEVELS, WORKFLOW
from hotlap.workflow.shapes import Checker
from hotlap.workflow.steps import Identifiers, build_steps, condition_of, read_reference
from hotlap.workflow.triggers import build_triggers
from hotlap.workflow.yaml_reader import read_yaml

_GROUP = re.compile(r"((org|organization|ent|enterprise)/)?[^/]+")
_WORKFLOW_PATH = re.compile(r"\.github/workflows/[^/@]+\.ya?ml")


def parse_workflow(text: str, path: str, origin: Origin | None = None) -> Workflow:
    """Raises InvalidInput with every mistake. The workflows that it calls stay unresolved."""
    problems = Problems()
    shown = f"{origin.repository}/{path}@{origin.ref}" if origin else path
    root = Checker(problems).check(read_yaml(text, shown), WORKFLOW)
    triggers = build_triggers(field(root, "on"), problems)
    jobs = _build_jobs(root, problems)
    check_concurrency(field(root, "concurrency"), problems)
    problems.raise_errors()
    for key, body in entries(field(root, "jobs")):
        lint_job(jobs[key.text], body, problems)
    return Workflow(
        path=path,
        name=text_of(field(root, "name")) or path,
        triggers=triggers,
        jobs=jobs,
        run_name=field(root, "run-name"),
        env=field(root, "env"),
        defaults=field(root, "defaults", "run"),
        concurrency=field(root, "concurrency"),
        origin=origin,
        warnings=tuple(sorted(set(problems.found))),
    )


def _build_jobs(root: Node, problems: Problems) -> dict[str, Job]:
    ids, node = Identifiers(problems), field(root, "jobs")
    for key, _ in entries(node):
        ids.claim(key)
    jobs = {
        key.text: _job(key, body, root, ids, problems)
        for key, body in entries(node)
        if isinstance(body, Mapping)
    }
    if isinstance(node, Mapping):
        _check_graph(node, jobs, problems)
    return jobs


def _job(key: Scalar, node: Mapping, root: Node, ids: Identifiers, problems: Problems) -> Job:
    _check_literal_values(node, problems)
    call = None
    with problems:
        call = _call(node)
    needs = (ids.written.get(need.text.lower(), need.text) for need in scalars(node.get("needs")))
    return Job(
        at=key.at,
        id=key.text,
        condition=condition_of(node),
        needs=tuple(dict.fromkeys(needs)),
        name=node.get("name"),
        strategy=node.get("strategy"),
        concurrency=node.get("concurrency"),
        permissions=_read_permissions(node.get("permissions") or field(root, "permissions")),
        cache_mode=text_of(node.get("cache-mode") or field(root, "cache-mode")),
        call=call,
        runs_on=node.get("runs-on"),
        steps=build_steps(node.get("steps"), problems),
        env=node.get("env"),
        defaults=field(node, "defaults", "run"),
        outputs=node.get("outputs"),
        environment=node.get("environment"),
        container=node.get("container"),
        services=node.get("services"),
        snapshot=node.get("snapshot"),
        continue_on_error=node.get("continue-on-error"),
        timeout_minutes=node.get("timeout-minutes"),
        cancel_timeout_minutes=node.get("cancel-timeout-minutes"),
    )


def _read_permissions(node: Node | None) -> dict[str, str] | None:
    """The level of each scope, or None where the repository's default applies."""
    if node is None:
        return None
    if not isinstance(node, Scalar):
        return {key.text: text_of(level) for key, level in entries(node)}
    if node.text == "write-all":
        return {scope: levels.split()[-1] for scope, levels in PERMISSION_LEVELS.items()}
    return dict.fromkeys(PERMISSION_LEVELS, "read")


def _call(node: Mapping) -> Call | None:
    uses, secrets = node.get("uses"), node.get("secrets")
    if not isinstance(uses, Scalar) or not uses.text:
        return None
    reference = read_reference(uses)
    if not _WORKFLOW_PATH.fullmatch(reference.path):
        rule = "name a .yml file directly in .github/workflows"
        raise invalid(uses.at, f'"{uses.text}" is not a workflow that a job can call; {rule}')
    inherits = isinstance(secrets, Scalar)
    return Call(reference, node.get("with"), None if inherits else secrets, inherits)


def _check_literal_values(node: Mapping, problems: Problems) -> None:
    check_strategy(node.get("strategy"), problems)
    check_concurrency(node.get("concurrency"), problems)
    for group in scalars(field(node, "runs-on", "group")):
        if group.text and not _GROUP.fullmatch(group.text):
            forms = "NAME, organization/NAME or enterprise/NAME"
            problems.error(group.at, f'"{group.text}" is not a runner group; write {forms}')
    for version in scalars(field(node, "snapshot", "version")):
        if not re.fullmatch(r"[0-9]+\.\*", version.text):
            problems.error(version.at, f'"{version.text}" is not an image version; write it as 1.*')
    _check_image(node.get("container"), problems, may_be_empty=True)
    for _, service in entries(node.get("services")):
        _check_image(service, problems, may_be_empty=False)


def _check_image(container: Node | None, problems: Problems, *, may_be_empty: bool) -> None:
    if container is None or not is_literal(container):
        return
    image = field(container, "image") if isinstance(container, Mapping) else container
    name = text_of(image)
    if image is None or name == "docker://" or not (name or may_be_empty):
        problems.error(container.at, 'the container has no image; name one with "image"')


def _check_graph(node: Mapping, jobs: dict[str, Job], problems: Problems) -> None:
    names = {key.text.lower(): key.text for key, _ in entries(node)}
    needs = [
        (key.text, need) for key, body in entries(node) for need in scalars(field(body, "needs"))
    ]
    unknown = [(job, need) for job, need in needs if need.text and need.text.lower() not in names]
    for job, need in unknown[:50]:
        hint = suggest(need.text, (name for name in names.values() if name != job))
        problems.error(need.at, f'job "{job}" needs "{need.text}", which does not exist{hint}')
    if unknown or len(jobs) < len(node.pairs):
        return
    if all(job.needs for job in jobs.values()):
        problems.error(node.at, 'no job can start; add one that has no "needs"')
        return
    stuck = jobs.keys() - _in_needs_order(jobs)
    for job, need in needs:
        if names.get(need.text.lower()) in stuck:
            cycle = "which leads to a cycle; remove one of its needs"
            problems.error(need.at, f'job "{job}" needs "{need.text}", {cycle}')


def _in_needs_order(jobs: dict[str, Job]) -> list[str]:
    """The ids, each after those it needs. Jobs in or behind a cycle are left out."""
    waiting = {job.id: len(jobs.keys() & job.needs) for job in jobs.values()}
    dependents: dict[str, list[str]] = {}
    for job in jobs.values():
        for need in job.needs:
            dependents.setdefault(need, []).append(job.id)
    order = [job_id for job_id, count in waiting.items() if count == 0]
    for job_id in order:
        for dependent in dependents.get(job_id, ()):
            waiting[dependent] -= 1
            if waiting[dependent] == 0:
                order.append(dependent)
    return order
