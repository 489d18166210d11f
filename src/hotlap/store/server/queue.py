"""The jobs that are ready to run, from the engine's command to their one result."""

import time
from collections.abc import Callable

import msgspec

from hotlap.common.versioned import StoredFormat
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import JobSpec, RunsOn
from hotlap.store.database import Database
from hotlap.store.server.journal import Journal

JOB_FORMAT = StoredFormat[JobSpec]("queued job", JobSpec)


class _Placement(msgspec.Struct):
    """What a wish holds beside its RunsOn."""

    minutes: float = 360
    resumes: tuple[int, int] | None = None  # the run and number of a failed job


def seconds_of(wish: bytes) -> float:
    """The longest that a job may run."""
    return 60 * msgspec.json.decode(wish, type=_Placement).minutes


class QueuedJob(msgspec.Struct, frozen=True):
    id: int
    run: int
    job: int
    since: float
    overtaken: int
    labels: bytes  # its RunsOn as JSON, with its time limit

    @property
    def resumes(self) -> tuple[int, int] | None:
        return msgspec.json.decode(self.labels, type=_Placement).resumes

    @property
    def seconds(self) -> float:
        return seconds_of(self.labels)

    @property
    def runs_on(self) -> RunsOn:
        return msgspec.json.decode(self.labels, type=RunsOn)


class JobQueue:
    """To be changed inside a transaction."""

    def __init__(self, database: Database, journal: Journal) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._database = database
        self._journal = journal

    def add(
        self,
        run: int,
        spec: JobSpec,
        environment: str,
        *,
        needs_approval: bool,
        resumes: tuple[int, int] | None = None,
    ) -> None:
        placement = _Placement(spec.timeout_minutes, resumes)
        wish = msgspec.to_builtins(spec.runs_on) | msgspec.to_builtins(placement)
        state = "approval" if needs_approval else "waiting"
        self._database.execute(
            "INSERT INTO queue (run, job, state, wish, environment, since, spec) "
            "VALUES (?,?,?,?,?,?,?)",
            *(run, spec.number, state, msgspec.json.encode(wish)),
            *(environment, time.time(), JOB_FORMAT.pack(spec)),
        )
        self.on_change()

    def end(self, run: int, ended: JobEnded) -> None:
        delete = "DELETE FROM queue WHERE run = ? AND job = ?"
        if self._database.execute(delete, run, ended.job).rowcount:
            self._journal.tell(run, ended)
        self.on_change()

    def state(self, run: int, job: int) -> str | None:
        query = "SELECT state FROM queue WHERE run = ? AND job = ?"
        state: str | None = self._database.value(query, run, job)
        return state

    def jobs_of(self, run: int) -> list[int]:
        return self._database.column("SELECT job FROM queue WHERE run = ?", run)

    def release(self, run: int, job: int) -> None:
        """Lets a job wait for a worker, at the place that it has had all along."""
        update = "UPDATE queue SET state = 'waiting', since = ? WHERE run = ? AND job = ?"
        self._database.execute(update, time.time(), run, job)
        self.on_change()

    def heads(self) -> list[QueuedJob]:
        """The oldest waiting job of each `runs-on` and time limit, oldest first."""
        query = (
            "SELECT id, run, job, since, overtaken, wish FROM queue WHERE id IN "
            "(SELECT min(id) FROM queue WHERE state = 'waiting' GROUP BY wish) ORDER BY id"
        )
        return [QueuedJob(*row) for row in self._database.rows(query)]

    def waiting(self) -> list[tuple[QueuedJob, int]]:
        """As `heads`, each with the number of jobs that it stands for."""
        query = "SELECT wish, count(*) FROM queue WHERE state = 'waiting' GROUP BY wish"
        counts = {row[0]: row[1] for row in self._database.rows(query)}
        return [(one, counts.get(one.labels, 0)) for one in self.heads()]

    def place(self, entry: QueuedJob, overtaken: list[QueuedJob]) -> None:
        self._database.execute("UPDATE queue SET state = 'placed' WHERE id = ?", entry.id)
        for one in overtaken:
            update = "UPDATE queue SET overtaken = overtaken + 1 WHERE id = ?"
            self._database.execute(update, one.id)
