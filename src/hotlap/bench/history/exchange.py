"""The store's end of the exchange with jobs: a snapshot of history goes out, sweeps come back.

Every run imports this, so what only benchmarks need is imported late.
"""

from functools import partial

import msgspec

from hotlap.store import benchmarks
from hotlap.store.database import Database
from hotlap.store.reports import origin_of

_OTHER_BRANCHES = 4


def freeze(database: Database, identity: str, run: int) -> bytes | None:
    """The default branch, the run's own ref, and the branches that were measured last."""
    if not (refs := benchmarks.refs_with_results(database, identity)):
        return None
    default = [benchmarks.default_ref(database, identity), "refs/heads/main", "refs/heads/master"]
    own = origin_of(database, run).ref
    recent = [ref for ref in refs if ref.startswith("refs/heads/")][:_OTHER_BRANCHES]
    packed = {
        ref: benchmarks.cached_digest(
            database, identity, ref, partial(_pack, database, identity, ref)
        )
        for ref in dict.fromkeys([*default, own, *recent])
        if ref in refs
    }
    return msgspec.msgpack.encode(packed)


def _pack(database: Database, identity: str, ref: str) -> bytes:
    from hotlap.bench.history.records import pack_ref_history

    return pack_ref_history(database, identity, ref)


def keep(database: Database, run: int, job: int, report: bytes) -> None:
    """The ref is the run's, whatever the job says: a pull request cannot write main's history."""
    from hotlap.bench.history.records import store_sweep
    from hotlap.bench.results import Sweep

    sweep = msgspec.json.decode(report, type=Sweep)
    origin = origin_of(database, run)
    ref = benchmarks.writable_ref(database, run)
    sweep = msgspec.structs.replace(sweep, ref=ref, commit=sweep.commit or origin.sha)
    store_sweep(database, origin.identity, sweep, run)
