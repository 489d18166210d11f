"""Where a shell's user is: at this process's own terminal, or at the far end of a connection."""

import asyncio
import contextlib
import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from hotlap.common.tasks import in_daemon_thread

BLOCK = 1 << 16


class Console(Protocol):
    terminal_type: str

    async def piped_script(self) -> str | None:
        """What to run in place of an interactive shell, if the user has no terminal."""

    def show(self, data: bytes) -> None:
        """The output of a script."""

    def attached(self, near: int, far: int) -> AbstractContextManager[None]:
        """Relays keys, output and sizes for a pseudo-terminal, whose far end the shell has."""


class OwnConsole:
    terminal_type = os.environ.get("TERM", "dumb")

    async def piped_script(self) -> str | None:
        return None if sys.stdin.isatty() else os.fsdecode(await in_daemon_thread(_read_input))

    def show(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def attached(self, near: int, far: int) -> AbstractContextManager[None]:
        return _relayed(near, far)


class KeyWriter:
    """Types into a pseudo-terminal as fast as its program reads."""

    def __init__(self, near: int) -> None:
        self._near = near
        self._typed = bytearray()
        self._loop = asyncio.get_running_loop()
        os.set_blocking(near, False)

    def type(self, keys: bytes) -> None:
        self._typed.extend(keys)
        self._loop.add_writer(self._near, self._pass_on)

    def close(self) -> None:
        self._loop.remove_writer(self._near)

    def _pass_on(self) -> None:
        with contextlib.suppress(BlockingIOError):
            del self._typed[: os.write(self._near, self._typed)]
        if not self._typed:
            self.close()


def _read_input() -> bytes:
    return b"".join(iter(lambda: os.read(sys.stdin.fileno(), BLOCK), b""))


@contextlib.contextmanager
def _relayed(near: int, far: int) -> Iterator[None]:
    loop, user = asyncio.get_running_loop(), sys.stdin.fileno()
    modes, writer = termios.tcgetattr(user), KeyWriter(near)

    def resize() -> None:
        termios.tcsetwinsize(near, termios.tcgetwinsize(user))

    def read_keys() -> None:
        keys = b""
        with contextlib.suppress(OSError):
            keys = os.read(user, BLOCK)
        if not keys:  # The terminal has gone, and its SIGHUP ends the job.
            loop.remove_reader(user)
        writer.type(keys)

    termios.tcsetattr(far, termios.TCSANOW, modes)
    resize()
    tty.setraw(user, termios.TCSADRAIN)
    loop.add_signal_handler(signal.SIGWINCH, resize)
    loop.add_reader(user, read_keys)
    loop.add_reader(near, _relay_output, near, user)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)
        loop.remove_reader(user)
        loop.remove_reader(near)
        writer.close()
        for _ in range(32):  # What it wrote last, but not all that something it left might add.
            _relay_output(near, user)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(user, termios.TCSADRAIN, modes)


def _relay_output(near: int, user: int) -> None:
    """On the terminal itself, since standard output may be a file, or hold --json's document."""
    with contextlib.suppress(OSError):
        data = os.read(near, BLOCK)
        while data:
            data = data[os.write(user, data) :]
