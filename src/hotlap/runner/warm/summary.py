"""What a warm job tells the user: what was reused, and why the rest was not."""

import time

from hotlap.common.formatting import counted, duration
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.warm.finder import LayerMiss
from hotlap.runner.warm.layer import LayerRecord


class WarmSummary:
    def __init__(self, log: JobLogger) -> None:
        self.reused: list[LayerRecord] = []
        self.miss: LayerMiss | None = None  # the first
        self.kept: list[str] = []  # the names of steps
        self._log = log

    def write(self, obstacle: LayerMiss | None) -> None:
        if steps := [step for record in self.reused for step in record.steps]:
            age = duration(time.time() - min(record.made for record in self.reused))
            saved = duration(sum(step.seconds for step in steps))
            names = "; ".join(step.name for step in steps)
            self._log.note(
                f"reused {counted(len(steps), 'step')} from {age} ago, saving {saved}: {names}"
            )
        if self.miss:
            self._log.note(f'"{self.miss.step}" ran again: {self.miss.why}')
        elif self.kept:
            self._log.note(f'"{self.kept[0]}" had no layer yet')
        if self.kept:
            self._log.note(f"kept {counted(len(self.kept), 'step')} for later runs")
        if obstacle:
            self._log.note(f'nothing is reused from "{obstacle.step}" on: {obstacle.why}')
