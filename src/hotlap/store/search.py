"""Finds runs by a filter or by a branch's commits, and the values that they can be filtered by.

Each query is written for an index, since there may be a hundred thousand runs.
"""

import json
import re
from dataclasses import dataclass
from sqlite3 import Row
from typing import Literal

from hotlap.common.errors import HotlapError, suggest
from hotlap.store.database import Database
from hotlap.store.records import REMOTE_SUFFIX, RunRecord

USUAL_REFS = ("refs/heads/main", "refs/heads/master", "refs/heads/develop")
# A working tree that someone sent is no part of the branch.
_NOT_REMOTE = f"identity NOT LIKE '%{REMOTE_SUFFIX}'"
ResultTable = Literal["reports", "sweeps"]  # those of tests, and of benchmarks


@dataclass(frozen=True)
class RunFilter:
    repository: str = ""
    workflow: str = ""
    branch: str = ""
    event: str = ""
    status: str = ""  # a conclusion, or "in_progress"
    q: str = ""  # words of the title, or the start of a commit's hash


def filter_runs(
    database: Database, wanted: RunFilter, limit: int, before: int | None = None
) -> list[RunRecord]:
    conditions = _conditions(wanted) | ({"id < ?": [before]} if before else {})
    where = " AND ".join(conditions) or "1"
    values = (value for values in conditions.values() for value in values)
    query = f"SELECT * FROM runs WHERE {where} ORDER BY id DESC LIMIT ?"
    return database.records(RunRecord, query, *values, limit)


def _conditions(wanted: RunFilter) -> dict[str, list[object]]:
    equal = {"repository": wanted.repository, "workflow": wanted.workflow, "event": wanted.event}
    conditions: dict[str, list[object]] = {f"{k} = ?": [v] for k, v in equal.items() if v}
    if wanted.branch:
        conditions["ref IN (?, ?, ?)"] = [*_full_refs(wanted.branch)]
    if wanted.status:
        conditions["conclusion IS ?"] = [None if wanted.status == "in_progress" else wanted.status]
    if text := wanted.q.strip():
        literal = re.sub(r"[%_\\]", r"\\\g<0>", text)
        either = r"(title LIKE ? ESCAPE '\' OR sha LIKE ? ESCAPE '\')"
        conditions[either] = [f"%{literal}%", f"{literal}%"]
    return conditions


def _full_refs(name: str) -> list[str]:
    """What a branch, a tag or "#12" may stand for."""
    if pull := re.fullmatch(r"#(\d+)", name):
        return [f"refs/pull/{pull[1]}/merge", f"refs/pull/{pull[1]}/head", f"refs/heads/{name}"]
    return [f"refs/heads/{name}", f"refs/tags/{name}", name]


def distinct_values(
    database: Database, column: Literal["repository", "workflow", "event"]
) -> list[str]:
    """Leaps through the column's index from value to value, where DISTINCT would read it all."""
    return database.column(
        f"WITH RECURSIVE found (value) AS (SELECT min({column}) FROM runs UNION ALL "
        f"SELECT (SELECT min({column}) FROM runs WHERE {column} > value) FROM found "
        "WHERE value IS NOT NULL LIMIT 500) SELECT value FROM found WHERE value IS NOT NULL"
    )


def recent_refs(database: Database) -> list[str]:
    query = "SELECT DISTINCT ref FROM (SELECT ref FROM runs ORDER BY id DESC LIMIT 1000) LIMIT 50"
    return database.column(query)


def jobs_of_runs(database: Database, runs: list[int]) -> list[Row]:
    """Each job's run, name, conclusion and start."""
    return database.rows(
        "SELECT run, name, conclusion, started FROM jobs "
        "WHERE run IN (SELECT value FROM json_each(?)) ORDER BY run, number",
        json.dumps(runs),
    )


def newest_repository(database: Database) -> str:
    return database.value("SELECT repository FROM runs ORDER BY id DESC LIMIT 1") or ""


def find_ref(database: Database, repository: str, branch: str) -> str:
    """Without a name, the likely default branch, or else that of the newest run."""
    query = "SELECT ref FROM runs WHERE ref = ? AND +repository = ? LIMIT 1"
    for ref in _full_refs(branch) if branch else USUAL_REFS:
        if database.value(query, ref, repository):
            return ref
    newest = "SELECT ref FROM runs WHERE repository = ? ORDER BY id DESC LIMIT 1"
    return branch or database.value(newest, repository) or ""


def commits_of_ref(
    database: Database, repository: str, ref: str, before: int, limit: int
) -> list[Row]:
    """The hash, title, first run and start of each, newest first. A rerun does not lift one."""
    same = f"+repository = ?1 AND ref = ?2 AND {_NOT_REMOTE}"
    return database.rows(
        f"SELECT sha, title, id, started FROM runs AS run WHERE {same} AND id < ?3 AND NOT EXISTS "
        "(SELECT 1 FROM runs INDEXED BY runs_by_sha WHERE sha = run.sha AND id < run.id "
        f"AND {same}) ORDER BY id DESC LIMIT ?4",
        *(repository, ref, before, limit),
    )


def jobs_of_commits(database: Database, repository: str, ref: str, shas: list[str]) -> list[Row]:
    """Each job's commit, workflow, run, number, id, name, conclusion and start, oldest first."""
    return database.rows(
        "SELECT sha, workflow, run, jobs.number, jobs.id, name, jobs.conclusion, jobs.started "
        "FROM runs INDEXED BY runs_by_sha JOIN jobs ON run = runs.id WHERE repository = ? "
        f"AND ref = ? AND {_NOT_REMOTE} AND sha IN (SELECT value FROM json_each(?)) ORDER BY run",
        *(repository, ref, json.dumps(shas)),
    )


def list_identities(database: Database, table: ResultTable) -> list[str]:
    """The repositories that have results there."""
    query = f"SELECT DISTINCT identity FROM {table} ORDER BY identity"
    return database.column(query)


def choose_identity(database: Database, table: ResultTable, name: str) -> str:
    """`name` is an identity or its end, such as owner/repo. Without it, the last to report."""
    if not name:
        return database.value(f"SELECT identity FROM {table} ORDER BY id DESC LIMIT 1") or ""
    known = list_identities(database, table)
    if name in known:
        return name
    fitting = [one for one in known if one.lower().endswith(f"/{name.lower()}")]
    if len(fitting) > 1:
        raise HotlapError(f'"{name}" may be {" or ".join(fitting)}; give one of those')
    if not fitting:
        raise HotlapError(f'"{name}" has no results here{suggest(name, known)}')
    return fitting[0]
