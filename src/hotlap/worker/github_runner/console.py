"""Follows what GitHub's runner prints. The steps' output is not among it: that goes to GitHub."""

import asyncio
import re

from hotlap.common.ansi import plain
from hotlap.events import Conclusion
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.logs.line_buffer import LineBuffer

_STARTED = re.compile(r"[\d :-]+Z: Running job: (.*)")
_ENDED = re.compile(r".* completed with result: (\w+)")
_CONCLUSIONS: dict[str, Conclusion] = {"Succeeded": "success", "Canceled": "cancelled"}


class RunnerConsole:
    def __init__(self, log: JobLogger, has_job: asyncio.Event) -> None:
        self._step = log.new_step("GitHub's runner")
        self.job_name = ""
        self.conclusion: Conclusion | None = None  # once it has said that its job is over
        self.last_lines: list[str] = []
        self._has_job = has_job
        self._masker = log.masker
        self._lines = LineBuffer(log.masker)

    def feed(self, data: bytes) -> None:
        self._step.write(block := self._lines.feed(data))
        for line in filter(
            str.strip, self._masker.text(block.decode(errors="replace")).split("\n")
        ):
            self.last_lines = [*self.last_lines[-4:], plain(line.strip())[:300]]
            if not self.job_name and (started := _STARTED.fullmatch(line)):
                self.job_name = started[1]
                self._has_job.set()
            elif ended := _ENDED.fullmatch(line):
                self.conclusion = _CONCLUSIONS.get(ended[1], "failure")
