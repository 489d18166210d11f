"""Plugins write their files when pytest ends, and a run may start pytest several times.

pytest-benchmark's results are joined. Of any other file that lacks some tests, the user is told.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hotlap.testing.pytest.launch import Launch
from hotlap.testing.pytest.messages import SuiteCollected


class PluginFiles:
    def __init__(self) -> None:
        self._started = time.time()
        self._benchmarks: list[dict[str, Any]] = []  # the report of each launch that wrote one
        self._launches = 0
        self._has_lost_some = False

    def gather(self, launch: Launch, suite: SuiteCollected) -> None:
        """For when the launch has ended."""
        self._launches += 1
        self._has_lost_some |= any(process.is_lost for process in launch.processes)
        file = launch.benchmark_json if launch.is_repeat else Path(suite.benchmark_json)
        if suite.benchmark_json and self._is_new(file):
            with contextlib.suppress(OSError, ValueError):  # It is empty if no benchmark ran.
                self._benchmarks.append(json.loads(file.read_bytes()))

    def finish(self, suite: SuiteCollected, workers: int) -> Iterator[str]:
        """Writes what was joined, and gives the warnings."""
        if self._launches > 1 and self._benchmarks:
            yield from self._join_benchmarks(Path(suite.benchmark_json))
        if self._has_lost_some and suite.benchmark_json:
            yield f"{suite.benchmark_json} lacks the benchmarks of a process that crashed or hung"
        if self._has_lost_some and suite.has_coverage:
            yield "coverage lacks the tests of a process that crashed or hung"
        if workers > 1 and suite.has_coverage:
            yield "coverage may lack the tests of some workers; for parallel coverage, use xdist"
        for name in suite.named_files if self._launches > 1 else ():
            if self._is_new(Path(name)):
                yield f"{name} may hold only the last of {self._launches} pytest processes"

    def _is_new(self, file: Path) -> bool:
        return os.path.isfile(file) and os.path.getmtime(file) >= self._started

    def _join_benchmarks(self, file: Path) -> Iterator[str]:
        """A retry's result replaces that of the attempt that failed."""
        tests = {one["fullname"]: one for each in self._benchmarks for one in each["benchmarks"]}
        whole = self._benchmarks[0] | {"benchmarks": list(tests.values())}
        try:
            file.write_text(json.dumps(whole, indent=4))
        except OSError as error:
            yield f"cannot write the benchmarks of all processes to {file}: {error.strerror}"
