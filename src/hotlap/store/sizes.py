"""The sizes that the default branch's builds had. Two commits are kept for each name."""

from collections.abc import Mapping

import msgspec

from hotlap.store.baselines import BASELINE
from hotlap.store.database import Database
from hotlap.store.reports import ReportOrigin, add_report, origin_of

_OF_REPOSITORY = "FROM sizes JOIN reports ON id = report WHERE identity = ?1"


def add_sizes(database: Database, origin: ReportOrigin, sizes: Mapping[str, msgspec.Raw]) -> None:
    if origin.scope != BASELINE:
        return
    named = f"SELECT id {_OF_REPOSITORY} AND name = ?2"
    older = f"DELETE FROM reports WHERE id IN ({named} ORDER BY id DESC LIMIT -1 OFFSET 2)"
    with database.transaction():
        for name, measurement in sizes.items():
            if not database.value(f"{named} AND sha = ?3", origin.identity, name, origin.sha):
                report = add_report(database, origin, len(measurement))
                insert = "INSERT INTO sizes VALUES (?,?,?)"
                database.execute(insert, report, name, bytes(measurement))
                database.execute(older, origin.identity, name)


def earlier_sizes(database: Database, origin: ReportOrigin) -> bytes | None:
    """A JSON object, by name. A commit that grew does not pass by being measured a second time."""
    own = origin.sha if origin.scope == BASELINE else None
    query = f"SELECT name, measurement {_OF_REPOSITORY} ORDER BY sha IS ?2 DESC, id"
    sizes = {name: msgspec.Raw(one) for name, one in database.rows(query, origin.identity, own)}
    return msgspec.json.encode(sizes) if sizes else None


def keep(database: Database, run: int, job: int, report: bytes) -> None:
    sizes = msgspec.json.decode(report, type=dict[str, msgspec.Raw])
    add_sizes(database, origin_of(database, run, job), sizes)


def freeze(database: Database, identity: str, run: int) -> bytes | None:
    return earlier_sizes(database, origin_of(database, run))
