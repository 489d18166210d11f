"""The default branch's history, as a state folder that travels in GitHub's cache.

Each run and job is entered as a local one would be, so all rules of history are the store's.
"""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import groupby
from pathlib import Path

import msgspec

from hotlap import events
from hotlap.bench.history.records import unpack_sweeps
from hotlap.checks.gates.size import Measurement
from hotlap.common.errors import HotlapError
from hotlap.hosted.context import HostedRun
from hotlap.hosted.job_results import JobResults
from hotlap.source.ancestry import Ancestor
from hotlap.source.payloads import text_at
from hotlap.store import benchmarks, sizes
from hotlap.store.baselines import set_default_ref
from hotlap.store.commits import add_commits
from hotlap.store.database import Database
from hotlap.store.recorder import Recorder, create_run
from hotlap.store.retention import collect
from hotlap.worker.reports import KINDS, frozen_history

_MAX_BYTES = 100 << 20  # A repository's caches share 10 GB, and each run of the branch adds one.


class CachedHistory:
    def __init__(self, database: Database, run: HostedRun) -> None:
        self._database = database
        self._run = run

    def frozen(self) -> dict[str, bytes]:
        """What the run's jobs may know, by kind of report."""
        with self._entered() as number:
            found = frozen_history(self._database, self._run.identity, number)
        return {kind: content for kind, content in found.items() if content}

    def baseline_sizes(self) -> dict[str, Measurement]:
        with self._entered() as number:
            known = sizes.freeze(self._database, self._run.identity, number)
        return msgspec.json.decode(known or b"{}", type=dict[str, Measurement])

    def add(self, every: Sequence[JobResults]) -> None:
        """An attempt is a run of its own, so that a test that failed in only one is a flake."""
        add_commits(self._database, self._run.identity, self._pushed_commit())
        for _, of_attempt in groupby(every, lambda one: one.attempt):
            with self._entered() as number:
                for job, results in enumerate(of_attempt, 1):
                    self._add_job(number, job, results)
        collect(self._database, _MAX_BYTES)

    def _add_job(self, run: int, job: int, results: JobResults) -> None:
        database, sha = self._database, self._run.variable("SHA")
        Recorder(database)(events.JobQueued(run, job, results.job, results.job, None))
        # The report of an earlier attempt has added that attempt's.
        stored = unpack_sweeps(benchmarks.of_commit(database, self._run.identity, sha))
        known = {one.started for one in stored}
        sweeps = [one for one in results.sweeps if one.started not in known]
        reports: dict[str, Sequence[object]] = {
            "tests": results.tests,
            "usage": results.usage,
            "sizes": results.sizes,
            "benchmarks": sweeps,
        }
        for kind, of_kind in reports.items():
            for report in of_kind:
                KINDS[kind].load().keep(database, run, job, msgspec.json.encode(report))

    @contextmanager
    def _entered(self) -> Iterator[int]:
        database, run = self._database, self._run
        number, _ = create_run(database, "action", run.identity, run.workflow_path, run.github)
        if run.sets_baselines:
            set_default_ref(database, number, run.variable("REF"))
        yield number
        Recorder(database)(events.RunFinished(number, "success"))

    def _pushed_commit(self) -> dict[str, Ancestor]:
        """With no checkout, this is what keeps a rerun of an old commit behind later ones."""
        event = self._run.event
        if not (stamp := text_at(event, "head_commit", "timestamp")):
            return {}
        committed = min(datetime.fromisoformat(stamp).timestamp(), time.time())
        return {self._run.variable("SHA"): Ancestor(committed, [text_at(event, "before")])}


@contextmanager
def open_history(
    folder: Path, run: HostedRun, warn: Callable[[str], None]
) -> Iterator[CachedHistory]:
    """One that cannot be opened must not fail every run for as long as it is the newest."""
    try:
        database = Database(folder)
    except HotlapError as error:
        warn(f"The cached history starts afresh: {str(error).partition(';')[0]}")
        shutil.rmtree(folder)
        database = Database(folder)
    with closing(database):
        yield CachedHistory(database, run)
