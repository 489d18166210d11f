"""One job's log: its secrets, its problem matchers, its notes and the logs of its steps."""

import itertools
from collections import Counter

from msgspec import structs

from hotlap import events
from hotlap.common.masking import Masker, encode
from hotlap.events import Annotation, Conclusion, Emit, Level
from hotlap.runner.logs.matchers import Matcher
from hotlap.runner.logs.size_limit import LogAllowance, StepEnd

_MAX_ANNOTATIONS = 10  # of each level, as on GitHub; the log shows them all
_MAX_MESSAGE = 4096


class StepLog:
    """Everything that a step shows passes through here, and is masked here."""

    def __init__(self, job: "JobLogger", number: int, name: str) -> None:
        self.name = job.masker.text(name)
        self.started = False
        self.failed_script = ""  # in a composite action, the first that failed it
        self._job = job
        self._emit = job.emit
        self._masker = job.masker
        self._key = (*job.key, number)
        self._end: StepEnd | None = None
        self._annotations: Counter[Level] = Counter()

    def start(self) -> None:
        if not self.started:
            self.started = True
            self._emit(events.StepStarted(*self._key, self.name))

    def write(self, block: bytes) -> None:
        if not block:
            return
        self.start()
        block, allowance = self._masker.mask(block), self._job.allowance
        allowance.for_start -= len(block)
        if allowance.for_start >= 0:
            self._emit(events.Output(*self._key, block))
            return
        if self._end is None:
            fitting = block.rfind(b"\n", 0, int(max(0, allowance.for_start + len(block)))) + 1
            if fitting:
                self._emit(events.Output(*self._key, block[:fitting]))
            block, self._end = block[fitting:], allowance.new_end()
            self._job.note("its log passed max-log-size, so only the end of later output is kept")
        self._end.add(block)

    def line(self, text: str) -> None:
        self.write(encode(text) + b"\n")

    def error(self, message: str) -> None:
        self.annotate(Annotation("error", message))

    def warning(self, message: str) -> None:
        self.annotate(Annotation("warning", message))

    def annotate(self, annotation: Annotation, shown: str | None = None) -> None:
        self.line(f"##[{annotation.level}]{shown or annotation}")
        self._annotations[annotation.level] += 1
        if self._annotations[annotation.level] <= _MAX_ANNOTATIONS:
            masked = {
                field: self._masker.text(getattr(annotation, field))[:_MAX_MESSAGE]
                for field in ("message", "title", "file")
            }
            self._emit(events.Annotated(*self._key, structs.replace(annotation, **masked)))

    def summarise(self, markdown: str) -> None:
        self._emit(events.Summarised(*self._key, self._masker.text(markdown)))

    def finish(self, outcome: Conclusion, conclusion: Conclusion) -> None:
        if self._end:
            self._emit(events.Output(*self._key, self._end.text()))
        script = self._masker.text(self.failed_script).strip("\n")
        if len(script) > _MAX_MESSAGE:
            script = f"{script[:_MAX_MESSAGE]}…"
        self._emit(events.StepFinished(*self._key, self.name, outcome, conclusion, script))


class JobLogger:
    def __init__(self, emit: Emit, masker: Masker, run: int, job: int) -> None:
        self.emit = emit
        self.masker = masker
        self.job = job
        self.key = (run, job)
        self.matchers: dict[str, Matcher] = {}
        self.has_added_masks = False
        self.allowance = LogAllowance()
        self._step_numbers = itertools.count(1)
        self.notes: list[str] = []

    def new_step(self, name: str) -> StepLog:
        return StepLog(self, next(self._step_numbers), name)

    def note(self, text: str) -> None:
        """Names something that was skipped, replaced or not honoured in the run's summary."""
        if text not in self.notes:
            self.notes.append(text)
            self.emit(events.Noted(*self.key, self.masker.text(text)))

    def add_matcher(self, matcher: Matcher) -> None:
        self.matchers.pop(matcher.owner.lower(), None)  # The newest is tried first.
        self.matchers[matcher.owner.lower()] = matcher
