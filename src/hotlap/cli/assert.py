"""`hotlap assert`."""

import os

import click

from hotlap.checks.assertions import judge, parse_assertion
from hotlap.checks.inspection import Inspection
from hotlap.cli.env import keep_with_run, python_option, timeout_option
from hotlap.cli.gates import clean_tree, size_gate
from hotlap.cli.text import json_option, mark, print_json
from hotlap.common.ansi import plain


@click.group(commands=[clean_tree, size_gate])
def command() -> None:
    """Gates: exit with 1 unless something holds."""


@command.command("env")
@click.argument("assertions", nargs=-1, required=True)
@python_option
@timeout_option
@json_option
def _env(assertions: tuple[str, ...], python: str | None, timeout: float, as_json: bool) -> int:
    """Check the environment, as in: 'torch==2.1.*' 'cuda==12.4' openmp.

    A name is any Python distribution, or one of cuda, rocm, openmp, python, devices, driver,
    nvcc, hipcc, cc and cxx.
    """
    parsed = [parse_assertion(text) for text in assertions]
    inspection = Inspection(python, os.environ, timeout)
    verdicts = judge(parsed, inspection)
    keep_with_run(inspection.report())
    holds = all(verdict.holds for verdict in verdicts)
    if as_json:
        print_json({"holds": holds, "assertions": verdicts})
    else:
        width = max(map(len, assertions))
        for one in verdicts:
            sign = mark("success" if one.holds else "failure")
            click.echo(f"{sign} {one.assertion:{width}}  {plain(one.found)}")
    return 0 if holds else 1
