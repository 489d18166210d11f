"""`hotlap worker`."""

import socket

import click

from hotlap.cli.commands.server.serve import config_option, log_to_terminal
from hotlap.cli.lazy import needs_extra


@click.command()
@click.option(
    "--server",
    envvar="HOTLAP_SERVER",
    default="",
    metavar="URL",
    help="The server's address; also HOTLAP_SERVER.",
)
@click.option("--name", help="Its name in the fleet. The default is the machine's.")
@click.option(
    "--label", "labels", multiple=True, help="A label for each of its runners; can be repeated."
)
@config_option
def command(server: str, name: str | None, labels: tuple[str, ...]) -> None:
    """Run a server's jobs on this machine.

    HOTLAP_TOKEN holds a token with the role worker. SIGTERM or Ctrl-C lets the running jobs
    finish; a second one kills them, and they run again elsewhere.
    """
    with needs_extra("fleet"):
        from hotlap.fleet.worker.main import work
        from hotlap.server.settings import load_server_settings

    log_to_terminal()
    work(load_server_settings(), server, name or socket.gethostname(), labels, click.echo)
