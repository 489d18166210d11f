"""One job's log: its secrets, its problem matchers, its notes and the logs of its steps."""

import itertools

from hotlap import events
from hotlap.common.masking import Masker
from hotlap.runner.logs.matchers import Matcher
from hotlap.runner.logs.step_log import StepLog


class JobLogger:
    def __init__(self, emit: events.Emit, masker: Masker, run: int, job: int) -> None:
        self.emit = emit
        self.masker = masker
        self.job = job
        self.key = (run, job)
        self.matchers: dict[str, Matcher] = {}
        self.has_added_masks = False
        self._step_numbers = itertools.count(1)
        self._notes: set[str] = set()

    def new_step(self, name: str) -> StepLog:
        return StepLog(self.emit, self.masker, (*self.key, next(self._step_numbers)), name)

    def note(self, text: str) -> None:
        """Names something that was skipped, replaced or not honoured in the run's summary."""
        if text not in self._notes:
            self._notes.add(text)
            self.emit(events.Noted(*self.key, self.masker.text(text)))

    def add_matcher(self, matcher: Matcher) -> None:
        self.matchers.pop(matcher.owner.lower(), None)  # The newest is tried first.
        self.matchers[matcher.owner.lower()] = matcher
