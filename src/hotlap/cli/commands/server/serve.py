"""`hotlap serve`."""

import logging
import os

import click

from hotlap.cli.lazy import needs_extra

config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False),
    help="This machine's settings, beside your own hotlap.toml; also HOTLAP_CONFIG.",
    expose_value=False,
    callback=lambda _, __, path: path and os.environ.update(HOTLAP_CONFIG=os.path.abspath(path)),
)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8080, show_default=True, type=click.IntRange(0, 65535))
@config_option
def command(host: str, port: int) -> None:
    """Run the team server: triggers, the queue, the dashboard and the API."""
    with needs_extra("server"):
        from hotlap.server.serve import OpenBackend, open_embedded, serve
        from hotlap.server.settings import load_server_settings

    log_to_terminal()
    settings = load_server_settings()
    open_backend: OpenBackend = open_embedded
    if settings.temporal:
        with needs_extra("fleet"):
            from hotlap.fleet.backend import open_fleet

        open_backend = open_fleet
    serve(settings, host, port, open_backend, click.echo)


def log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
