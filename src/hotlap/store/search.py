"""Finds runs by a filter or by a branch's commits, and the values that they can be filtered by.

Each query is written for an index, since there may be a hundred thousand runs.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from sqlite3 import Row
from typing import Literal

from hotlap.common.errors import HotlapError, suggest
from hotlap.store.database import Database, caseless
from hotlap.store.records import REMOTE_SUFFIX, RunRecord

USUAL_REFS = ("refs/heads/main", "refs/heads/master", "refs/heads/develop")
# A run of someone's working tree, or of a changed workflow, says nothing of the branch.
_OF_THE_BRANCH = f"identity NOT LIKE '%{REMOTE_SUFFIX}' AND NOT is_uncommitted AND NOT changed"
Only = Collection[str]  # the repositories that a reader may see, in lower case; none means all
_MOST_WORDS = 20
ResultTable = Literal["reports", "sweeps"]  # those of tests, and of benchmarks


@dataclass(frozen=True)
class RunFilter:
    repository: str = ""
    workflow: str = ""
    branch: str = ""
    event: str = ""
    status: str = ""  # a conclusion, or "in_progress"
    q: str = ""  # words of the title, or the start of a commit's hash


def is_among(repository: str, only: Only) -> bool:
    return not only or repository.lower() in only


def visible_runs(only: Only) -> tuple[str, list[object]]:
    """A condition on `runs`, and its values."""
    return (f"lower(repository) IN ({','.join('?' * len(only))})" if only else "1"), [*only]


def has_words(column: str, text: str) -> tuple[str, list[object]]:
    """A condition that the column has them all, in any order and case, and its values."""
    words = caseless(text).split()[:_MOST_WORDS]
    return " AND ".join([f"instr(caseless({column}), ?)"] * len(words)) or "1", [*words]


def has_run(database: Database, run: int, only: Only) -> bool:
    condition, values = visible_runs(only)
    return bool(database.value(f"SELECT 1 FROM runs WHERE id = ? AND {condition}", run, *values))


def filter_runs(
    database: Database, wanted: RunFilter, limit: int, before: int | None = None, only: Only = ()
) -> list[RunRecord]:
    conditions = _conditions(wanted) | dict([visible_runs(only)])
    conditions |= {"id < ?": [before]} if before else {}
    where = " AND ".join(conditions)
    values = (value for values in conditions.values() for value in values)
    query = f"SELECT * FROM runs WHERE {where} ORDER BY id DESC LIMIT ?"
    return database.records(RunRecord, query, *values, limit)


def _conditions(wanted: RunFilter) -> dict[str, list[object]]:
    equal = {"repository": wanted.repository, "workflow": wanted.workflow, "event": wanted.event}
    conditions: dict[str, list[object]] = {f"{k} = ?": [v] for k, v in equal.items() if v}
    if wanted.branch:
        conditions["ref IN (?, ?, ?)"] = [*full_refs(wanted.branch)]
    if wanted.status:
        conditions["conclusion IS ?"] = [None if wanted.status == "in_progress" else wanted.status]
    if text := wanted.q.strip():
        in_title, words = has_words("title", text)
        conditions[f"(instr(sha, ?) = 1 OR {in_title})"] = [text.lower(), *words]
    return conditions


def full_refs(name: str) -> list[str]:
    """What a branch, a tag or "#12" may stand for."""
    if pull := re.fullmatch(r"#(\d+)", name):
        return [f"refs/pull/{pull[1]}/merge", f"refs/pull/{pull[1]}/head", f"refs/heads/{name}"]
    return [f"refs/heads/{name}", f"refs/tags/{name}", name]


def distinct_values(
    database: Database, column: Literal["repository", "workflow", "event"], only: Only = ()
) -> list[str]:
    """Leaps through the column's index from value to value, where DISTINCT would read it all."""
    if only:
        condition, values = visible_runs(only)
        query = f"SELECT DISTINCT {column} FROM runs WHERE {condition} ORDER BY 1 LIMIT 500"
        return database.column(query, *values)
    return database.column(
        f"WITH RECURSIVE found (value) AS (SELECT min({column}) FROM runs UNION ALL "
        f"SELECT (SELECT min({column}) FROM runs WHERE {column} > value) FROM found "
        "WHERE value IS NOT NULL LIMIT 500) SELECT value FROM found WHERE value IS NOT NULL"
    )


