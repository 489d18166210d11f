"""What a warm job tells the user: what was reused, and why the rest was not."""

import time
from collections.abc import Iterable

from hotlap.common.formatting import counted, duration
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.warm.finder import LayerMiss
from hotlap.runner.warm.layer import LayerRecord


class WarmSummary:
    def __init__(self, log: JobLogger) -> None:
        self._log = log
        self._reused: list[LayerRecord] = []
        self._miss: LayerMiss | None = None
        self._kept: list[str] = []  # the names of steps

    def add_reused(self, record: LayerRecord) -> None:
        """Another job may have made what this one had missed."""
        self._reused.append(record)
        self._miss = self._miss if self._kept else None

    def add_miss(self, miss: LayerMiss | None) -> None:
        """Only the first counts, since all after it follows from it."""
        self._miss = self._miss or (None if self._kept else miss)

    def add_kept(self, names: Iterable[str]) -> None:
        self._kept += names

    def explain_no_layers(self, last_script: str) -> None:
        """Says why `--warm` did nothing, unless there is something else to say."""
        if not (self._reused or self._kept or self._miss):
            why = "it is the job's last run step, and none before it is slow"
            self.write(LayerMiss(last_script, why))

    def write(self, obstacle: LayerMiss | None) -> None:
        if steps := [step for record in self._reused for step in record.steps]:
            age = duration(time.time() - min(record.made for record in self._reused))
            saved = duration(sum(step.seconds for step in steps))
            names = "; ".join(step.name for step in steps)
            self._log.note(
                f"reused {counted(len(steps), 'step')} from {age} ago, saving {saved}: {names}"
            )
        if self._miss:
            self._log.note(f'"{self._miss.step}" ran again: {self._miss.why}')
        elif self._kept:
            self._log.note(f'"{self._kept[0]}" had no layer yet')
        if self._kept:
            self._log.note(f"kept {counted(len(self._kept), 'step')} for later runs")
        if obstacle:
            self._log.note(f'nothing is reused from "{obstacle.step}" on: {obstacle.why}')
