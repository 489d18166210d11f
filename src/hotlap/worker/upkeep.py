"""What every process needs that runs jobs for days: a tidy state folder, and a way to stop."""

import asyncio
import logging
import signal
from collections.abc import Callable

from hotlap.common.errors import HotlapError

_log = logging.getLogger(__name__)
_TIDY_SECONDS = 600


def on_stop_signal(action: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, action)


async def keep_tidy(tidy_up: Callable[[], object], is_idle: Callable[[], bool]) -> None:
    """On the event loop, so that no job starts while its download caches are being dropped."""
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        while not is_idle():
            await asyncio.sleep(1)
        try:
            tidy_up()
        except (OSError, HotlapError) as error:
            _log.warning("cannot tidy the state folder: %s", error)
