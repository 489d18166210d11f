"""A group of commands that imports only the one that is asked for."""

import gc
import importlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from hotlap.common.errors import suggest


class LazyGroup(click.Group):
    def __init__(
        self, *arguments: Any, sections: Mapping[str, Sequence[str]], prefix: str = "", **more: Any
    ) -> None:
        """Each is `command` in the module of this package that has its name, after `prefix`."""
        super().__init__(*arguments, **more)
        self._sections = sections
        self._prefix = prefix

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in self._sections.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in (names := self.list_commands(ctx)):
            ctx.fail(f'"{cmd_name}" is not a command{suggest(cmd_name, names)}')
        with _long_lived():
            module = importlib.import_module(f"hotlap.cli.{self._prefix}{cmd_name}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Under headings, and with whole sentences, which click would cut short."""
        width = max(map(len, self.list_commands(ctx)))
        for title, names in self._sections.items():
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
