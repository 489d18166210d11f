"""What `hotlap test --affected` has learnt. Only the latest of each kind of run is kept."""

import msgspec
from msgspec import Struct

from hotlap.store.baselines import BASELINE
from hotlap.store.database import Database
from hotlap.store.reports import ReportOrigin, add_report, origin_of
from hotlap.store.tests.queries import DAY

_DAYS = 7  # before the scope's latest; packages have changed since, and a key with them
_MOST_BYTES = 32 << 20  # of one scope, since every job of a run gets a copy

_OF_SCOPE = "FROM test_usage JOIN reports ON id = report WHERE identity = ?1 AND scope = ?2"
_DROP_REPLACED = f"""
    DELETE FROM reports WHERE id IN (SELECT id {_OF_SCOPE} AND configuration = ?3 AND key = ?4)
"""
_DROP_OLD = f"""
    DELETE FROM reports WHERE id IN (SELECT id FROM (
        SELECT id, max(created) OVER () - created AS age,
            sum(size) OVER (ORDER BY id DESC) - size AS newer_bytes {_OF_SCOPE}
    ) WHERE age > {_DAYS * DAY} OR newer_bytes > {_MOST_BYTES})
"""
_VISIBLE = """
    SELECT configuration, key, content FROM test_usage JOIN reports ON id = report
    WHERE identity = ? AND scope IN (?, ?) ORDER BY id DESC
"""


class UsageReport(Struct, frozen=True):
    """Its names are digests, so it has no secret to mask."""

    configuration: str
    key: str
    content: bytes


class KnownUsage(Struct, frozen=True):
    is_default_branch: bool
    reports: list[UsageReport]  # the latest first


def add_usage(database: Database, origin: ReportOrigin, usage: UsageReport) -> None:
    scope, names = (origin.identity, origin.scope), (usage.configuration, usage.key)
    with database.transaction():
        database.execute(_DROP_REPLACED, *scope, *names)
        report = add_report(database, origin, len(usage.content))
        database.execute("INSERT INTO test_usage VALUES (?,?,?,?)", report, *names, usage.content)
        database.execute(_DROP_OLD, *scope)


def known_usage(database: Database, origin: ReportOrigin) -> KnownUsage:
    """As with caches, a ref sees the default branch and itself."""
    reports = database.records(UsageReport, _VISIBLE, origin.identity, BASELINE, origin.scope)
    return KnownUsage(origin.scope == BASELINE, reports)


def keep(database: Database, run: int, job: int, report: bytes) -> None:
    usage = msgspec.json.decode(report, type=UsageReport)
    add_usage(database, origin_of(database, run, job), usage)


def freeze(database: Database, identity: str, run: int) -> bytes:
    return msgspec.msgpack.encode(known_usage(database, origin_of(database, run)))
