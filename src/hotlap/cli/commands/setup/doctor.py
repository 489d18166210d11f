"""`hotlap doctor`."""

from pathlib import Path

import click

from hotlap.cli.output.text import json_option, mark, print_json
from hotlap.common.ansi import plain
from hotlap.config import load_settings
from hotlap.events import Conclusion
from hotlap.local.doctor.checks import CheckResult, CheckStatus, examine
from hotlap.source.working_tree import WorkingTree

_MARKED_AS: dict[CheckStatus, Conclusion] = {
    "ok": "success",
    "warning": "unavailable",
    "failed": "failure",
    "skipped": "skipped",
}


@click.command()
@json_option
def command(as_json: bool) -> int:
    """Try what jobs need of this machine, and say how to fix what fails."""
    results: list[CheckResult] = []

    def report(result: CheckResult) -> None:
        results.append(result)
        lines = [f"{mark(_MARKED_AS[result.status])} {plain(f'{result.name}: {result.found}')}"]
        # Commands on lines of their own are not indented, so that they can be pasted.
        lines += [f"    {text}" for text in (result.consequence, result.fix) if text]
        click.echo("\n".join(lines), err=as_json)

    examine(load_settings(WorkingTree.find(Path()).root), report)
    if as_json:
        print_json({"checks": results})
    return int(any(result.status == "failed" for result in results))
