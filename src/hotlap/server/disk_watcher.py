"""Watches the free space on the server's disk, and pauses the server while it is short."""

import asyncio
import logging

from hotlap.common.tasks import in_daemon_thread
from hotlap.config import Settings
from hotlap.server.scheduling.scheduler import Scheduler
from hotlap.store.connections import ServerDatabase
from hotlap.store.space import why_short

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 1


class DiskWatcher:
    def __init__(self, database: ServerDatabase, settings: Settings, scheduler: Scheduler) -> None:
        self.shortage = ""  # why no job starts
        self._database = database
        self._min_free = settings.min_free_space
        self._scheduler = scheduler

    async def serve(self) -> None:
        while True:
            await self.look()
            await asyncio.sleep(_LOOK_SECONDS)

    async def look(self) -> str:
        shortage = await in_daemon_thread(self._measure)
        if shortage != self.shortage:
            _log.warning("%s", f"{shortage}; no job starts" if shortage else "there is room again")
            self.shortage = shortage
            self._scheduler.pause(shortage)
        return shortage

    async def until_there_is_room(self) -> None:
        while self.shortage:
            await asyncio.sleep(_LOOK_SECONDS)

    def _measure(self) -> str:
        home, reserve = self._database.home, self._database.reserve
        if not why_short(home, self._min_free):
            reserve.take()
        else:
            reserve.release_if_full()
        return why_short(home, self._min_free)
