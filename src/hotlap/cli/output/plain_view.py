"""A run's progress as plain lines, each prefixed with its job, with all the steps' output."""

import time
from collections.abc import Callable

from hotlap import events
from hotlap.cli.output.text import MARKS, prefixed, readable
from hotlap.common.ansi import plain
from hotlap.common.formatting import time_between


class PlainView:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._workflows: dict[int, str] = {}
        self._prefixes: dict[tuple[int, int], bytes] = {}
        self._started: dict[tuple[int, ...], float] = {}

    def __call__(self, event: events.RunEvent) -> None:
        match event:
            case events.Output():
                self._write(prefixed(self._prefixes[event.run, event.job], readable(event.data)))
            case events.JobQueued():
                workflow = f"{self._workflows[event.run]}/" if len(self._workflows) > 1 else ""
                self._prefixes[event.run, event.job] = plain(f"[{workflow}{event.name}] ").encode()
            case events.JobEvent() if text := self._describe(event):
                self._write(
                    prefixed(self._prefixes[event.run, event.job], f"{plain(text)}\n".encode())
                )
            case events.RunStarted():
                self._workflows[event.run] = event.workflow
                self._write(plain(f"Run {event.run}: {event.workflow}\n").encode())
            case events.RunWaiting():
                self._write(plain(f"Run {event.run}: {event.reason}\n").encode())

    def _describe(self, event: events.JobEvent) -> str:
        key = (event.run, event.job, getattr(event, "step", 0))
        match event:
            case events.StepStarted():
                self._started[key] = time.monotonic()
                return f"▶ {event.name}"
            case events.StepFinished() if event.outcome != "success":
                took = time_between(self._started.pop(key, None), time.monotonic())
                return f"{MARKS[event.outcome][0]} {event.name}: {event.outcome} {took}".rstrip()
            case events.JobWaiting():
                return event.reason
            case events.JobResumed():
                return f"Resuming at {event.step_name}"
            case events.JobStarted():
                self._started[key] = time.monotonic()
            case events.JobFinished():
                took = time_between(self._started.pop(key, None), time.monotonic())
                facts = (MARKS[event.conclusion][0], "Job:", event.conclusion, took)
                return " ".join(filter(None, facts)) + (
                    f" ({event.reason})" if event.reason else ""
                )
        return ""
