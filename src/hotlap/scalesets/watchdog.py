"""A process that cleans up after `hotlap runner` if that is killed, on GitHub and here."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Iterator

from hotlap.common.errors import HotlapError
from hotlap.github.scale_sets.client import ScaleSetClient
from hotlap.scalesets.backoff import Backoff
from hotlap.scalesets.registry import Registry
from hotlap.store.registrations import Registrations
from hotlap.worker.state import open_state

# GitHub keeps a dead runner until it has given up on its job, which takes about ten minutes.
_PATIENCE_SECONDS = 30 * 60


class LeftOnGitHub(HotlapError):
    """The watchdog outlives this error, and goes on trying."""


@contextlib.contextmanager
def watched(client: ScaleSetClient, owner: str) -> Iterator[None]:
    """It is forked, to have the credentials, so no thread or database may be open yet."""
    reading, writing = os.pipe()
    if not (watchdog := os.fork()):
        try:
            os.close(writing)
            _detach()
            os.read(reading, 1)
            _clean_up(client, owner)
        finally:
            os._exit(0)
    os.close(reading)
    is_needed = False
    try:
        yield
    except LeftOnGitHub:
        is_needed = True
        raise
    finally:
        if not is_needed:
            os.kill(watchdog, signal.SIGKILL)
            os.waitpid(watchdog, 0)
        os.close(writing)


def _detach() -> None:
    """From the signals and the output of the terminal."""
    os.setsid()
    for file in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), file)


def _clean_up(client: ScaleSetClient, owner: str) -> None:
    """It ends with an error as soon as a new `hotlap runner` has taken over."""
    deadline, backoff = time.monotonic() + _PATIENCE_SECONDS, Backoff()
    while time.monotonic() < deadline:
        time.sleep(backoff.next_pause())  # The first time, for the killed process's locks to go.
        with (
            open_state() as database,
            (made := Registrations(database, owner)).claimed(briefly=True),
        ):
            if not asyncio.run(Registry(client, made).remove_all()):
                return
