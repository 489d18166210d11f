"""The flags of `run`, which other commands share. Those that act has mean what they mean there."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hotlap.cli.options import F, count_option, read_secrets
from hotlap.config import ISOLATIONS
from hotlap.config.actrc import actrc_files
from hotlap.planning.request import GITHUB_APIS, RunRequest


def _read_assignments(
    _: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    for text in texts:
        if "=" not in text[1:]:
            raise click.BadParameter(f'"{text}" is not {option.metavar}')
    # A label such as 1ES.Pool=name has a sign of its own, and an image never does.
    split = str.rpartition if option.name == "platforms" else str.partition
    return {name: value for name, _, value in (split(text, "=") for text in texts)}


def _read_matrix(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]]:
    matrix: dict[str, list[str]] = {}
    for key, sign, value in (text.partition(":") for text in texts):
        if not sign:
            raise click.BadParameter(f'"{key}" is not KEY:VALUE')
        matrix.setdefault(key, []).append(value)
    return matrix


def _repeated(*names: str, metavar: str, help: str, **more: Any) -> Callable[[F], F]:
    return click.option(*names, multiple=True, metavar=metavar, help=help, **more)


def _assignments(*names: str, help: str, metavar: str = "NAME=VALUE") -> Callable[[F], F]:
    return _repeated(*names, metavar=metavar, help=help, callback=_read_assignments)


_OPTIONS: list[Callable[[Any], Any]] = [
    click.argument("event", required=False),
    _repeated("-W", "--workflows", metavar="PATH", help="A workflow file, or a folder of them."),
    _repeated("-j", "--job", "jobs", metavar="ID", help="Only this job, and those that it needs."),
    _repeated(
        "--matrix", metavar="KEY:VALUE", help="Only these combinations.", callback=_read_matrix
    ),
    click.option("--all", is_flag=True, help="Ignore branch, tag and path filters."),
    click.option("-C", "--directory", default=".", metavar="DIR", help="Start in this folder."),
    click.option("-e", "--eventpath", "event_file", metavar="FILE", help="The event's payload."),
    click.option("--ref", default="", metavar="REF", help="The branch or tag of the event."),
    click.option("--base", default="", metavar="REF", help="The branch to compare with."),
    _repeated(
        "--changed-file", "changed_files", metavar="PATH", help="Use in place of the git diff."
    ),
    click.option(
        "--pr", "pull_request", type=click.IntRange(1), metavar="N", help="Run a real pull request."
    ),
    _repeated("--label", "labels", metavar="NAME", help="A label of the pull request."),
    _assignments("--input", "inputs", help="An input of a dispatched or called workflow."),
    _repeated("--input-file", "input_files", metavar="FILE", help="A file of inputs."),
    _repeated(
        "-s", "--secret", "secrets", metavar="NAME[=VALUE]", help="A secret.", callback=read_secrets
    ),
    _repeated("--secret-file", "secret_files", metavar="FILE", help="A file of secrets."),
    _assignments("--env", help="An environment variable for every job."),
    _repeated("--env-file", "env_files", metavar="FILE", help="A file of environment variables."),
    _assignments("--var", "vars", help="A value of the vars context."),
    _repeated("--var-file", "var_files", metavar="FILE", help="A file of vars."),
    _assignments(
        "-P",
        "--platform",
        "platforms",
        metavar="LABEL=IMAGE",
        help="Run a label's jobs in an image.",
    ),
    _repeated("--skip-step", "skip_steps", metavar="ID|NAME", help="Leave a step out."),
    _repeated("--skip-action", "skip_actions", metavar="OWNER/REPO", help="Leave an action out."),
    _assignments(
        "--action",
        "replace_actions",
        metavar="OWNER/REPO=OTHER",
        help="Replace an action with a folder, or with OWNER/REPO@REF.",
    ),
    click.option("--no-changes", is_flag=True, help="Ignore the [[changes]] in hotlap.toml."),
    count_option("--concurrent-jobs", 1, help="Jobs at once."),
    click.option("--require-all", is_flag=True, help="Fail if a job cannot run on this machine."),
    click.option("--offline", is_flag=True, help="Use kept actions, and fetch none."),
    click.option("--warm/--cold", default=None, help="Whether to reuse the work of slow steps."),
    click.option("--refresh", is_flag=True, help="Do that work again, and keep it for --warm."),
    click.option("--isolation", type=click.Choice(ISOLATIONS), help="Whether jobs get a sandbox."),
    _repeated("--share", metavar="PATH[=HOST_PATH]", help="A real, writable path in the sandbox."),
    click.option("--cpu", is_flag=True, help="Run jobs without the GPUs that they ask for."),
    click.option("--github-api", type=click.Choice(GITHUB_APIS), help="Whether jobs get a token."),
    click.option("--no-actrc", is_flag=True, envvar="HOTLAP_NO_ACTRC", help="Ignore act's files."),
    click.option("-l", "--list", "as_list", is_flag=True, help="List the jobs, and run none."),
    click.option("-n", "--dryrun", is_flag=True, help="Show the plan, and run nothing."),
]


# These choose the event and its workflows, which a stored run keeps.
EVENT_FIELDS = (
    *("workflows", "all", "directory", "event_file", "ref", "base", "changed_files"),
    *("pull_request", "labels", "no_actrc"),
)


def request_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def request_parameters(hidden: Collection[str] = ()) -> list[click.Option]:
    """The flags alone, for a command that has its own arguments and never only lists."""
    every = click.command()(request_options(lambda: None)).params
    options = [one for one in every if isinstance(one, click.Option)]
    for option in options:
        option.hidden = option.name in hidden
    return [one for one in options if one.name not in ("as_list", "dryrun")]


def given_flags(options: dict[str, Any]) -> dict[str, Any]:
    source_of, typed = click.get_current_context().get_parameter_source, ParameterSource.COMMANDLINE
    return {name: value for name, value in options.items() if source_of(name) == typed}


def refuse_flags(flags: Collection[str], refused: Collection[str], subject: str) -> None:
    for one in click.get_current_context().command.params:
        if one.name in flags and one.name in refused:
            names = "/".join([one.opts[-1], *one.secondary_opts])
            raise click.UsageError(f"{names} cannot change {subject}")


def make_request(options: dict[str, Any]) -> RunRequest:
    options["changed_files"] = options["changed_files"] or None
    if not options.pop("no_actrc") and (files := actrc_files(Path(options["directory"]))):
        from hotlap.cli.commands.workflows.actrc import with_actrc

        options = with_actrc(options, files)
    return RunRequest(**options)
