"""The engines of the runs that are going. Each is rebuilt from its journal when it is missing."""

from hotlap.engine.machine import Engine
from hotlap.server.runs import Runs
from hotlap.store.server.journal import Journal


class Engines:
    def __init__(self, journal: Journal, runs: Runs) -> None:
        self._journal = journal
        self._runs = runs
        self._engines: dict[int, tuple[Engine, int]] = {}  # each with the entries it has had

    def advance(self, run: int) -> None:
        """Tells the run's engine the entries that it has not had, and obeys its answers."""
        engine, seen = self._engines.pop(run, (None, 0))
        if self._journal.obeyed(run) is None:
            return
        try:
            engine = engine or self._journal.plan(run).engine()
            while entries := self._journal.entries(run, seen):
                for event in entries:
                    seen += 1
                    self._runs.obey(run, seen, engine.handle(event))
        except Exception as error:
            self._runs.abort(run, error)
        else:
            if self._journal.obeyed(run) is not None:
                self._engines[run] = engine, seen
