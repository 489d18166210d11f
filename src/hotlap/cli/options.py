"""The flags that commands of several groups share."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from hotlap.config import parse_size

F = TypeVar("F", bound=Callable[..., Any])

server_option = click.option(
    "--server", metavar="URL", help="The team server; also HOTLAP_SERVER. HOTLAP_TOKEN signs in."
)
config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False),
    help="This machine's settings, beside your own hotlap.toml; also HOTLAP_CONFIG.",
    expose_value=False,
    callback=lambda _, __, path: path and os.environ.update(HOTLAP_CONFIG=os.path.abspath(path)),
)


def _read_size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise click.BadParameter(f"give {error}") from None


size_option = functools.partial(click.option, metavar="SIZE", callback=_read_size)


def count_option(name: str, least: int, most: int | None = None, **more: Any) -> Callable[[F], F]:
    more.setdefault("metavar", "N")
    return click.option(name, type=click.IntRange(least, most), **more)


def read_secrets(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    secrets = {}
    for name, sign, value in (text.partition("=") for text in texts):
        if sign or name in os.environ:
            secrets[name] = value if sign else os.environ[name]
        elif sys.stdin.isatty():
            secrets[name] = click.prompt(f"Value of {name}", hide_input=True, err=True)
        else:
            raise click.BadParameter("a secret has no value; write NAME=VALUE, or export NAME")
    return secrets


pause_option = click.option(
    "--pause-on-failure", "pauses", is_flag=True, help="Open a shell where a step has failed."
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Print all output, on a terminal too."
)
