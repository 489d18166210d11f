"""Records a run's events without making the next step wait for the database."""

import asyncio
import contextlib

from hotlap import events
from hotlap.store.database import Database
from hotlap.store.recorder import Recorder

_DELAY_SECONDS = 0.001  # by when the step's process has been started


class DeferredRecorder:
    """The end of one step and the start of the next go in together, once that one is running.

    Any other event first brings in those that wait, so a log never has output without its step.
    """

    def __init__(self, database: Database) -> None:
        self._recorder = Recorder(database)
        self._waiting: list[events.RunEvent] = []

    def __call__(self, event: events.RunEvent) -> None:
        if isinstance(event, events.StepStarted | events.StepFinished):
            if not self._waiting:
                asyncio.get_running_loop().call_later(_DELAY_SECONDS, self._try_to_catch_up)
            self._waiting.append(event)
        else:
            self._catch_up()
            self._recorder(event)

    def _catch_up(self) -> None:
        if self._waiting:
            self._recorder.together(self._waiting)
            self._waiting = []

    def _try_to_catch_up(self) -> None:
        with contextlib.suppress(OSError):  # The next event meets the full disk, and fails its job.
            self._catch_up()
