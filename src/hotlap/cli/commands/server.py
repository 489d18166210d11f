"""The team server's commands: `serve`, `worker`, `token`, `secret` and `dispatch`."""

import logging
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hotlap.cli.lazy import needs_extra
from hotlap.cli.options import config_option, server_option
from hotlap.cli.output.text import json_option, print_output, table
from hotlap.client.api import ApiClient
from hotlap.common.formatting import local_time
from hotlap.common.text import decode
from hotlap.server.settings import load_server_settings
from hotlap.source.working_tree import WorkingTree
from hotlap.store.access import ROLES, Role, create_token, has_admin, list_tokens, revoke_token
from hotlap.worker.state import open_state

_environment_option = click.option(
    "-e", "--environment", default="", help="Only for the jobs that name this environment."
)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8080, show_default=True, type=click.IntRange(0, 65535))
@config_option
def serve(host: str, port: int) -> None:
    """Run the team server: triggers, the queue, the dashboard and the API."""
    with needs_extra("server"):
        from hotlap.server.serve import OpenBackend, open_embedded, run_server

    _log_to_terminal()
    settings = load_server_settings()
    open_backend: OpenBackend = open_embedded
    if settings.temporal:
        with needs_extra("fleet"):
            from hotlap.fleet.backend import open_fleet

        open_backend = open_fleet
    run_server(settings, host, port, open_backend, click.echo)


def _log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)


@click.command()
@click.option(
    "--server",
    envvar="HOTLAP_SERVER",
    default="",
    metavar="URL",
    help="The server's address; also HOTLAP_SERVER.",
)
@click.option(
    "--name",
    envvar="HOTLAP_WORKER_NAME",
    help="Its name in the fleet. The default is the machine's.",
)
@click.option(
    "--label", "labels", multiple=True, help="A label for each of its runners; can be repeated."
)
@click.option(
    "--idle-time",
    envvar="HOTLAP_WORKER_IDLE_TIME",
    type=click.IntRange(1),
    metavar="SECONDS",
    help="Leave after so long without a job, and give jobs back at the first signal.",
)
@click.option(
    "--time-limit",
    envvar="HOTLAP_WORKER_TIME_LIMIT",
    type=click.IntRange(1),
    metavar="MINUTES",
    help="Take no job that could still be running so long from now.",
)
@config_option
def worker(
    server: str,
    name: str | None,
    labels: tuple[str, ...],
    idle_time: int | None,
    time_limit: int | None,
) -> None:
    """Run a server's jobs on this machine.

    HOTLAP_TOKEN holds a token with the role worker. SIGTERM or Ctrl-C lets the running jobs
    finish; a second one kills them, and they run again elsewhere.
    """
    with needs_extra("fleet"):
        from hotlap.fleet.worker.assignment import Lifetime
        from hotlap.fleet.worker.main import work

    _log_to_terminal()
    labels = labels or (os.environ.get("HOTLAP_WORKER_LABELS", ""),)
    lifetime = Lifetime(idle_time, time_limit and time.time() + 60 * time_limit)
    work(load_server_settings(), server, name or socket.gethostname(), labels, click.echo, lifetime)


@click.group()
def token() -> None:
    """Make, list and revoke the tokens of the server that uses this state folder."""


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES), default="read", show_default=True)
@click.option(
    "-R",
    "--repository",
    "repositories",
    multiple=True,
    metavar="OWNER/REPO",
    help="The only one that it may read; can be repeated.",
)
@json_option
def create(name: str, role: Role, repositories: tuple[str, ...], as_json: bool) -> None:
    """Make a token, and print it. It cannot be shown again."""
    with open_state() as database:
        made = create_token(database, name, role, repositories)
    print_output(as_json, {"name": name, "role": role, "token": made}, made)


@token.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the tokens that are valid."""
    with open_state() as database:
        tokens = list_tokens(database)
    rows = [
        (one.name, " ".join([one.role, *one.repositories]), _date(one.created), _date(one.used))
        for one in tokens
    ]
    empty = "There are no tokens. Make one with `hotlap token create NAME`."
    listed = table(("Name", "Role", "Made", "Last used"), rows)
    print_output(as_json, tokens, listed if tokens else empty)


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End a token and its browser sessions, at once."""
    with open_state() as database:
        had_admin = has_admin(database)
        revoke_token(database, name)
        click.echo(f'Revoked "{name}".')
        if had_admin and not has_admin(database):
            fix = "make one with `hotlap token create NAME --role admin`"
            click.echo(f"Warning: no admin token is left; {fix}.", err=True)


def _date(moment: float | None) -> str:
    return local_time(moment) if moment else "never"


if TYPE_CHECKING:
    from hotlap.server.vault import Vault


@click.group()
def secret() -> None:
    """The server's secrets, on its own machine. A running server sees a change at once."""


@secret.command("set")
@click.argument("repository")
@click.argument("name")
@_environment_option
@config_option
def _set(repository: str, name: str, environment: str) -> None:
    """Store a secret. Its value is asked for, or read from standard input."""
    load_server_settings().repository(repository)  # Without its settings, the key may be another.
    with _vault(repository) as vault:
        if sys.stdin.isatty():
            value = click.prompt(f"Value of {name}", hide_input=True, err=True)
        else:
            value = decode(sys.stdin.buffer.read(), "standard input").removesuffix("\n")
        vault.put(repository, name, value, environment)


@secret.command("list")
@click.argument("repository")
@config_option
@json_option
def _list(repository: str, as_json: bool) -> None:
    """List the names of a repository's secrets."""
    with _vault(repository) as vault:
        names = vault.names(repository)
    rows = [(one.name, one.environment, local_time(one.changed)) for one in names]
    listed = table(("Name", "Environment", "Changed"), rows)
    print_output(as_json, names, listed if names else f"{repository} has no secrets.")


@secret.command("delete")
@click.argument("repository")
@click.argument("name")
@_environment_option
@config_option
def _delete(repository: str, name: str, environment: str) -> None:
    """Delete a secret."""
    with _vault(repository) as vault:
        vault.delete(repository, name, environment)


@contextmanager
def _vault(repository: str) -> Iterator["Vault"]:
    with needs_extra("server"):
        from hotlap.server.vault import Vault

    settings = load_server_settings()
    with open_state() as database:
        vault = Vault(database, settings.key_path)
        if not vault.names(repository):  # Those of one that has left the settings can be deleted.
            settings.repository(repository)
        yield vault


@click.command()
@click.argument("workflow")
@click.option("-R", "--repository", metavar="OWNER/REPO", help="By default, the one you are in.")
@click.option("--ref", default="", help="A branch or tag; by default, the default branch.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=VALUE", help="An input.")
@server_option
@json_option
def dispatch(
    workflow: str,
    repository: str | None,
    ref: str,
    inputs: tuple[str, ...],
    server: str | None,
    as_json: bool,
) -> None:
    """Start a workflow_dispatch run on the server. WORKFLOW is its file's name."""
    if bare := [one for one in inputs if "=" not in one]:
        raise click.BadParameter(f'"{bare[0]}" is not NAME=VALUE', param_hint="--input")
    client = ApiClient(server)
    repository = repository or WorkingTree.find(Path()).name
    wanted = {"repository": repository, "workflow": workflow, "ref": ref}
    values = dict(one.split("=", 1) for one in inputs)
    run = client.call("POST", "dispatches", wanted | {"inputs": values})["id"]
    url = f"{client.url}/runs/{run}"
    print_output(as_json, {"id": run, "url": url}, f"Started run {run}: {url}")
