"""Each run's plan and the events that its engine has been told, in order.

The engine is deterministic, so the two are all that a run needs to go on after a restart. An
event is written in the same transaction as its cause, and so is never lost or doubled.
"""

from collections.abc import Callable
from functools import lru_cache

from hotlap.engine import messages
from hotlap.planning.plan import RunPlan, pack, unpack
from hotlap.store.database import Database

# In place of a process's token: these runs outlive the process that drives them.
SERVER = "server"


class Journal:
    def __init__(self, database: Database) -> None:
        self.on_entry: Callable[[int], None] = lambda _: None
        self.plan = lru_cache(maxsize=128)(self._plan)
        self._database = database

    def open(self, run: int, plan: RunPlan, *, needs_approval: bool = False) -> None:
        insert = "INSERT INTO plans (run, plan, needs_approval) VALUES (?,?,?)"
        self._database.execute(insert, run, pack(plan), needs_approval)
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
        return [row[0] for row in self._database.rows(query, SERVER, identity)]

    def tell(self, run: int, event: messages.Event) -> None:
        if self.obeyed(run) is None:  # A job may outlive a run that was ended at once.
            return
        self._database.execute(
            "INSERT INTO journal SELECT ?1, coalesce(max(number), 0) + 1, ?2 "
            "FROM journal WHERE run = ?1",
            *(run, pack(event)),
        )
        self.on_entry(run)

    def entries(self, run: int, after: int = 0) -> list[messages.Event]:
        """Entries are numbered from 1."""
        query = "SELECT event FROM journal WHERE run = ? AND number > ? ORDER BY number"
        return [unpack(row[0], messages.Event) for row in self._database.rows(query, run, after)]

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

    def begun_runs(self) -> list[int]:
        return [row[0] for row in self._database.rows("SELECT run FROM journal WHERE number = 1")]

    def _plan(self, run: int) -> RunPlan:
        plan: RunPlan = unpack(
            self._database.value("SELECT plan FROM plans WHERE run = ?", run), RunPlan
        )
        return plan
