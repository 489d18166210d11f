"""`hotlap secret`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from hotlap.cli.commands.server.serve import config_option
from hotlap.cli.lazy import needs_extra
from hotlap.cli.output.text import json_option, print_output, table
from hotlap.common.formatting import local_time
from hotlap.common.text import decode
from hotlap.server.settings import load_server_settings
from hotlap.worker.state import open_state

if TYPE_CHECKING:
    from hotlap.server.vault import Vault

_environment_option = click.option(
    "-e", "--environment", default="", help="Only for the jobs that name this environment."
)


@click.group()
def command() -> None:
    """The server's secrets, on its own machine. A running server sees a change at once."""


@command.command("set")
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


@command.command("list")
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


@command.command("delete")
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
