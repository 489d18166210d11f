"""Benchmark results: each sweep whole while it is recent, and its values as series for good."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hotlap.store.baselines import ON_BEHALF_OF_OTHERS
from hotlap.store.commits import left_behind
from hotlap.store.database import Database

WHOLE_SWEEPS = 500  # for each suite of a repository, besides the newest of each ref

_NEWEST = """
    SELECT body FROM (
        SELECT id, body, sha, committed,
            first_value(sha) OVER newest AS tip, first_value(id) OVER newest AS last
        FROM sweeps WHERE identity = ? AND ref = ? AND body IS NOT NULL
        WINDOW newest AS (PARTITION BY suite ORDER BY left_behind, committed DESC, id DESC)
    ) WHERE sha = tip AND (sha != '' OR id = last) ORDER BY id
"""
_DROP_OLD_BODIES = """
    UPDATE sweeps SET body = NULL WHERE id IN (
        SELECT id FROM sweeps WHERE identity = ?1 AND suite = ?2 AND body IS NOT NULL
        ORDER BY id DESC LIMIT -1 OFFSET ?3
    ) AND (ref NOT LIKE 'refs/heads/%' OR committed < (
        SELECT max(committed) FROM sweeps AS later
        WHERE identity = ?1 AND ref = sweeps.ref AND suite = ?2 AND NOT left_behind
    ))
"""
_TAKE_POSITIONS = """
    UPDATE sweeps SET committed = position FROM commits
    WHERE sweeps.identity = ?1 AND ref = ?2 AND commits.identity = ?1 AND commits.sha = sweeps.sha
    AND committed != position
"""
_LEAVE_BEHIND = """
    UPDATE sweeps SET left_behind = NOT left_behind
    WHERE identity = ? AND ref = ? AND left_behind != (sha IN (SELECT value FROM json_each(?)))
"""
_DROP_POINTS = """
    DELETE FROM points
    WHERE series IN (SELECT id FROM series WHERE identity = ? AND ref = ?) AND sweep = ?
"""
_DROP_EMPTY_SERIES = """
    DELETE FROM series WHERE identity = ? AND ref = ?
    AND NOT EXISTS (SELECT 1 FROM points WHERE points.series = series.id)
"""
_POINTS = """
    SELECT avg(value), sha, max(run), max(committed) AS time
    FROM points JOIN sweeps ON sweeps.id = sweep
    WHERE identity = ? AND series = ? AND NOT left_behind
    GROUP BY iif(sha = '', sweep, sha) ORDER BY time DESC, min(sweep) DESC LIMIT ?
