"""Imports only the command that is asked for, and names an optional package that it lacks."""

import gc
import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import click

from hotlap.common.errors import HotlapError, suggest


class HelpSection(NamedTuple):
    """A module in `commands` has them by name, or a package has a module with each `command`."""

    title: str
    module: str  # `{}` stands for the command's name
    names: Sequence[str]


class LazyGroup(click.Group):
    def __init__(self, *arguments: Any, sections: Sequence[HelpSection], **more: Any) -> None:
        super().__init__(*arguments, **more)
        self._sections = sections
        self._modules = {name: one.module.format(name) for one in sections for name in one.names}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if not (path := self._modules.get(cmd_name)):
            ctx.fail(f'"{cmd_name}" is not a command{suggest(cmd_name, self._modules)}')
        with _long_lived():
            module = importlib.import_module(f"hotlap.cli.commands.{path}")
        command: click.Command = getattr(module, "command", None) or getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Under headings, and with whole sentences, which click would cut short."""
        width = max(map(len, self.list_commands(ctx)))
        for title, _, names in self._sections:
            rows = [
                (n.ljust(width), self.get_command(ctx, n).get_short_help_str(200)) for n in names
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


@contextmanager
def _long_lived() -> Iterator[None]:
    """What the block makes is never searched for garbage. For imports, that saves a seventh."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        fix = f'in a clone of Hotlap, run `pip install ".[{extra}]"`'
        raise HotlapError(f"this needs {error.name}, which is not installed; {fix}") from None
