"""The store's end of the exchange with jobs: history goes out frozen, and sweeps come back.

Every run imports this, so what only benchmarks need is imported late.
"""

from functools import partial

import msgspec

from hotlap.store import benchmarks
from hotlap.store.baselines import ON_BEHALF_OF_OTHERS
from hotlap.store.database import Database

_OTHER_BRANCHES = 4


def freeze(database: Database, identity: str, run: int) -> bytes | None:
    """The default branch, the run's own ref, and the branches that were measured last."""
    if not (refs := benchmarks.refs_with_results(database, identity)):
        return None
    query = "SELECT ref FROM runs WHERE identity = ? AND baseline ORDER BY id DESC LIMIT 1"
    default = [database.value(query, identity), "refs/heads/main", "refs/heads/master"]
    own = database.value("SELECT ref FROM runs WHERE id = ?", run)
    recent = [ref for ref in refs if ref.startswith("refs/heads/")][:_OTHER_BRANCHES]
    digests = {
        ref: benchmarks.digest(database, identity, ref, partial(_pack, database, identity, ref))
        for ref in dict.fromkeys([*default, own, *recent])
        if ref in refs
    }
    return msgspec.msgpack.encode(digests)


def _pack(database: Database, identity: str, ref: str) -> bytes:
    from hotlap.bench.history.snapshot import pack_ref_history

    return pack_ref_history(database, identity, ref)


def keep(database: Database, run: int, job: int, report: bytes) -> None:
    """The ref is the run's, whatever the job says: a pull request cannot write main's history."""
    from hotlap.bench.history.records import store_sweep
    from hotlap.bench.results import Sweep

    sweep = msgspec.json.decode(report, type=Sweep)
    identity, ref, sha, event = database.rows(
        "SELECT identity, ref, sha, event FROM runs WHERE id = ?", run
    )[0]
    if event in ON_BEHALF_OF_OTHERS:
        ref = ""
    store_sweep(
        database, identity, msgspec.structs.replace(sweep, ref=ref, commit=sweep.commit or sha), run
    )
