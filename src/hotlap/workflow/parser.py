"""Turns the text of one workflow file into its model."""

from hotlap.common.errors import Problems
from hotlap.workflow.concurrency import check_concurrency
from hotlap.workflow.jobs import build_jobs
from hotlap.workflow.lint import lint_job
from hotlap.workflow.model import Origin, Workflow
from hotlap.workflow.nodes import entries, field, text_of
from hotlap.workflow.schema import WORKFLOW
from hotlap.workflow.shapes import Checker
from hotlap.workflow.triggers import build_triggers
from hotlap.workflow.yaml_reader import read_yaml


def parse_workflow(text: str, path: str, origin: Origin | None = None) -> Workflow:
    """Raises InvalidInput with every mistake. The workflows that it calls stay unresolved."""
    problems = Problems()
    shown = f"{origin.repository}/{path}@{origin.ref}" if origin else path
    root = Checker(problems).check(read_yaml(text, shown), WORKFLOW)
    triggers = build_triggers(field(root, "on"), problems)
    jobs = build_jobs(root, problems)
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
