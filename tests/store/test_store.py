import sqlite3
from contextlib import closing

import pytest

from hotlap import HotlapError
from hotlap.store.database import MIGRATIONS, Database
from hotlap.store.groups import ConcurrencyGroups
from hotlap.store.history import read_run
from hotlap.store.processes import hold_process_lock
from hotlap.workflow.concurrency import Concurrency


def test_a_migration_keeps_the_history_and_an_older_hotlap_refuses_the_result(project):
    project.run_steps("- run: echo")
    with closing(
        Database(project.home, (*MIGRATIONS, "ALTER TABLE runs ADD COLUMN x"))
    ) as database:
        assert read_run(database, 1).jobs[0].conclusion == "success"
    outcome = project.hotlap("runs")
    assert outcome.status == 2 and "written by a newer Hotlap" in outcome.err


def test_a_failed_migration_changes_nothing(tmp_path):
    Database(tmp_path).close()
    with pytest.raises(HotlapError):
        Database(tmp_path, (*MIGRATIONS, "DROP TABLE notes; NONSENSE"))
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as raw:
        assert raw.execute("SELECT count(*) FROM notes").fetchone() == (0,)
        assert raw.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)


@pytest.mark.parametrize(
    ("concurrency", "count", "expected"),
    [
        (Concurrency("g"), 3, ["held", "revoked", "pending"]),
        (Concurrency("g", cancel_in_progress=True), 3, ["revoked", "revoked", "pending"]),
        (Concurrency("g", max_pending=100), 102, ["held", *["pending"] * 100, "revoked"]),
    ],
)
def test_a_group_queues_as_on_github(tmp_path, concurrency, count, expected):
    with closing(Database(tmp_path)) as database, hold_process_lock(database) as presence:
        groups = ConcurrencyGroups(database, presence.token)
        database.execute("PRAGMA foreign_keys=OFF")  # The tickets belong to no run.
        tickets = list(range(count))
        for ticket in tickets:
            groups.request(1, ticket, "repository", concurrency)
        states = [
            "revoked" if t.revoked else "held" if t.held else "pending" for t in groups.tickets()
        ]
        assert states == expected
        groups.release(1, tickets[0])
        assert [one.number for one in groups.tickets() if one.held] == [
            tickets[expected.index("pending")]
        ]


def test_the_size_cap_drops_the_oldest_runs_and_spares_the_newest(project):
    steps = """
        - run: head -c 400000 /dev/urandom > data
        - {uses: actions/upload-artifact@v4, with: {path: data}}
    """
    for _ in range(4):
        project.run_steps(steps, env={"HOTLAP_MAX_STATE_SIZE": "1MB"})
    assert [run["id"] for run in project.hotlap("runs", "--json").json] == [4, 3]
    assert sorted(path.name for path in (project.home / "runs").iterdir()) == ["3", "4"]
    assert project.hotlap("gc", "--all", "--json").json["runs"] == 2
    project.run(env={"HOTLAP_MAX_STATE_SIZE": "1KB"})
    assert (project.last_run()["id"], project.last_run()["number"]) == (5, 5)
