"""What the jobs of a run know of benchmark history: a snapshot of each ref they may ask for."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import zstandard
from msgspec import Struct

from hotlap.bench.history.records import KIND, Point, Series, list_series, read_points
from hotlap.common.job_dir import read_input
from hotlap.store import benchmarks
from hotlap.store.database import Database

_COMMITS = 100


class RefHistory(Struct, frozen=True):
    newest: list[bytes]  # sweeps, as the store packs them
    series: list[tuple[Series, list[Point]]]


def pack_ref_history(database: Database, identity: str, ref: str) -> bytes:
    listed = list_series(database, identity, ref)
    series = [(one, read_points(database, identity, one.id, _COMMITS)) for one in listed]
    history = RefHistory(benchmarks.newest_of_ref(database, identity, ref), series)
    return zstandard.compress(msgspec.msgpack.encode(history))


class HistorySnapshot:
    def __init__(self, job_folder: Path) -> None:
        content = read_input(job_folder, KIND)
        self._packed = msgspec.msgpack.decode(content, type=dict[str, bytes]) if content else {}

    @property
    def refs(self) -> Sequence[str]:
        """The default branch comes first."""
        return list(self._packed)

    def of_ref(self, ref: str) -> RefHistory:
        if ref not in self._packed:
            return RefHistory([], [])
        return msgspec.msgpack.decode(zstandard.decompress(self._packed[ref]), type=RefHistory)
