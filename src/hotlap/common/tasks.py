"""Waits in asyncio: for blocking calls, and for work that an event may cut short."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import Any, Self, TypeVar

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


class CancelScope:
    """Cancels its block, once, when the time is up or one of the futures is done.

    Each future has a function that says, by then, whether it still counts. Unlike `unless`, this
    needs no task of its own, and waits for the block to clean up.
    """

    def __init__(
        self, seconds: float | None, ends: Mapping[asyncio.Future[None], Callable[[], bool]]
    ) -> None:
        self.cancelled = False
        self.timed_out = False
        self._seconds = seconds
        self._ends = ends
        self._timer: asyncio.TimerHandle | None = None
        self._is_open = False

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task
        self._task, self._earlier_requests, self._is_open = task, task.cancelling(), True
        if self._seconds is not None:
            self._timer = task.get_loop().call_later(self._seconds, self._cancel)
        for end in self._ends:
            end.add_done_callback(self._cancel)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._is_open = False
        if self._timer:
            self._timer.cancel()
        for end in self._ends:
            end.remove_done_callback(self._cancel)
        requests = self._task.uncancel() if self.cancelled else self._task.cancelling()
        if requests > self._earlier_requests:  # from further out
            if kind is None:  # The block has caught it.
                raise asyncio.CancelledError
            return False
        return self.cancelled and kind is asyncio.CancelledError

    def _cancel(self, end: asyncio.Future[None] | None = None) -> None:
        if self._is_open and not self.cancelled and (end is None or self._ends[end]()):
            self.cancelled, self.timed_out = True, end is None
            self._task.cancel()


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
