"""A job's attempts on workers. Only the live one may write, and a lost one leaves no result."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import msgspec
from msgspec import Struct

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.devices.leases.queue import LeaseTicket
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec
from hotlap.store.database import Database
from hotlap.store.files.artifacts import artifacts_of_job, delete_artifact
from hotlap.store.files.logs import JobLog, LogWriter
from hotlap.store.recorder import Recorder
from hotlap.store.server.queue import JOB_FORMAT, JobQueue

CANCEL, KILL = 1, 2
_COLUMNS = "id, run, job, number, worker, started, finished, outcome, reason, stop"
_FROM_RUNNERS = (
    events.StepEvent | events.JobStarted | events.DevicesUsed | events.Noted | events.Uploaded
)


class AttemptOver(HotlapError):
    """The attempt is over, so what it says no longer counts."""


class AttemptLost(Struct, frozen=True, tag=True):
    """In place of a result, when the fault was the machine's."""

    reason: str
    is_excused: bool = False  # It does not count towards the job's attempts.


class Attempt(Struct, frozen=True):
    id: int
    run: int
    job: int
    number: int
    worker: str
    started: float
    finished: float | None
    outcome: str | None  # the job's conclusion, or "lost"
    reason: str
    stop: int  # 0, CANCEL or KILL


@lru_cache(maxsize=1 << 14)
def read_claim(claim: bytes) -> LeaseTicket:
    """The scheduler reads all of them for each job that it places. It must not be changed."""
    return msgspec.json.decode(claim, type=LeaseTicket)


def workers_of_run(database: Database, run: int) -> list[str]:
    """Those that are running its jobs."""
    query = "SELECT DISTINCT worker FROM attempts WHERE run = ? AND +outcome IS NULL"
    return database.column(query, run)


def attempts_of_run(database: Database, run: int) -> list[Attempt]:
    return _select(database, "run = ? ORDER BY id", run)


