"""`hotlap token`."""

import click

from hotlap.cli.output.text import json_option, print_output, table
from hotlap.common.formatting import local_time
from hotlap.store.access import ROLES, Role, create_token, list_tokens, revoke_token
from hotlap.worker.state import open_state


@click.group()
def command() -> None:
    """Make, list and revoke the tokens of the server that uses this state folder."""


@command.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES), default="read", show_default=True)
@json_option
def create(name: str, role: Role, as_json: bool) -> None:
    """Make a token, and print it. It cannot be shown again."""
    with open_state() as database:
        secret = create_token(database, name, role)
    print_output(as_json, {"name": name, "role": role, "token": secret}, secret)


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the tokens that are valid."""
    with open_state() as database:
        tokens = list_tokens(database)
    rows = [(one.name, one.role, _date(one.created), _date(one.used)) for one in tokens]
    empty = "There are no tokens. Make one with `hotlap token create NAME`."
    listed = table(("Name", "Role", "Made", "Last used"), rows)
    print_output(as_json, tokens, listed if tokens else empty)


@command.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End a token and its browser sessions, at once."""
    with open_state() as database:
        revoke_token(database, name)
    click.echo(f'Revoked "{name}".')


def _date(moment: float | None) -> str:
    return local_time(moment) if moment else "never"
