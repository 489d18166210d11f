"""The options of `hotlap test` that choose among its tests: what they need, before and after."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from hotlap.cli.options import F, count_option
from hotlap.source.working_tree import WorkingTree
from hotlap.testing.pytest.supervisor import SuiteOutcome, run_pytest
from hotlap.testing.request import SuiteRequest

_PART = r"(\d+(?:\.\d+)?) ?([hms]) ?"
_SECONDS = {"h": 3600, "m": 60, "s": 1}


def _read_budget(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if not seconds or not re.fullmatch(f"({_PART})+", text):
        raise click.BadParameter("give a time such as 10m, 90s or 1h30m")
    return seconds


def selection_options(command: F) -> F:
    options: list[Callable[[F], F]] = [
        click.option("--affected", is_flag=True, help="Run only the tests that changes can reach."),
        click.option(
            "--ignore-changes",
            multiple=True,
            metavar="PATTERN",
            help="With --affected: these files, variables or packages reach no test.",
        ),
        click.option(
            "--budget",
            metavar="TIME",
            callback=_read_budget,
            help="Run the likeliest failures that fit in this time, such as 10m.",
        ),
        count_option("--repeat-new", 1, help="Run new and changed tests so many times."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def run_selected(
    request: SuiteRequest, tree: WorkingTree | None, options: dict[str, Any]
) -> SuiteOutcome:
    """`tree` is given for the options that choose by history."""
    if options["ignore_changes"] and not options["affected"]:
        raise click.UsageError("--ignore-changes is for --affected; give both")
    request = replace(request, repeats=options["repeat_new"] or 1)
    if tree is None:
        return run_pytest(request)
    from hotlap.testing.affected.selector import affected_tests
    from hotlap.testing.history.usage import UsageHistory

    history = UsageHistory(os.environ, tree)
    known = history.read()
    if known.is_default_branch:
        request.say("hotlap: the default branch runs every test")
        request = replace(request, runs_everything=True)
    else:
        request = replace(request, budget=options["budget"])
    if not options["affected"]:
        return run_pytest(request)
    with affected_tests(
        tree, request.configuration, known.reports, options["ignore_changes"]
    ) as affected:
        outcome = run_pytest(replace(request, affected=affected))
        learnt = outcome.report and affected.learn(outcome.report)
    if learnt and (warning := history.save(learnt)):
        request.say(f"hotlap: {warning}")
    return outcome
