"""Joins the user's terminal to a command through a pseudo-terminal.

The job never holds the real one, through which it could type into the user's own shell.
"""

import asyncio
import contextlib
import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator

from hotlap.sandbox.target import Command, ExecutionTarget

_BLOCK = 1 << 16


async def on_terminal(place: ExecutionTarget, command: Command) -> int:
    near, far = os.openpty()
    with contextlib.ExitStack() as undo:
        for end in (near, far):
            undo.callback(os.close, end)
        undo.enter_context(_relayed(near, far))
        process = place.start(command, far)
        try:
            return await process.wait()
        except asyncio.CancelledError:
            await process.signal(signal.SIGKILL)
            raise


@contextlib.contextmanager
def _relayed(near: int, far: int) -> Iterator[None]:
    loop, user = asyncio.get_running_loop(), sys.stdin.fileno()
    modes, typed = termios.tcgetattr(user), bytearray()

    def resize() -> None:
        termios.tcsetwinsize(near, termios.tcgetwinsize(user))

    def read_keys() -> None:
        keys = b""
        with contextlib.suppress(OSError):
            keys = os.read(user, _BLOCK)
        if not keys:  # The terminal has gone, and its SIGHUP ends the job.
            loop.remove_reader(user)
        typed.extend(keys)
        loop.add_writer(near, pass_keys)

    def pass_keys() -> None:
        with contextlib.suppress(BlockingIOError):
            del typed[: os.write(near, typed)]
        if not typed:
            loop.remove_writer(near)

    termios.tcsetattr(far, termios.TCSANOW, modes)
    resize()
    os.set_blocking(near, False)
    tty.setraw(user, termios.TCSADRAIN)
    loop.add_signal_handler(signal.SIGWINCH, resize)
    loop.add_reader(user, read_keys)
    loop.add_reader(near, _show, near, user)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)
        loop.remove_reader(user)
        loop.remove_reader(near)
        loop.remove_writer(near)
        for _ in range(32):  # What it wrote last, but not all that something it left might add.
            _show(near, user)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(user, termios.TCSADRAIN, modes)


def _show(near: int, user: int) -> None:
    """On the terminal itself, since standard output may be a file, or hold --json's document."""
    with contextlib.suppress(OSError):
        data = os.read(near, _BLOCK)
        while data:
            data = data[os.write(user, data) :]
