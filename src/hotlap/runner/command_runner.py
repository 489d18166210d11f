"""Runs one command on a target: streams its output, and stops it as GitHub does when cancelled."""

import asyncio
import contextlib
import fcntl
import os
import signal
from collections.abc import Callable

from hotlap.common.errors import HotlapError
from hotlap.sandbox.target import Command, ExecutionTarget, RunningCommand

INTERRUPT_GRACE = 7.5
TERMINATE_GRACE = 2.5
# As on GitHub, how long a step waits for the output of what its command left running.
# What comes later is still logged.
_LINGER = 5
_USUAL_PIPE, _WIDE_PIPE = 1 << 16, 1 << 20

Sink = Callable[[bytes], None]  # gets b"" at the end


class _OutputStream:
    """The reading end of a command's output."""

    def __init__(self, file: int, sink: Sink, failed: Callable[[Exception], None]) -> None:
        self.ended = asyncio.Event()
        self._file = file
        self._sink = sink
        self._failed = failed
        self._block = _USUAL_PIPE  # A wide buffer costs three system calls, however little comes.
        self._loop = asyncio.get_running_loop()
        os.set_blocking(file, False)
        self._loop.add_reader(file, self._read)

    def close(self) -> None:
        for _ in range(8):  # What is in the pipe, but not all that a writer might still add.
            self._read()
        self._deliver(b"")

    async def ends_within(self, seconds: float) -> None:
        self._read()
        if self.ended.is_set():
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.ended.wait()

    def _read(self) -> None:
        if not self.ended.is_set():
            with contextlib.suppress(BlockingIOError):
                self._deliver(data := os.read(self._file, self._block))
                if len(data) == _USUAL_PIPE:
                    self._widen()

    def _widen(self) -> None:
        """A command that fills its pipe gets a larger one, and so fewer, larger blocks."""
        self._block = _WIDE_PIPE
        if hasattr(fcntl, "F_SETPIPE_SZ"):
            with contextlib.suppress(OSError):
                fcntl.fcntl(self._file, fcntl.F_SETPIPE_SZ, _WIDE_PIPE)

    def _deliver(self, data: bytes) -> None:
        if self.ended.is_set():
            return
        if not data:
            self._loop.remove_reader(self._file)
            os.close(self._file)
            self.ended.set()
        try:
            self._sink(data)
        except Exception as error:  # The event loop would only print it.
            self._failed(error)


class CommandRunner:
    """Runs a job's commands, and reads the output of what they leave running until it is closed."""

    def __init__(self, failed: Callable[[Exception], None]) -> None:
        self._failed = failed
        self._open: list[_OutputStream] = []

    async def execute(
        self, target: ExecutionTarget, command: Command, sink: Sink, grace: float = INTERRUPT_GRACE
    ) -> int:
        """If this is cancelled, the command has `grace` seconds to obey SIGINT."""
        reading, writing = os.pipe()
        try:
            process = target.start(command, writing)
        finally:
            os.close(writing)
            stream = _OutputStream(reading, sink, self._failed)
            self._open = [*(one for one in self._open if not one.ended.is_set()), stream]
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            await _stop(process, stream, grace)
            raise
        await stream.ends_within(_LINGER)
        return status

    async def output_of(self, target: ExecutionTarget, command: Command) -> str:
        """The output of a tool that Hotlap relies on. Raises HotlapError if the tool fails."""
        blocks: list[bytes] = []
        status = await self.execute(target, command, blocks.append)
        output = b"".join(blocks).decode(errors="replace").strip()
        if status:
            program = os.path.basename(command.argv[0])
            raise HotlapError(f"{program} failed with exit code {status}: {output[-4000:]}")
        return output

    def close(self) -> None:
        while self._open:
            self._open.pop().close()


async def _stop(process: RunningCommand, stream: _OutputStream, grace: float) -> None:
    """Unlike GitHub, signals every process of the command, so that all can clean up."""
    try:
        await process.signal(signal.SIGINT)
        with contextlib.suppress(TimeoutError, HotlapError):
            await asyncio.wait_for(process.wait(), grace)
        await process.signal(signal.SIGTERM)
        with contextlib.suppress(TimeoutError, HotlapError):
            async with asyncio.timeout(TERMINATE_GRACE):
                await process.wait()
                await stream.ended.wait()
    finally:
        await process.signal(signal.SIGKILL)
    await stream.ends_within(0.2)
