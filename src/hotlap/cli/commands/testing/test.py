"""`hotlap test`."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from hotlap.cli.choosing_tests import run_selected, selection_options
from hotlap.cli.options import count_option
from hotlap.cli.output.text import json_option, print_json
from hotlap.common.ansi import plain
from hotlap.source.working_tree import WorkingTree
from hotlap.testing.command_run import CommandRun
from hotlap.testing.history import durations
from hotlap.testing.history.client import past_results
from hotlap.testing.processes import INTERRUPTED
from hotlap.testing.publish import publish, with_marks
from hotlap.testing.pytest.supervisor import SuiteOutcome
from hotlap.testing.quarantine import read_quarantine
from hotlap.testing.request import SuiteRequest, configuration_here, shared_durations
from hotlap.testing.results import SuiteReport
from hotlap.testing.sharding import parse_shard
from hotlap.testing.wording import counts_of

_file_option = partial(
    click.option, type=click.Path(dir_okay=False, path_type=Path), metavar="FILE"
)
_ONLY_FOR_PYTEST = (
    *("shard", "workers", "ranks", "durations", "store_durations", "keep_order"),
    *("affected", "ignore_changes", "budget", "repeat_new"),
)
_TEST_KEYS = ("id", "outcome", "quarantined", "mark", "attempts")


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = "pytest's own options go after --."
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None


@click.command(cls=_Command)
@click.option("--shard", metavar="K/N|env", help="Run only the K-th of N shards, from 1.")
@_file_option(
    "--durations", help=f"Split by these times (default a job's history, or {durations.FILE})."
)
@click.option("--store-durations", is_flag=True, help="Write the measured times to that file.")
@click.option("--config", metavar="NAME", help="Keep times and history apart under this name.")
@count_option(
    "--retries", 0, default=0, metavar="R", help="Try a failed test so many more times (default 0)."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="Stop a test that takes longer, with its fixtures.",
)
@count_option("--workers", 1, 1024, help="Run so many processes at once (default 1).")
@count_option("--ranks", 1, 1024, help="Run every test on so many ranks, as under torchrun.")
@selection_options
@click.option("--keep-order", is_flag=True, help="Do not run failed and touched tests first.")
@_file_option("--junitxml", help="Write a JUnit report.")
@_file_option(
    "--quarantine", help="Mute the tests listed here (default the nearest .hotlap-quarantine)."
)
@click.option(
    "--mute-known-failures",
    is_flag=True,
    help="Mute the tests that also fail on the default branch.",
)
@click.option("--command", metavar="CMD", help="Run this shell command as one test, not pytest.")
@click.option("--name", metavar="NAME", help="Name that test (default the command).")
@json_option
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- PYTEST_ARGS]")
def command(as_json: bool, **options: Any) -> int:
    """Run pytest or another command: in shards, with retries, and past any crash."""
    _check_combination(options)
    configuration = options["config"] or configuration_here(os.environ)
    # Without these options, tests run even in a checkout that git cannot read.
    tree = WorkingTree.find(Path()) if options["affected"] or options["budget"] else None
    known = past_results(configuration, os.environ, tree)
    quarantine = read_quarantine(options["quarantine"])
    if options["mute_known_failures"]:
        quarantine = quarantine.with_tests(known.excusable, "it also fails on the default branch")
    request = SuiteRequest(
        options["arguments"],
        configuration,
        known,
        shared_durations(options["durations"], known, may_be_new=options["store_durations"]),
        quarantine=quarantine,
        say=lambda text: click.echo(plain(text), err=as_json),
        shard=None if options["shard"] is None else parse_shard(options["shard"], os.environ),
        retries=options["retries"],
        timeout=options["timeout"],
        workers=options["workers"] or 1,
        ranks=options["ranks"] or 1,
        keep_order=options["keep_order"],
        keeps_stdout_clear=as_json,
    )
    report, pytests_junitxml = _run(request, tree, options)
    if report is None:
        return 0
    echo = partial(click.echo, err=as_json)
    junitxml = [path for path in (options["junitxml"], pytests_junitxml) if path]
    status = publish(report, known, quarantine, env=os.environ, echo=echo, junitxml=junitxml)
    if options["store_durations"]:
        times = {one.id: one.duration for one in report.results if "::" in one.id}
        durations.store_durations(options["durations"] or durations.FILE, times)
    if as_json:
        print_json(_document(with_marks(report, known, quarantine), status))
    return 130 if report.fault == INTERRUPTED else status


def _check_combination(options: dict[str, Any]) -> None:
    if options["timeout"] and math.isnan(options["timeout"]):
        raise click.UsageError("--timeout needs a number of seconds")
    if options["command"] is None:
        if options["name"]:
            raise click.UsageError("--name is the name of a --command; give both")
    elif not options["command"].strip():
        raise click.UsageError("--command is empty; give the command to run")
    elif options["arguments"]:
        raise click.UsageError("--command takes its arguments within its own quotes")
    elif flag := next((name for name in _ONLY_FOR_PYTEST if options[name]), None):
        raise click.UsageError(f"a --command is one test; leave out --{flag.replace('_', '-')}")


def _run(request: SuiteRequest, tree: WorkingTree | None, options: dict[str, Any]) -> SuiteOutcome:
    if (line := options["command"]) is None:
        return run_selected(request, tree, options)
    printable = (options["name"] or line).encode(errors="replace").decode()
    return SuiteOutcome(CommandRun(line, printable, request).run())


def _document(report: SuiteReport, status: int) -> dict[str, object]:
    return {
        "conclusion": "failure" if status else "success",
        "configuration": report.configuration,
        "shard": report.shard,
        "fault": report.fault,
        "duration": report.duration,
        "counts": counts_of(report.results),
        "tests": [{name: getattr(one, name) for name in _TEST_KEYS} for one in report.results],
        "left_out": report.left_out,
    }