"""


class SweepOrigin(NamedTuple):
    identity: str
    run: int | None
    ref: str
    sha: str
    committed: float
    suite: str


class SeriesKey(NamedTuple):
    cell: str
    metric: str
    hardware: str
    unit: str
    better: str


def add_sweep(database: Database, origin: SweepOrigin, body: bytes) -> int:
    """Gives its id."""
    insert = """INSERT INTO sweeps (identity, run, ref, sha, committed, suite, body)
        VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id"""
    sweep = int(database.value(insert, *origin, body))
    if origin.ref:
        _order_by_ancestry(database, origin.identity, origin.ref)
    database.execute(_DROP_OLD_BODIES, origin.identity, origin.suite, WHOLE_SWEEPS)
    return sweep


def _order_by_ancestry(database: Database, identity: str, ref: str) -> None:
    database.execute(_TAKE_POSITIONS, identity, ref)
    if ref.startswith("refs/heads/"):  # A pull request's merge commits never follow one another.
        query = "SELECT DISTINCT sha FROM sweeps WHERE identity = ? AND ref = ?"
        gone = left_behind(database, identity, database.column(query, identity, ref))
        database.execute(_LEAVE_BEHIND, identity, ref, json.dumps(list(gone)))


def of_same_commit(database: Database, origin: SweepOrigin) -> dict[int, bytes]:
    """The sweeps of that ref, commit and suite, by id."""
    query = """SELECT id, body FROM sweeps WHERE identity = ? AND ref = ? AND sha = ? AND suite = ?
        AND sha != '' AND body IS NOT NULL"""
    rows = database.rows(query, origin.identity, origin.ref, origin.sha, origin.suite)
    return {row["id"]: row["body"] for row in rows}


def set_points(
    database: Database, origin: SweepOrigin, by_sweep: Mapping[int, Mapping[SeriesKey, float]]
) -> None:
    """In place of those that the sweeps had."""
    if not origin.ref:
        return
    of_ref = (origin.identity, origin.ref)
    for sweep, values in by_sweep.items():
        database.execute(_DROP_POINTS, *of_ref, sweep)
        for key, value in values.items():
            series = _series_id(database, origin, key)
            database.execute("REPLACE INTO points VALUES (?, ?, ?)", series, sweep, value)
    database.execute(_DROP_EMPTY_SERIES, *of_ref)


def rename_cell(database: Database, origin: SweepOrigin, former: str, cell: str) -> None:
    """The series of that ref go on under the new name, unless it has its own already."""
    update = "UPDATE OR IGNORE series SET cell = ? WHERE identity = ? AND ref = ? AND cell = ?"
    database.execute(update, cell, origin.identity, origin.ref, former)


def _series_id(database: Database, origin: SweepOrigin, key: SeriesKey) -> int:
    upsert = """INSERT INTO series VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (identity, ref, cell, metric, hardware)
        DO UPDATE SET unit = excluded.unit, better = excluded.better RETURNING id"""
    return int(database.value(upsert, origin.identity, origin.ref, *key))


def newest_of_ref(database: Database, identity: str, ref: str) -> list[bytes]:
    """For each suite, the sweeps of its newest commit: shards and repeats."""
    return database.column(_NEWEST, identity, ref)


def of_run(database: Database, run: int) -> list[bytes]:
    query = "SELECT body FROM sweeps WHERE run = ? AND body IS NOT NULL ORDER BY id"
    return database.column(query, run)


def of_commit(database: Database, identity: str, sha: str) -> list[bytes]:
    query = "SELECT body FROM sweeps WHERE identity = ? AND sha = ? AND body IS NOT NULL"
    return database.column(f"{query} ORDER BY id", identity, sha)


def identity_and_ref_of_series(database: Database, series: int) -> tuple[str, str] | None:
    rows = database.rows("SELECT identity, ref FROM series WHERE id = ?", series)
    return (rows[0]["identity"], rows[0]["ref"]) if rows else None


def refs_with_results(database: Database, identity: str) -> list[str]:
    """The most recently measured first."""
    query = "SELECT ref FROM sweeps WHERE identity = ? AND ref != '' GROUP BY ref"
    return database.column(f"{query} ORDER BY max(id) DESC", identity)


def default_ref(database: Database, identity: str) -> str:
    """As the repository's runs last saw it. Empty if none of them was on it."""
    query = "SELECT ref FROM runs WHERE identity = ? AND baseline ORDER BY id DESC LIMIT 1"
    return str(database.value(query, identity) or "")


def writable_ref(database: Database, run: int) -> str:
    """The ref whose history a run may add to. Empty if it may have run someone else's code."""
    ref, event = database.rows("SELECT ref, event FROM runs WHERE id = ?", run)[0]
    return "" if event in ON_BEHALF_OF_OTHERS else str(ref)


def series_rows(database: Database, identity: str, ref: str | None) -> list[dict[str, Any]]:
    query = """SELECT * FROM series WHERE identity = ?1 AND (?2 IS NULL OR ref = ?2) AND EXISTS (
        SELECT 1 FROM points JOIN sweeps ON sweeps.id = sweep
        WHERE points.series = series.id AND NOT left_behind)"""
    rows = database.rows(f"{query} ORDER BY ref, cell, metric, hardware", identity, ref)
    return list(map(dict, rows))


def point_rows(database: Database, identity: str, series: int, limit: int) -> list[tuple[Any, ...]]:
    """A value, commit, run and time for each of the newest commits, the oldest first."""
    return [tuple(row) for row in reversed(database.rows(_POINTS, identity, series, limit))]


def cached_digest(database: Database, identity: str, ref: str, make: Callable[[], bytes]) -> bytes:
    """Calls `make` only if the ref has had a sweep since the last time."""
    where = "WHERE identity = ? AND ref = ?"
    last = database.value(f"SELECT max(id) FROM sweeps {where}", identity, ref)
    body = database.value(f"SELECT body FROM digests {where} AND sweep = ?", identity, ref, last)
    if body is None:
        body = make()
        database.execute("REPLACE INTO digests VALUES (?, ?, ?, ?)", identity, ref, last, body)
    return bytes(body)
