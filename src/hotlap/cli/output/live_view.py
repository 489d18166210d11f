"""A run's progress on a terminal: jobs and steps with their times, redrawn in place."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TextIO

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from hotlap import events
from hotlap.cli.output.text import MARKS, readable
from hotlap.common.ansi import plain
from hotlap.common.formatting import time_between

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


@dataclass
class _Item:
    """A run, a job or a step."""

    name: str
    started: float | None = None
    finished: float | None = None
    conclusion: events.Conclusion | None = None
    detail: str = ""
    parts: dict[int, "_Item"] = field(default_factory=dict)

    @property
    def is_running(self) -> bool:
        return self.started is not None and self.conclusion is None

    def finish(self, conclusion: events.Conclusion) -> None:
        self.conclusion, self.finished, self.detail = conclusion, time.monotonic(), ""

    def line(self, depth: int) -> Text:
        sign, colour = MARKS[self.conclusion]
        now = time.monotonic()
        if self.is_running:
            sign = _SPINNER[int(now * 8) % len(_SPINNER)]
        took = time_between(self.started, self.finished or now)
        name = (plain(self.name), "" if depth == 2 else "bold")
        rest = (f"  {took}  {plain(self.detail).expandtabs()}", "dim")
        return Text.assemble(
            "  " * depth, (sign, colour), " ", name, rest, no_wrap=True, overflow="ellipsis"
        )


class LiveView:
    def __init__(self) -> None:
        self._runs: dict[int, _Item] = {}

    def __call__(self, event: events.RunEvent) -> None:
        match event:
            case events.RunStarted():
                self._runs[event.run] = _Item(f"{event.workflow} #{event.run}", time.monotonic())
            case events.RunWaiting():
                self._runs[event.run].detail = event.reason
            case events.RunFinished():
                self._runs[event.run].finish(event.conclusion)
            case events.JobQueued():
                self._runs[event.run].parts[event.job] = _Item(event.name)
            case events.JobEvent():
                self._update_job(self._runs[event.run].parts[event.job], event)

    def _update_job(self, job: _Item, event: events.JobEvent) -> None:
        match event:
            case events.JobWaiting():
                job.detail = event.reason
            case events.JobStarted():
                job.started, job.detail = time.monotonic(), ""
                self._runs[event.run].detail = ""
            case events.JobFinished():
                job.finish(event.conclusion)
            case events.StepStarted():
                job.detail = ""
                job.parts[event.step] = _Item(event.name, time.monotonic())
            case events.Output() if job.parts[event.step].is_running:
                lines = readable(event.data[-1000:]).decode(errors="replace").strip().split("\n")
                job.parts[event.step].detail = lines[-1] or job.parts[event.step].detail
            case events.StepFinished():
                job.parts.setdefault(event.step, _Item(event.name)).finish(event.outcome)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Shows less, level by level, until it fits on the screen."""
        for recent_steps, every_job in ((100, True), (3, True), (0, True), (0, False)):
            lines = list(self._lines(recent_steps, every_job))
            if len(lines) < console.height:
                break
        yield from lines[: console.height - 1]

    def _lines(self, recent_steps: int, every_job: bool) -> Iterator[Text]:
        # Copies, because this runs in the thread that redraws.
        for run in list(self._runs.values()):
            yield run.line(0)
            jobs = list(run.parts.values())
            if not every_job:
                counts = Counter(job.conclusion or "queued" for job in jobs if not job.is_running)
                yield Text("  " + ", ".join(f"{n} {state}" for state, n in counts.items()), "dim")
            for job in (job for job in jobs if every_job or job.is_running):
                yield job.line(1)
                steps = list(job.parts.values()) if job.is_running else []
                for age, step in zip(range(len(steps), 0, -1), steps, strict=True):
                    if step.is_running or age <= recent_steps:
                        yield step.line(2)


class LiveScreen:
    """It appears with the first event, since questions may be asked before that."""

    def __init__(self, stream: TextIO) -> None:
        self._view = LiveView()
        self._console = Console(file=stream)
        self._live: Live | None = None
        self._is_hidden = False

    def __call__(self, event: events.RunEvent) -> None:
        self._view(event)
        self._appear()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        self._is_hidden = True
        self.close()
        try:
            yield
        finally:
            self._is_hidden = False
            self._appear()

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _appear(self) -> None:
        if self._live is None and not self._is_hidden:
            self._live = Live(
                self._view, console=self._console, refresh_per_second=8, transient=True
            )
            self._live.start()
