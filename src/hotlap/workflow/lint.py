"""Warns of what GitHub accepts but cannot be what the author meant."""

from collections.abc import Iterator

from hotlap.common.errors import Problems, suggest
from hotlap.expressions import Context, Index, Literal, parse, walk
from hotlap.workflow.model import Job, Script
from hotlap.workflow.nodes import Expression, Node, Scalar, expressions_in, field

_MAX_WARNINGS = 100
_SHELLS = ("bash", "sh", "python", "pwsh", "powershell", "cmd")


def lint_job(job: Job, node: Node, problems: Problems) -> None:
    known = {
        "needs": {need.lower() for need in job.needs},
        "steps": {step.id.lower() for step in job.steps if not step.id.startswith("__")},
    }
    for expression in expressions_in(node):
        if not any(context in expression.source.lower() for context in known):
            continue
        for context, name in properties_read(expression):
            unknown = context in known and name.lower() not in known[context]
            if unknown and len(problems.found) < _MAX_WARNINGS:
                fix = 'add it to "needs"' if context == "needs" else "give a step that id"
                hint = suggest(name, sorted(known[context])) or f"; {fix}"
                problems.warn(expression.at, f"{context}.{name} is always empty in this job{hint}")
    scripts = (step.work for step in job.steps if isinstance(step.work, Script))
    for shell in (field(job.defaults, "shell"), *(script.shell for script in scripts)):
        if (
            isinstance(shell, Scalar)
            and shell.text.lower() not in _SHELLS
            and "{0}" not in shell.text
        ):
            problems.warn(shell.at, f'this shell will fail; write it as "{shell.text} {{0}}"')
    for condition in (job.condition, *(step.condition for step in job.steps)):
        text = condition.text
        if "${{" in text and not (text.startswith("${{") and text.endswith("}}")):
            fix = "remove the ${{ }}, or put the whole condition inside it"
            problems.warn(condition.at, f"text around ${{{{ }}}} makes this always true; {fix}")


def properties_read(expression: Expression) -> Iterator[tuple[str, str]]:
    """Each `context.name` in the expression."""
    for tree in walk(parse(expression.source)):
        match tree:
            case Index(Context(context), Literal(str(name))):
                yield context, name