def recent_refs(database: Database, only: Only = ()) -> list[str]:
    condition, values = visible_runs(only)
    recent = f"SELECT ref FROM runs WHERE {condition} ORDER BY id DESC LIMIT 1000"
    return database.column(f"SELECT DISTINCT ref FROM ({recent}) LIMIT 50", *values)


def titles_of_commits(database: Database, identity: str, shas: Collection[str]) -> dict[str, str]:
    """As their first runs have them. A push's has the commit's own."""
    query = (
        "SELECT sha, title FROM runs INDEXED BY runs_by_sha WHERE identity = ? "
        "AND sha IN (SELECT value FROM json_each(?)) ORDER BY event = 'push', id DESC"
    )
    return {row[0]: row[1] for row in database.rows(query, identity, json.dumps([*shas]))}


def jobs_of_runs(database: Database, runs: list[int]) -> list[Row]:
    """Each job's run, name, conclusion and start."""
    return database.rows(
        "SELECT run, name, conclusion, started FROM jobs "
        "WHERE run IN (SELECT value FROM json_each(?)) ORDER BY run, number",
        json.dumps(runs),
    )


def newest_repository(database: Database, only: Only = ()) -> str:
    condition, values = visible_runs(only)
    query = f"SELECT repository FROM runs WHERE {condition} ORDER BY id DESC LIMIT 1"
    return database.value(query, *values) or ""


def find_ref(database: Database, repository: str, branch: str) -> str:
    """Without a name, the likely default branch, or else that of the newest run."""
    query = "SELECT ref FROM runs WHERE ref = ? AND +repository = ? LIMIT 1"
    for ref in full_refs(branch) if branch else USUAL_REFS:
        if database.value(query, ref, repository):
            return ref
    newest = "SELECT ref FROM runs WHERE repository = ? ORDER BY id DESC LIMIT 1"
    return branch or database.value(newest, repository) or ""


def commits_of_ref(
    database: Database, repository: str, ref: str, before: int, limit: int
) -> list[Row]:
    """The hash, title, first run and start of each, newest first. A rerun does not lift one."""
    same = f"+repository = ?1 AND ref = ?2 AND {_OF_THE_BRANCH}"
    return database.rows(
        f"SELECT sha, title, id, started FROM runs AS run WHERE {same} AND id < ?3 AND NOT EXISTS "
        "(SELECT 1 FROM runs INDEXED BY runs_by_sha WHERE sha = run.sha AND id < run.id "
        f"AND {same}) ORDER BY id DESC LIMIT ?4",
        *(repository, ref, before, limit),
    )


def jobs_of_commits(database: Database, repository: str, ref: str, shas: list[str]) -> list[Row]:
    """Oldest first. A run that has no job, as an invalid workflow's, is a row without a number."""
    return database.rows(
        "SELECT sha, path, workflow, runs.id, jobs.number, jobs.id, name, "
        "iif(jobs.number, jobs.conclusion, runs.conclusion), jobs.started, tolerated "
        "FROM runs INDEXED BY runs_by_sha LEFT JOIN jobs ON run = runs.id WHERE repository = ? "
        f"AND ref = ? AND {_OF_THE_BRANCH} AND sha IN (SELECT value FROM json_each(?)) "
        "ORDER BY runs.id",
        *(repository, ref, json.dumps(shas)),
    )


def list_identities(database: Database, table: ResultTable, only: Only = ()) -> list[str]:
    """The repositories that have results there."""
    found = database.column(f"SELECT DISTINCT identity FROM {table} ORDER BY identity")
    names = {one: one.removesuffix(REMOTE_SUFFIX).split("/", 3)[-1] for one in found}
    return [one for one in found if is_among(names[one], only)]


def choose_identity(database: Database, table: ResultTable, name: str, only: Only = ()) -> str:
    """`name` is an identity or its end, such as owner/repo. Without it, the last to report."""
    if not name and not only:
        return database.value(f"SELECT identity FROM {table} ORDER BY id DESC LIMIT 1") or ""
    known = list_identities(database, table, only)
    if not name:
        return next(iter(known), "")
    if name in known:
        return name
    fitting = [one for one in known if one.lower().endswith(f"/{name.lower()}")]
    if len(fitting) > 1:
        raise HotlapError(f'"{name}" may be {" or ".join(fitting)}; give one of those')
    if not fitting:
        raise HotlapError(f'"{name}" has no results here{suggest(name, known)}')
    return fitting[0]
