"""What a process that runs jobs for days needs: a tidy disk and memory, and a way to stop."""

import asyncio
import ctypes
import gc
import logging
import signal
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.config import Settings
from hotlap.store.database import Database, DatabaseError
from hotlap.store.files.folders import drop_oldest_layer
from hotlap.store.retention import collect
from hotlap.store.space import why_short
from hotlap.worker.state import remove_dropped

_log = logging.getLogger(__name__)
_FIRST_SECONDS = 1
_LONGEST_SECONDS = 60
_M_MMAP_THRESHOLD = -3  # Memory of this size and more goes back to the system when it is freed.
_MEASURE_SECONDS = 10 * 60


def on_stop_signal(action: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, action)


async def keep_tidy(settings: Settings, mirrors: Collection[Path] = ()) -> None:
    """Often at first and while there is much to drop, and otherwise once a minute."""
    pause = _FIRST_SECONDS
    _keep_memory_level()
    while True:
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_SECONDS)
        try:
            if await in_daemon_thread(_tidy, settings, mirrors) > settings.max_state_size / 10:
                pause = _FIRST_SECONDS
        except (OSError, HotlapError, DatabaseError) as error:
            _log.warning("cannot tidy the state folder: %s", error)


def _keep_memory_level() -> None:
    gc.set_threshold(700)  # Python's own. A short command's higher one lets finished jobs pile up.
    # Left alone, glibc raises this limit, and each large buffer then leaves a hole in its heap.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 512 << 10)


def _tidy(settings: Settings, mirrors: Collection[Path]) -> int:
    home = settings.home
    with closing(Database(home)) as database:
        done = collect(database, settings.max_state_size, (0,), mirrors, _MEASURE_SECONDS)
        remove_dropped(home)
        # Layers are to save time, and must not keep jobs from starting.
        while why_short(home, settings.min_free_space) and drop_oldest_layer(database):
            remove_dropped(home)
    return done.freed_bytes
