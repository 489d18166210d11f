"""Waits in asyncio: for blocking calls, and for work that an event may cut short."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Interrupted(Exception):
    pass


async def unless(event: asyncio.Event, work: Coroutine[Any, Any, T]) -> T:
    """Once the event is set, the work is cancelled, or is never begun."""
    if event.is_set():
        work.close()
        raise Interrupted
    working, waiting = asyncio.create_task(work), asyncio.create_task(event.wait())
    try:
        await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()
        is_unfinished = working.cancel()
    if is_unfinished:
        raise Interrupted
    return working.result()


async def in_daemon_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Like asyncio.to_thread, but once cancelled, the call does not hold up Hotlap's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(future)


class Wakeup:
    """Wakes one waiting task, from any thread. A call that finds none waiting is remembered."""

    def __init__(self) -> None:
        self._is_set = False
        self._event = asyncio.Event()
        self._set_event: Callable[[], None] = lambda: None

    def set(self) -> None:
        self._is_set = True
        self._set_event()

    async def wait(self, seconds: float | None = None) -> None:
        self._set_event = on_this_loop(self._event.set)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self._is_set:
                    await self._event.wait()
                    self._event.clear()
        self._is_set = False


def on_this_loop(function: Callable[..., object]) -> Callable[..., None]:
    """The function for any thread to call. It runs on the present event loop, while that lasts."""
    loop = asyncio.get_running_loop()

    def schedule(*arguments: Any) -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(function, *arguments)

    return schedule


async def any_of(*events: asyncio.Event, seconds: float | None = None) -> None:
    """Until one of them is set, or the time is up."""
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
