"""`hotlap lease`."""

from typing import Any

import click

from hotlap.cli.options import count_option, size_option
from hotlap.cli.output.text import tell
from hotlap.config import Runner, parse_kind
from hotlap.local.lease import run_leased


@click.command(context_settings={"allow_interspersed_args": False})
@count_option("--devices", 0, default=1, help="How many; 1.")
@click.option("--kind", type=parse_kind, metavar="KIND", help="Such as cuda, rocm or tpu.")
@click.option("--model", metavar="MODEL", help="Such as A100.")
@size_option("--device-memory", help="The least that each device must have.")
@count_option("--cpus", 1, help="Cores to set aside.")
@size_option("--memory", help="Host memory to set aside.")
@click.option("--exclusive", is_flag=True, help="Wait for sole use of the machine.")
@click.option("--priority", type=int, metavar="N", help="The higher goes first; 0.")
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND")
def command(argv: tuple[str, ...], **options: Any) -> int:
    """Wait for devices, and run a command that sees only those."""
    wanted = Runner(**{name: value for name, value in options.items() if value is not None})
    return run_leased(wanted, argv, tell)
