"""`hotlap action`: the commands that `action.yml` runs between its cache and artifact steps."""

import os
import shutil
from pathlib import Path

import click
import msgspec

from hotlap.checks.annotations import add_to_summary, printable, workflow_command
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import ACTION_VARIABLE, INPUTS, hand_to_runner
from hotlap.events import Annotation, Level
from hotlap.github.comments import keep_comment
from hotlap.github.rest import FixedToken, GitHubError, RestClient
from hotlap.hosted.context import HostedRun
from hotlap.hosted.history import open_history
from hotlap.hosted.job_results import gather_results, of_last_attempts, read_results, write_results
from hotlap.hosted.markdown import run_report
from hotlap.hosted.verdict import judge_run

_MAX_ANNOTATIONS = 10


class _Need(msgspec.Struct):
    result: str


@click.group()
def command() -> None:
    """The steps of Hotlap's action for GitHub's runners. Use the action, and not these."""


@command.command("freeze")
@click.argument("history", type=Path)
@click.argument("frozen", type=Path)
def _freeze(history: Path, frozen: Path) -> None:
    """Write what a run's jobs may know of the history to one file."""
    with open_history(history, HostedRun(os.environ), _warn) as opened:
        frozen.write_bytes(msgspec.msgpack.encode(opened.frozen()))


@command.command("begin")
@click.argument("frozen", type=Path)
@click.argument("folder", type=Path)
def _begin(frozen: Path, folder: Path) -> None:
    """Make the folder in which the job's commands read history and leave their reports."""
    inputs = msgspec.msgpack.decode(frozen.read_bytes(), type=dict[str, bytes])
    (folder / INPUTS).mkdir(parents=True, exist_ok=True)
    for kind, content in inputs.items():
        (folder / INPUTS / Path(kind).name).write_bytes(content)
    click.echo(f"The default branch's history has: {', '.join(inputs) or 'nothing yet'}")


@command.command("pack")
@click.argument("job")
def _pack(job: str) -> None:
    """Write the job's results to one file, and print its path."""
    if not (folder := os.environ.get(ACTION_VARIABLE)):
        raise HotlapError('the stage "upload" needs a step with the stage "setup" before it')
    attempt = int(HostedRun(os.environ).variable("RUN_ATTEMPT"))
    file = write_results(gather_results(Path(folder), job, attempt), Path(folder))
    hand_to_runner(Path(folder), os.environ)
    click.echo(file)


@command.command("report")
@click.argument("results", type=Path)
@click.argument("history", type=Path)
@click.option("--needs", required=True, metavar="JSON", help="The job's `needs` context.")
@click.option("--may-skip", default="", metavar="JOBS", help="Those that may have been skipped.")
def _report(results: Path, history: Path, needs: str, may_skip: str) -> int:
    """Judge the run and report it. HISTORY is left only if it has gained the run's results."""
    run, every = HostedRun(os.environ), read_results(results)
    latest = of_last_attempts(every)
    verdict = judge_run(latest, _read_needs(needs), may_skip.replace(",", " ").split())
    with open_history(history, run, _warn) as opened:
        report = run_report(run, verdict, latest, opened.baseline_sizes())
        if run.sets_baselines:
            opened.add(every)
    if not (run.sets_baselines and every):
        shutil.rmtree(history)
    add_to_summary([report], os.environ)
    click.echo("\n".join(f"| {printable(line)}" for line in report.splitlines() if line))
    for problem in verdict.problems[:_MAX_ANNOTATIONS]:
        _annotate("error", problem)
    if not every:
        _warn('No job has uploaded results; end each with the stage "upload" and if: always()')
    if run.pull_request and (token := os.environ.get("HOTLAP_GITHUB_TOKEN")):
        _comment(run, token, report)
    return 1 if verdict.fails else 0


def _read_needs(text: str) -> dict[str, str]:
    try:
        needs = msgspec.json.decode(text, type=dict[str, _Need])
    except msgspec.DecodeError:
        needs = {}
    if not needs:
        fix = "give its job `needs`, and the action `needs: ${{ toJSON(needs) }}`"
        raise HotlapError(f'the stage "report" must know how the other jobs ended; {fix}')
    return {job: one.result for job, one in needs.items()}


def _comment(run: HostedRun, token: str, report: str) -> None:
    """The verdict does not depend on it."""
    client = RestClient(run.variable("API_URL"), FixedToken(token))
    place = (run.variable("REPOSITORY"), run.pull_request, run.workflow_path)
    try:
        if not keep_comment(client, *place, int(run.variable("RUN_ID")), report):
            click.echo("The comment is about a later run, and was left as it is.")
    except GitHubError as error:
        if error.status == 403 and not error.is_transient:
            why = "a fork's token cannot, and any other needs `pull-requests: write`"
            _annotate("notice", f"The report is in this job's summary. It is no comment, as {why}.")
        else:
            _warn(f"The report is only in this job's summary: {error}")


def _warn(message: str) -> None:
    _annotate("warning", message)


def _annotate(level: Level, message: str) -> None:
    click.echo(workflow_command(Annotation(level, printable(message), "Hotlap")))
