"""`hotlap bench`."""

import signal

import click

from hotlap.cli.lazy import HelpSection, LazyGroup, needs_extra


class _Commands(LazyGroup):
    def invoke(self, ctx: click.Context) -> object:
        with needs_extra("bench"):
            return super().invoke(ctx)


_NAMES = ("run", "import", "compare", "ab", "changes", "bisect")


@click.group(cls=_Commands, sections=[HelpSection("Commands", "testing.bench.{}", _NAMES)])
def command() -> None:
    """Run benchmark matrices, and judge their results."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to remove checkouts and scratch