class Attempts:
    def __init__(self, database: Database, queue: JobQueue, limit: int) -> None:
        self.on_stop: Callable[[Attempt], None] = lambda _: None
        self.waits: dict[int, str] = {}  # why an attempt waits on its machine, by its id
        self._database = database
        self._queue = queue
        self._limit = limit
        self._recorder = Recorder(database)

    def begin(self, run: int, job: int, worker: str, claim: LeaseTicket) -> Attempt:
        row = self._database.rows(
            "INSERT INTO attempts (run, job, number, worker, claim, started) SELECT ?1, ?2, "
            "count(*) + 1, ?3, ?4, ?5 FROM attempts WHERE run = ?1 AND job = ?2 "
            f"RETURNING {_COLUMNS}",
            *(run, job, worker, msgspec.json.encode(claim), time.time()),
        )[0]
        return Attempt(*row)

    def live(self, attempt: int) -> Attempt:
        if found := _select(self._database, "id = ? AND outcome IS NULL", attempt):
            return found[0]
        raise AttemptOver(f"attempt {attempt} is over")

    def all_live(self) -> list[Attempt]:
        return _select(self._database, "outcome IS NULL")

    def job_of(self, attempt: int) -> tuple[JobSpec, str, LeaseTicket]:
        """The job, the name of its environment, and what is reserved for it."""
        query = (
            "SELECT spec, environment, claim FROM attempts JOIN queue USING (run, job) "
            "WHERE attempts.id = ? AND outcome IS NULL"
        )
        for spec, environment, claim in self._database.rows(query, attempt):
            ticket = msgspec.json.decode(claim, type=LeaseTicket)
            return JOB_FORMAT.unpack(spec), environment, ticket
        raise AttemptOver(f"attempt {attempt} is over")

    def claims(self) -> dict[str, list[LeaseTicket]]:
        """What is reserved on each worker."""
        held: dict[str, list[LeaseTicket]] = {}
        query = "SELECT worker, claim FROM attempts WHERE outcome IS NULL"
        for worker, claim in self._database.rows(query):
            held.setdefault(worker, []).append(read_claim(claim))
        return held

    def record(self, attempt: int, batch: int, happened: Sequence[events.RunEvent]) -> None:
        """Batches are numbered from 1. One that is sent again is taken only once."""
        with self._database.transaction():
            own = self.live(attempt)
            query = "SELECT batches, log_bytes FROM attempts WHERE id = ?"
            taken, size = self._database.rows(query, attempt)[0]
            if batch <= taken:
                return
            # A killed server may have written part of this batch.
            writer = JobLog(self._database.home, own.run, own.job).writer(keep_bytes=size)
            with contextlib.closing(writer) as log:
                for event in happened:
                    self._take(own, event, log)
                size = log.size
            update = "UPDATE attempts SET batches = ?, log_bytes = ? WHERE id = ?"
            self._database.execute(update, batch, size, attempt)

    def claim_artifact(self, attempt: int, artifact: int) -> None:
        """It is the job's at once, so that it goes too if the attempt is lost before it says so."""
        own = self.live(attempt)
        self._recorder(events.Uploaded(own.run, own.job, artifact))

    def finish(self, attempt: int, ended: JobEnded | AttemptLost) -> None:
        with self._database.transaction():
            if isinstance(ended, AttemptLost):
                reason = f"on {self.live(attempt).worker}, {ended.reason}"
                if ended.is_excused:
                    self.excuse([attempt])
                self.lose(attempt, reason)
                return
            own = self._close(attempt, ended.conclusion, ended.reason)
            self._queue.end(own.run, msgspec.structs.replace(ended, job=own.job, is_kept=False))

    def excuse(self, attempts: Iterable[int]) -> None:
        """Should they be lost, that will not count towards their jobs' attempts."""
        for attempt in attempts:
            update = "UPDATE attempts SET is_excused = 1 WHERE id = ? AND NOT is_excused"
            self._database.execute(update, attempt)

    def lose(self, attempt: int, reason: str) -> None:
        """The job runs again, unless it has had all its attempts or was being cancelled."""
        with contextlib.suppress(AttemptOver), self._database.transaction():
            own = self._close(attempt, "lost", reason)
            if own.stop:
                self._queue.end(own.run, JobEnded(own.job, "cancelled"))
            elif self._counted(own) >= self._limit:
                last = f"{reason}, in the last of {self._limit} attempts"
                self._queue.end(own.run, JobEnded(own.job, "failure", reason=last))
            else:
                self._undo(own)
                self._queue.release(own.run, own.job)

    def hand_back(self, attempt: int) -> None:
        """For one that never started, as on a worker that began to drain. It does not count."""
        with contextlib.suppress(AttemptOver), self._database.transaction():
            own = self.live(attempt)
            self._database.execute("DELETE FROM attempts WHERE id = ?", attempt)
            if own.stop:
                self._queue.end(own.run, JobEnded(own.job, "cancelled"))
            else:
                self._queue.release(own.run, own.job)

    def stop(self, run: int, job: int, how: int) -> None:
        update = "UPDATE attempts SET stop = ?1 WHERE run = ?2 AND job = ?3 AND outcome IS NULL"
        update += f" AND stop < ?1 RETURNING {_COLUMNS}"
        for row in self._database.rows(update, how, run, job):
            self.on_stop(Attempt(*row))

    def _counted(self, last: Attempt) -> int:
        query = "SELECT count(*) FROM attempts WHERE run = ? AND job = ? AND NOT is_excused"
        return int(self._database.value(query, last.run, last.job))

    def _take(self, own: Attempt, event: events.RunEvent, log: LogWriter) -> None:
        if not isinstance(event, events.JobEvent) or (event.run, event.job) != (own.run, own.job):
            raise HotlapError(f"attempt {own.id} reported on another job")
        if isinstance(event, events.Output):
            log.write(event.step, event.data)
        elif isinstance(event, events.JobWaiting):
            self.waits[own.id] = event.reason
        elif isinstance(event, events.JobStarted):
            self.waits.pop(own.id, None)
            update = "UPDATE jobs SET started = ? WHERE run = ? AND number = ?"
            self._database.execute(update, time.time(), own.run, own.job)
        elif isinstance(event, events.JobResumed):
            # It takes over artifacts, so the worker's word for whose is not enough.
            repeats = self._database.value("SELECT repeats FROM runs WHERE id = ?", own.run)
            self._recorder(msgspec.structs.replace(event, earlier=repeats or 0))
        elif isinstance(event, _FROM_RUNNERS):
            self._recorder(event)

    def _close(self, attempt: int, outcome: str, reason: str) -> Attempt:
        own = self.live(attempt)
        update = "UPDATE attempts SET outcome = ?, reason = ?, finished = ? WHERE id = ?"
        self._database.execute(update, outcome, reason, time.time(), attempt)
        self.waits.pop(attempt, None)
        return own

    def _undo(self, lost: Attempt) -> None:
        """Its log is kept apart. Its artifacts go, or the next attempt could not upload them."""
        database, key = self._database, (lost.run, lost.job)
        for artifact in artifacts_of_job(database, *key):
            delete_artifact(database, lost.run, artifact)
        for table in ("steps", "annotations", "reports"):
            database.execute(f"DELETE FROM {table} WHERE run = ? AND job = ?", *key)
        database.execute("UPDATE jobs SET started = NULL WHERE run = ? AND number = ?", *key)
        reason = database.value("SELECT reason FROM attempts WHERE id = ?", lost.id)
        self._recorder(events.Noted(*key, f"attempt {lost.number} was lost: {reason}"))
        JobLog(database.home, *key).set_aside(lost.number)


def _select(database: Database, condition: str, *values: object) -> list[Attempt]:
    return database.records(Attempt, f"SELECT {_COLUMNS} FROM attempts WHERE {condition}", *values)
