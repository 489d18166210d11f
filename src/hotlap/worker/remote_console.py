"""The console of a shell whose user is elsewhere, and is reached through the server."""

import asyncio
import contextlib
import itertools
import os
import termios
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.common.formatting import duration
from hotlap.common.shell_messages import ShellMessage, ShellRequest
from hotlap.runner.console import BLOCK, KeyWriter

_BACKLOG_BYTES = 1 << 20
_MOST_BYTES = 64 << 20  # of a script's output, which cannot be made to wait


class ShellLink(NamedTuple):
    send: Callable[[int, list[ShellMessage]], Awaitable[None]]  # with the first one's number
    receive: Callable[[int], Awaitable[list[ShellMessage]]]  # those after so many


class RemoteConsole:
    def __init__(self, request: ShellRequest, link: ShellLink) -> None:
        self.terminal_type = request.terminal_type
        self._request = request
        self._link = link
        self._unsent: list[ShellMessage] = []
        self._unsent_bytes = 0
        self._has_news = asyncio.Event()
        self._resume_reading: Callable[[], None] = lambda: None
        self._early = [ShellMessage(size=request.size)]  # what came before the shell was open
        self._take: Callable[[ShellMessage], None] = self._early.append
        self._active = time.monotonic()

    async def piped_script(self) -> None:
        return None

    def show(self, data: bytes) -> None:
        if self._unsent_bytes < _MOST_BYTES:
            self.say(ShellMessage(data))
        elif not self._unsent[-1].notice:
            self.say(ShellMessage(notice="output is left out, since it came too fast"))

    async def serve(self, work: Coroutine[Any, Any, ShellMessage]) -> None:
        """Until the work gives its last message, or the user leaves."""
        with contextlib.suppress(HotlapError):  # The server has lost the shell, or its user.
            sending, listening = map(asyncio.create_task, (self._keep_sending(), self._listen()))
            shell = asyncio.create_task(work)
            try:
                await asyncio.wait([sending, listening, shell], return_when=asyncio.FIRST_COMPLETED)
                if shell.done():
                    self.say(shell.result())
                else:
                    why = listening.result() if listening.done() else ""
                    self.say(ShellMessage(notice=f"the shell is closed, since {why}", status=1))
                    shell.cancel()
                await sending
            finally:
                for task in (sending, listening, *([] if shell.cancelling() else [shell])):
                    task.cancel()
                await asyncio.gather(sending, listening, shell, return_exceptions=True)

    def say(self, message: ShellMessage) -> None:
        self._unsent.append(message)
        self._unsent_bytes += len(message.data)
        self._active = time.monotonic()
        self._has_news.set()

    @contextlib.contextmanager
    def attached(self, near: int, far: int) -> Iterator[None]:
        loop, writer = asyncio.get_running_loop(), KeyWriter(near)

        def read() -> None:
            with contextlib.suppress(OSError):
                self.say(ShellMessage(os.read(near, BLOCK)))
            if self._unsent_bytes > _BACKLOG_BYTES:  # The program waits, as at a slow terminal.
                loop.remove_reader(near)

        def take(message: ShellMessage) -> None:
            if message.size:
                termios.tcsetwinsize(near, message.size)
            writer.type(message.data)

        for message in self._early:
            take(message)
        self._take, self._resume_reading = take, lambda: loop.add_reader(near, read)
        self._resume_reading()
        try:
            yield
        finally:
            self._take, self._resume_reading = self._early.append, lambda: None
            for _ in range(32):  # What it wrote last, but not all that something it left might add.
                read()
            loop.remove_reader(near)
            writer.close()

    async def _listen(self) -> str:
        """Returns when the shell is to be closed, with the reason."""
        for_script, heard = self._request.script is not None, 0
        while for_script or time.monotonic() - self._active < self._request.idle_seconds:
            for message in await self._link.receive(heard):
                if message.status is not None:
                    return "its user has gone"
                heard, self._active = heard + 1, time.monotonic()
                self._take(message)
        return f"it was idle for {duration(self._request.idle_seconds)}"

    async def _keep_sending(self) -> None:
        """Returns once the last message has been sent."""
        number = 1
        while True:
            await self._has_news.wait()
            sizes = itertools.accumulate(len(one.data) for one in self._unsent)
            batch = self._unsent[: max(1, sum(size <= _BACKLOG_BYTES for size in sizes))]
            await self._link.send(number, batch)
            if batch[-1].status is not None:
                return
            number += len(batch)
            del self._unsent[: len(batch)]
            self._unsent_bytes -= sum(len(one.data) for one in batch)
            self._resume_reading()
            if not self._unsent:
                self._has_news.clear()
