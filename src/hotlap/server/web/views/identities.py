"""Finds a repository among those that have a history of tests or benchmarks."""

from typing import Literal

from hotlap.common.errors import HotlapError, suggest
from hotlap.store.database import Database

Table = Literal["reports", "sweeps"]


def list_identities(database: Database, table: Table) -> list[str]:
    query = f"SELECT DISTINCT identity FROM {table} ORDER BY identity"
    return [identity for (identity,) in database.rows(query)]


def choose_identity(database: Database, table: Table, name: str) -> str:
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
