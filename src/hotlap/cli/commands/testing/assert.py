"""`hotlap assert`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from hotlap.checks.annotations import in_workflow, printable, workflow_command
from hotlap.checks.environment.files import add_to_job_report
from hotlap.checks.environment.inspection import Inspection
from hotlap.checks.gates.assertions import judge, parse_assertion
from hotlap.checks.gates.clean_tree import find_dirty_files
from hotlap.checks.gates.size import (
    Growth,
    Measurement,
    SizeVerdict,
    baseline_sizes,
    counterpart,
    judge_size,
    measure_all,
    parse_growth,
)
from hotlap.cli.commands.accelerators.env import python_option, timeout_option
from hotlap.cli.options import size_option
from hotlap.cli.output.text import dim, json_option, mark, print_json, print_output, tell
from hotlap.common.ansi import plain
from hotlap.common.formatting import counted, size, size_change
from hotlap.events import Annotation, Level

_MAX_LISTED = 200


@click.group()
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
    tell(add_to_job_report(inspection.report(), os.environ))
    holds = all(verdict.holds for verdict in verdicts)
    width = max(map(len, assertions))
    lines = (
        f"{mark('success' if one.holds else 'failure')} {one.assertion:{width}}  {plain(one.found)}"
        for one in verdicts
    )
    print_output(as_json, {"holds": holds, "assertions": verdicts}, lines)
    return 0 if holds else 1


@command.command("clean-tree")
@click.option(
    "--ignore", multiple=True, metavar="PATTERN", help="A path that may change; * is any text."
)
@json_option
def _clean_tree(ignore: tuple[str, ...], as_json: bool) -> int:
    """Check that no file was changed, deleted or left behind. What git ignores does not count."""
    dirt = find_dirty_files(Path.cwd(), ignore)
    if as_json:
        print_json({"holds": not dirt, "files": dirt})
    elif not dirt:
        click.echo(f"{mark('success')} The working tree is clean.")
    else:
        click.echo(f"{mark('failure')} The working tree has {counted(len(dirt), 'dirty file')}:")
        for one in dirt[:_MAX_LISTED]:
            click.echo(f"  {one.state:9}  {printable(one.path)}")
        if len(dirt) > _MAX_LISTED:
            click.echo(dim(f"  and {len(dirt) - _MAX_LISTED} more; --json lists all"))
        names = ", ".join(printable(one.path) for one in dirt[:10])
        _annotate("error", "The working tree is dirty", f"{names}, ..." if dirt[10:] else names)
    return 1 if dirt else 0


def _read_growth(_: click.Context, __: click.Parameter, text: str | None) -> Growth | None:
    try:
        return None if text is None else parse_growth(text)
    except ValueError:
        raise click.BadParameter('give a share such as "5%", or a size such as "2MB"') from None


@command.command("size")
@click.argument("patterns", metavar="PATH...", nargs=-1, required=True)
@size_option("--max", "limit", help="The most for each, such as 50MB.")
@click.option("--max-growth", metavar="LIMIT", callback=_read_growth, help="Such as 5% or 2MB.")
@click.option("--baseline", metavar="PATH", help="Compare with this, not with the default branch.")
@click.option("--config", default="", metavar="NAME", help="Keep apart builds of one file name.")
@json_option
def _size(
    patterns: tuple[str, ...],
    limit: int | None,
    max_growth: Growth | None,
    baseline: str | None,
    config: str,
    as_json: bool,
) -> int:
    """Check the size of wheels, archives, files or folders, as in: 'dist/*.whl' --max 50MB."""
    if limit is None and max_growth is None:
        raise click.UsageError("give --max, --max-growth or both")
    measured = measure_all(patterns)
    pairs = zip(measured, _baselines(measured, baseline, config), strict=True)
    verdicts = [judge_size(now, before, limit, max_growth) for now, before in pairs]
    holds = all(one.holds for one in verdicts)
    if as_json:
        print_json({"holds": holds, "files": verdicts})
    for one in verdicts:
        if not as_json:
            _print_verdict(one, limit, baseline or "the default branch")
        if max_growth and one.baseline is None:
            _warn_unchecked(one, as_json)
    return 0 if holds else 1


def _baselines(
    measured: Sequence[Measurement], given: str | None, config: str
) -> Sequence[Measurement | None]:
    if given is not None:
        earlier = measure_all([given])
        return [counterpart(one, earlier) for one in measured]
    known, warning = baseline_sizes(measured, config, os.environ)
    tell(warning)
    return known


def _print_verdict(one: SizeVerdict, limit: int | None, against: str) -> None:
    facts = [size(one.size)]
    if limit is not None and one.too_large:
        facts.append(f"{size(one.size - limit)} over the limit")
    if one.baseline is not None:
        change = f"{size_change(one.baseline, one.size)} against {against}"
        facts.append(f"{change}, which is too much" if one.grew_too_much else change)
    line = printable(f"{one.path}: {', '.join(facts)}")
    click.echo(f"{mark('success' if one.holds else 'failure')} {line}")
    if not one.holds:
        for member in _members(one):
            click.echo(f"  {printable(member)}")
        _annotate("error", "The build is too large", line)


def _members(one: SizeVerdict) -> Iterator[str]:
    if one.grew:
        yield "Grew most, unpacked:"
        for member in one.grew:
            gain = "+" + size(member.size - (member.before or 0))
            yield f"{gain:>12}  {member.name}" + (" (new)" if member.before is None else "")
    elif one.largest:
        yield "Largest, unpacked:"
        yield from (f"{size(member.size):>12}  {member.name}" for member in one.largest)


def _warn_unchecked(one: SizeVerdict, as_json: bool) -> None:
    fix = "run this on the default branch first, or give --baseline"
    text = f"the growth of {printable(one.path)} was not checked, as no size is known; {fix}"
    if in_workflow(os.environ) and not as_json:
        _annotate("warning", "", text)
    else:
        tell(text)


def _annotate(level: Level, title: str, message: str) -> None:
    if in_workflow(os.environ):
        click.echo(workflow_command(Annotation(level, message, title)))
