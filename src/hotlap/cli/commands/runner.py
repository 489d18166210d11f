"""`hotlap runner`."""

import logging
import os
import re
import socket
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hotlap.cli.lazy import needs_extra
from hotlap.cli.options import config_option
from hotlap.common.errors import HotlapError
from hotlap.common.text import decode

if TYPE_CHECKING:
    from hotlap.github.rest import Credentials
    from hotlap.github.scale_sets.scope import RunnerScope

_TOKEN_VARIABLE = "HOTLAP_GITHUB_TOKEN"


@click.command()
@click.option(
    "--url", required=True, metavar="URL", help="The repository, organization or enterprise."
)
@config_option
@click.option(
    "--runner-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="An unpacked copy of GitHub's runner, in place of a download. It is never changed.",
)
@click.option("--name", help="Starts the names of its scale sets. The default is the machine's.")
@click.option("--app-id", metavar="ID", help="Sign in as this GitHub App, in place of a token.")
@click.option(
    "--app-key",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The App's private key, as a .pem file.",
)
@click.option(
    "--idle-timeout",
    type=click.IntRange(1),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long a runner may hold its devices without a job.",
)
@click.option(
    "--remote",
    "label_sets",
    multiple=True,
    callback=lambda _context, _option, values: [_labels(one) for one in values],
    metavar="LABELS",
    help="Run the jobs with these labels, such as gpu,a100, on a fleet. It can be repeated.",
)
@click.option("--server", metavar="URL", help="The fleet's server. The default is HOTLAP_SERVER.")
@click.option(
    "--max-runners",
    type=click.IntRange(1),
    default=16,
    show_default=True,
    metavar="N",
    help="How many jobs each --remote may have in the fleet at once, with those that wait.",
)
@click.option(
    "--longest-job",
    type=click.IntRange(1),
    default=360,
    show_default=True,
    metavar="MINUTES",
    help="With --remote, a worker with less time left takes no job.",
)
@click.option("--check", is_flag=True, help="Test the credentials and the machine, and exit.")
def command(
    url: str,
    runner_dir: Path | None,
    name: str | None,
    app_id: str | None,
    app_key: Path | None,
    idle_timeout: int,
    label_sets: list[list[str]],
    server: str | None,
    max_runners: int,
    longest_job: int,
    check: bool,
) -> None:
    """Take jobs from GitHub, each on GitHub's own runner in a fresh sandbox.

    HOTLAP_GITHUB_TOKEN holds a token that may manage runners. SIGTERM or Ctrl-C lets the running
    jobs finish; a second one cancels them, and a third kills them.
    """
    from msgspec import structs

    from hotlap.client.api import ApiClient
    from hotlap.github.scale_sets.client import ScaleSetClient
    from hotlap.github.scale_sets.scope import RunnerScope
    from hotlap.scalesets.fleet_runners import FleetOptions
    from hotlap.scalesets.main import RunnerOptions, check_scale_sets, serve_scale_sets
    from hotlap.server.settings import load_server_settings

    if server and not label_sets:
        raise click.UsageError("--server goes with --remote")
    fleet = None
    if label_sets:
        fleet = FleetOptions(ApiClient(server), label_sets, max_runners, longest_job)
    scope = RunnerScope.parse(url)
    client = ScaleSetClient(scope, _credentials(scope, app_id, app_key))
    settings = load_server_settings()
    if app_key:  # Jobs never see the files of the settings.
        settings = structs.replace(settings, files=(*settings.files, app_key))
    logging.basicConfig(format="%(asctime)s %(message)s")
    for package in ("hotlap.scalesets", "hotlap.worker.github_runner"):
        logging.getLogger(package).setLevel(logging.INFO)
    name = name or socket.gethostname().partition(".")[0]
    options = RunnerOptions(settings, client, name, runner_dir, idle_timeout, click.echo, fleet)
    (check_scale_sets if check else serve_scale_sets)(options)


def _labels(text: str) -> list[str]:
    from hotlap.worker.github_runner.messages import LABEL_PATTERN

    labels = [one.strip() for one in text.split(",")]
    if not all(re.match(LABEL_PATTERN, one) for one in labels):
        raise click.BadParameter(f'"{text}" is not a list of labels, such as gpu,a100')
    return labels


def _credentials(scope: "RunnerScope", app_id: str | None, app_key: Path | None) -> "Credentials":
    from hotlap.github.rest import FixedToken

    token = os.environ.pop(_TOKEN_VARIABLE, "").strip()  # No child process may inherit it.
    if not (app_id or app_key):
        if not token:
            instead = "or sign in as an App with --app-id and --app-key"
            raise HotlapError(f"set {_TOKEN_VARIABLE}, {instead}. It needs {scope.permission}")
        return FixedToken(token)
    if not (app_id and app_key):
        raise click.UsageError("--app-id and --app-key go together")
    if scope.kind == "enterprises":
        raise HotlapError(f"an App cannot manage an enterprise's runners; set {_TOKEN_VARIABLE}")
    with needs_extra("server"):
        from hotlap.github.app import AppKey, GitHubApp, InstallationCredentials

    key = AppKey(app_id, decode(app_key.read_bytes(), str(app_key)))
    return InstallationCredentials(GitHubApp(scope.api_url, key, patience=0), scope.name)
