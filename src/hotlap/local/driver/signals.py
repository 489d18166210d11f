"""Runs several drivers at once, and passes on to them signals and `hotlap cancel`."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable

from hotlap.local.driver.commands import LocalDriver
from hotlap.local.driver.group_watcher import GroupWatcher
from hotlap.store.database import Database
from hotlap.store.processes import ProcessLock, cancellation_requests

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class RunSupervisor:
    def __init__(
        self,
        database: Database,
        process: ProcessLock,
        groups: GroupWatcher,
        why_cancelled: Callable[[], str],
    ) -> None:
        self.drivers: dict[int, LocalDriver] = {}
        self.interrupted = False
        self._database = database
        self._process = process
        self._groups = groups
        self._why_cancelled = why_cancelled

    async def supervise(self) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as stack:
            loop.add_reader(self._process.wakeup_fd, self._on_wakeup)
            stack.callback(loop.remove_reader, self._process.wakeup_fd)
            for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                before = signal.getsignal(number)
                if number != signal.SIGHUP or before != signal.SIG_IGN:  # as under nohup
                    loop.add_signal_handler(number, self._interrupt)
                    stack.callback(signal.signal, number, before)
                    stack.callback(loop.remove_signal_handler, number)
            async with asyncio.TaskGroup() as runs:
                for driver in self.drivers.values():
                    runs.create_task(driver.drive())

    def _interrupt(self) -> None:
        for driver in self.drivers.values():
            (driver.kill if self.interrupted else driver.cancel)("it was interrupted")
        self.interrupted = True

    def _on_wakeup(self) -> None:
        self._process.clear_wakeups()
        for run, count in cancellation_requests(self._database, self._process.token).items():
            driver = self.drivers[run]
            (driver.kill if count > 1 else driver.cancel)(self._why_cancelled())
        self._groups.look()
