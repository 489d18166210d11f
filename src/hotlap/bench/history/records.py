"""Puts sweeps into a repository's history, and reads series back."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import median

import msgspec
import zstandard
from msgspec import Struct
from msgspec.structs import replace

from hotlap.bench.results import Better, Cell, CellResult, Sweep, former_names
from hotlap.bench.variants import told_apart
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import job_folder, leave_report
from hotlap.config import state_home
from hotlap.source.ancestry import ancestors_of
from hotlap.source.git import OWN_AUTHOR
from hotlap.source.working_tree import WorkingTree
from hotlap.store import benchmarks
from hotlap.store.commits import add_commits
from hotlap.store.database import Database

KIND = "benchmarks"

_COMMITS_FOR_JOBS = 100


class Series(Struct, frozen=True):
    id: int
    ref: str
    cell: Cell
    metric: str
    hardware: str
    unit: str
    better: Better


class Point(Struct, frozen=True):
    value: float  # the mean of the commit's sweeps
    commit: str
    run: int | None
    time: float


History = list[tuple[Series, list[Point]]]


class RefHistory(Struct, frozen=True):
    """What the jobs of a run know of a ref."""

    newest: list[bytes]  # sweeps, as the store packs them
    series: History


def new_sweep(
    results: Iterable[CellResult], suite_file: Path | None, environment: Mapping[str, str]
) -> Sweep:
    """Says what was measured: the commit of the current folder."""
    tree = WorkingTree.find(Path())
    committed, author = commit_facts(tree, "HEAD")[1:]
    detached = os.environ.get("GITHUB_REF", "") if not tree.status.branch else ""
    return Sweep(
        results=tuple(results),
        suite_file=os.path.relpath(suite_file.resolve(), tree.root) if suite_file else "",
        commit=tree.status.head,
        committed=committed,
        dirty=bool(tree.status.changed) or author == OWN_AUTHOR["EMAIL"],
        ref=detached or tree.ref,
        started=time.time(),
        environment=dict(environment),
    )


def merge_imported(parts: Sequence[Sweep], commit: str | None, branch: str | None) -> Sweep:
    """One sweep of them all. Its commit is the one named, else the files' own, else HEAD."""
    results = (one for part in parts for one in part.results)
    sweep = new_sweep(results, None, {k: v for part in parts for k, v in part.environment.items()})
    stated = {part.commit: part for part in parts if part.commit}
    if len(stated) > 1 and not commit:
        raise HotlapError("these files are of different commits; import each commit's on their own")
    if own := next(iter(stated.values()), None):
        origin = {"dirty": own.dirty, "ref": own.ref or sweep.ref, "suite_file": own.suite_file}
        sweep = replace(sweep, left_out=own.left_out, **origin)
    if name := commit or next(iter(stated), ""):
        sha, committed, _ = commit_facts(WorkingTree.find(Path()), name)
        if commit and not sha and not re.fullmatch(r"[0-9a-f]{7,64}", commit):
            raise HotlapError(f'"{commit}" is no commit here; check the name, or give its hash')
        dirty = sweep.dirty and not commit
        sweep = replace(sweep, commit=sha or name, committed=committed, dirty=dirty)
    if branch:
        sweep = replace(sweep, ref=branch if branch.startswith("refs/") else f"refs/heads/{branch}")
    return sweep


def commit_facts(tree: WorkingTree, revision: str) -> tuple[str, float, str]:
    """The commit's full name, its time and its author's address; empty if there is none."""
    options = ("-1", "--no-show-signature", "--format=%H %ct %ae", "--end-of-options")
    found = tree.git("log", *options, f"{revision}^{{commit}}", "--", check=False)
    sha, seconds, author = found.split(" ", 2) if found else ("", "0", "")
    return sha, float(seconds), author


def record_sweep(sweep: Sweep) -> str:
    """Gives a warning if it cannot. Inside a job, the runner does the keeping."""
    if folder := job_folder(os.environ):
        return leave_report(folder, KIND, msgspec.json.encode(sweep))
    try:
        with closing(Database(state_home())) as database:
            tree = WorkingTree.find(Path())
            add_commits(database, tree.identity, ancestors_of(tree.root, sweep.commit))
            store_sweep(database, tree.identity, sweep)
    except HotlapError as error:
        return f"history will not have these results: {error}"
    return ""


def store_sweep(database: Database, identity: str, sweep: Sweep, run: int | None = None) -> None:
    """Uncommitted work speaks for neither its commit nor its branch."""
    ref, sha = ("", "") if sweep.dirty else (sweep.ref, sweep.commit)
    committed = sweep.committed or sweep.started or time.time()
    origin = benchmarks.SweepOrigin(identity, run, ref, sha, committed, sweep.suite_file)
    body = zstandard.compress(msgspec.json.encode(sweep))
    with database.transaction():
        number = benchmarks.add_sweep(database, origin, body)
        # The commit's other sweeps may have the same cells in other settings.
        peers = benchmarks.of_same_commit(database, origin) if _has_settings(sweep) else {}
        sweeps = dict(zip(peers, unpack_sweeps(peers.values()), strict=True)) | {number: sweep}
        named = told_apart(list(sweeps.values()))[0]
        values = dict(zip(sweeps, map(_values, named), strict=True))
        cells = {*sweep.left_out, *(one.cell for one in sweep.results)}
        for former, cell in former_names(cells).items():
            benchmarks.rename_cell(database, origin, _key_of(former), _key_of(cell))
        benchmarks.set_points(database, origin, values)


def _has_settings(sweep: Sweep) -> bool:
    return any(one.settings or one.batch_size for one in sweep.results)


def unpack_sweeps(bodies: Iterable[bytes]) -> list[Sweep]:
    return [msgspec.json.decode(zstandard.decompress(body), type=Sweep) for body in bodies]


def _key_of(cell: Cell) -> str:
    return msgspec.json.encode(cell).decode()


def _values(sweep: Sweep) -> dict[benchmarks.SeriesKey, float]:
    values = defaultdict(list)
    for result in sweep.results:
        cell = _key_of(result.cell)
        for name, one in result.metrics.items() if result.passed else ():
            key = benchmarks.SeriesKey(cell, name, result.hardware, one.unit, one.better)
            values[key].append(one.value)
    return {key: median(found) for key, found in values.items()}


def list_series(database: Database, identity: str, ref: str | None = None) -> list[Series]:
    """Other hardware makes another series."""
    rows = benchmarks.series_rows(database, identity, ref)
    return [
        msgspec.convert({**row, "cell": msgspec.json.decode(row["cell"])}, Series) for row in rows
    ]


def read_points(database: Database, identity: str, series: int, limit: int = 1000) -> list[Point]:
    """The oldest first. Another repository's series has none."""
    return [Point(*row) for row in benchmarks.point_rows(database, identity, series, limit)]


def read_history(database: Database, identity: str, ref: str, commits: int) -> History:
    listed = list_series(database, identity, ref)
    return [(one, read_points(database, identity, one.id, commits)) for one in listed]


def pack_ref_history(database: Database, identity: str, ref: str) -> bytes:
    series = read_history(database, identity, ref, _COMMITS_FOR_JOBS)
    history = RefHistory(benchmarks.newest_of_ref(database, identity, ref), series)
    return zstandard.compress(msgspec.msgpack.encode(history))


def unpack_ref_history(packed: bytes | None) -> RefHistory:
    if packed is None:
        return RefHistory([], [])
    return msgspec.msgpack.decode(zstandard.decompress(packed), type=RefHistory)
