"""Each run's plan and the events that its engine has been told, in order.

The engine is deterministic, so the two are all that a run needs to go on after a restart. An
event is written in the same transaction as its cause, and so is never lost or doubled.
"""

from collections.abc import Callable
from functools import lru_cache

from hotlap.common.versioned import StoredFormat
from hotlap.engine import messages
from hotlap.planning.plan import PLAN_FORMAT, RunPlan
from hotlap.store.database import Database
from hotlap.store.processes import SERVER

ENTRY_FORMAT = StoredFormat[messages.Event]("journal entry", messages.Event)


class Journal:
    def __init__(self, database: Database) -> None:
        self.on_entry: Callable[[int], None] = lambda _: None
        self.plan = lru_cache(maxsize=128)(self._plan)
        self._database = database

    def open(self, run: int, plan: RunPlan, *, needs_approval: bool = False) -> None:
        insert = "INSERT INTO plans (run, plan, needs_approval) VALUES (?,?,?)"
        self._database.execute(insert, run, PLAN_FORMAT.pack(plan), needs_approval)
        self.plan.cache_clear()  # An id is given out again after a transaction that failed.

    def has_plan(self, run: int) -> bool:
        return bool(self._database.value("SELECT 1 FROM plans WHERE run = ?", run))

    def needs_approval(self, run: int) -> bool:
        """That stays so if the run ends without one."""
        return bool(self._database.value("SELECT needs_approval FROM plans WHERE run = ?", run))

    def approve(self, run: int) -> None:
        self._database.execute("UPDATE plans SET needs_approval = 0 WHERE run = ?", run)

    def unapproved(self, identity: str) -> list[int]:
        """The repository's runs that wait for approval."""
        query = (
            "SELECT id FROM runs JOIN plans ON run = id "
            "WHERE process = ? AND +identity = ? AND needs_approval"
        )
        return self._database.column(query, SERVER, identity)

    def tell(self, run: int, event: messages.Event) -> None:
        if self.obeyed(run) is None:  # A job may outlive a run that was ended at once.
            return
        self._database.execute(
            "INSERT INTO journal SELECT ?1, coalesce(max(number), 0) + 1, ?2 "
            "FROM journal WHERE run = ?1",
            *(run, ENTRY_FORMAT.pack(event)),
        )
        self.on_entry(run)

    def entries(self, run: int, after: int = 0) -> list[messages.Event]:
        """Entries are numbered from 1."""
        query = "SELECT event FROM journal WHERE run = ? AND number > ? ORDER BY number"
        return [ENTRY_FORMAT.unpack(row[0]) for row in self._database.rows(query, run, after)]

    def obeyed(self, run: int) -> int | None:
        """How many entries have had their effect. None if the run is over."""
        query = "SELECT obeyed FROM plans JOIN runs ON id = run WHERE run = ? AND process = ?"
        count: int | None = self._database.value(query, run, SERVER)
        return count

    def mark_obeyed(self, run: int, count: int) -> None:
        self._database.execute("UPDATE plans SET obeyed = ? WHERE run = ?", count, run)

    def close(self, run: int) -> None:
        """The plan stays, for reruns."""
        self._database.execute("DELETE FROM journal WHERE run = ?", run)

    def unfinished_runs(self) -> list[tuple[int, str]]:
        """Each with its repository's identity."""
        query = "SELECT id, identity FROM runs WHERE process = ?"
        return [(run, identity) for run, identity in self._database.rows(query, SERVER)]

    def count_cancellation(self, run: int, times: int, by: str) -> int | None:
        """How often the run has now been asked to stop. None if the server is not driving it."""
        update = "UPDATE runs SET cancel_requested = cancel_requested + ?, cancelled_by = ?"
        own = "WHERE id = ? AND process = ? RETURNING cancel_requested"
        count: int | None = self._database.value(f"{update} {own}", times, by, run, SERVER)
        return count

    def is_killed(self, run: int) -> bool:
        return bool(self._database.value("SELECT cancel_requested > 1 FROM runs WHERE id = ?", run))

    def unfinished_attempt(self, run: int) -> int | None:
        """Among the run and its reruns."""
        query = """SELECT id FROM runs WHERE process IS NOT NULL AND coalesce(first_attempt, id) =
            (SELECT coalesce(first_attempt, id) FROM runs WHERE id = ?)"""
        found: int | None = self._database.value(query, run)
        return found

    def unavailable_job(self, run: int) -> str | None:
        query = "SELECT name FROM jobs WHERE run = ? AND conclusion = 'unavailable'"
        name: str | None = self._database.value(query, run)
        return name

    def begun_runs(self) -> list[int]:
        return self._database.column("SELECT run FROM journal WHERE number = 1")

    def _plan(self, run: int) -> RunPlan:
        return PLAN_FORMAT.unpack(self._database.value("SELECT plan FROM plans WHERE run = ?", run))
