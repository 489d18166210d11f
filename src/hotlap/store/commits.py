"""The ancestry of the commits that have results, which neither clocks nor late jobs can upset.

A commit's position is its time, or just after its parents' if that is later. So positions follow
ancestry, and can be compared with the times of results whose commits are not known.
"""

import json
from collections.abc import Collection, Mapping
from graphlib import TopologicalSorter

from hotlap.source.ancestry import Ancestor
from hotlap.store.database import Database

_AFTER_PARENT = 0.001  # seconds

_ADD = """
    INSERT INTO commits VALUES (NULL, ?1, ?2, max(?3, (
        SELECT coalesce(max(position), 0) + ?5 FROM commits
        WHERE identity = ?1 AND sha IN (SELECT value FROM json_each(?4))
    )), 0)
    ON CONFLICT DO UPDATE SET position = max(position, excluded.position) RETURNING id
"""
_LINK = "INSERT OR IGNORE INTO parents SELECT ?, id FROM commits WHERE identity = ? AND sha = ?"
_SET_LINKED = """
    UPDATE commits SET is_linked = 1
    WHERE id = ?1 AND ?2 > 0 AND ?2 = (SELECT count(*) FROM parents WHERE child = ?1)
"""
_WALK = """
    WITH RECURSIVE reached (id) AS (
        SELECT id FROM commits WHERE identity = ?1 AND sha = ?2
        UNION SELECT {to} FROM parents JOIN reached ON {start} = reached.id
    ) SELECT sha, position, is_linked FROM reached JOIN commits USING (id)
"""


def add_commits(database: Database, identity: str, commits: Mapping[str, Ancestor]) -> None:
    """Parents go in before their children."""
    order = TopologicalSorter({sha: one.parents for sha, one in commits.items()}).static_order()
    with database.transaction():
        for sha in filter(commits.__contains__, order):
            committed, parents = commits[sha]
            values = (identity, sha, committed, json.dumps(parents), _AFTER_PARENT)
            child = database.value(_ADD, *values)
            for parent in parents:
                database.execute(_LINK, child, identity, parent)
            database.execute(_SET_LINKED, child, len(parents))


def descendants_of(database: Database, identity: str, sha: str) -> list[str]:
    found = database.column(_WALK.format(start="parent", to="child"), identity, sha)
    return [one for one in found if one != sha]


def left_behind(database: Database, identity: str, shas: Collection[str]) -> set[str]:
    """Those of a branch's commits that a rebase or an amendment has taken off it."""
    query = """SELECT id, sha, position FROM commits
        WHERE identity = ? AND sha IN (SELECT value FROM json_each(?)) ORDER BY position, id"""
    if not (known := database.rows(query, identity, json.dumps(list(shas)))):
        return set()

    def off_the_line_of(tip: str) -> set[str]:
        line = database.rows(_WALK.format(start="child", to="parent"), identity, tip)
        # What lies before a commit whose parents are not known may be its ancestor.
        certain = max(one["position"] for one in line if not one["is_linked"])
        return {one["sha"] for one in known if one["position"] > certain} - {r["sha"] for r in line}

    # A rebase may keep the commits' times, so of rival tips the one that was seen last counts.
    rivals = off_the_line_of(latest := known[-1]["sha"]) | {latest}
    tip = max((one for one in known if one["sha"] in rivals), key=lambda one: one["id"])["sha"]
    return rivals - {latest} if tip == latest else off_the_line_of(tip)
