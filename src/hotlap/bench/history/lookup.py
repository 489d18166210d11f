"""Finds the results that a name stands for: a file, a folder, a run, a branch or a commit."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path

import msgspec

from hotlap.bench.formats.reader import read_path
from hotlap.bench.history import records
from hotlap.bench.results import Sweep
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import job_folder, read_input
from hotlap.config import state_home
from hotlap.source.working_tree import WorkingTree
from hotlap.store import benchmarks
from hotlap.store.database import Database
from hotlap.store.history import find_run


class NoResults(HotlapError):
    """The name is no path, and history has nothing for it."""


def find_sweeps(name: str, warn: Callable[[str], None]) -> list[Sweep]:
    """A path wins over a run or a branch of the same name."""
    if os.path.exists(name):
        return read_path(Path(name), warn)
    if folder := job_folder(os.environ):
        snapshot = _snapshot(folder)
        history = records.unpack_ref_history(snapshot.get(_full_ref(name, snapshot)))
        bodies, refs = history.newest, list(snapshot)
    else:
        bodies, refs = _stored(name)
    if bodies:
        return records.unpack_sweeps(bodies)
    known = ", ".join(ref.removeprefix("refs/heads/") for ref in refs[:10])
    others = f"there are results for {known}" if known else "`hotlap bench run` records some"
    kinds = "branch" if folder else "run, branch or commit"
    raise NoResults(f'"{name}" is no file or folder, and no {kinds} that has results; {others}')


def branch_history(branch: str | None, commits: int = 1000) -> records.History:
    """Of the default branch unless one is named. A job gets its run's snapshot."""
    if folder := job_folder(os.environ):
        snapshot = _snapshot(folder)
        ref = _full_ref(branch, snapshot) if branch else next(iter(snapshot), "")
        history = records.unpack_ref_history(snapshot.get(ref))
        return [(series, points[-commits:]) for series, points in history.series]
    tree = WorkingTree.find(Path())
    with closing(Database(state_home())) as database:
        refs = benchmarks.refs_with_results(database, tree.identity)
        ref = _full_ref(branch or tree.default_branch, refs)
        return records.read_history(database, tree.identity, ref, commits)


def _snapshot(folder: Path) -> dict[str, bytes]:
    """Each ref's packed history, as it was frozen for the run. The default branch comes first."""
    content = read_input(folder, records.KIND)
    return msgspec.msgpack.decode(content, type=dict[str, bytes]) if content else {}


def _full_ref(name: str, refs: Collection[str]) -> str:
    branch = f"refs/heads/{name.removeprefix('origin/')}"
    forms = (name, f"refs/heads/{name}", f"refs/tags/{name}")
    return next((form for form in forms if form in refs), branch)


def _stored(name: str) -> tuple[list[bytes], list[str]]:
    tree = WorkingTree.find(Path())
    with closing(Database(state_home())) as database:
        refs = benchmarks.refs_with_results(database, tree.identity)
        if (ref := _full_ref(name, refs)) in refs:
            return benchmarks.newest_of_ref(database, tree.identity, ref), refs
        if re.fullmatch(r"last|#?\d{1,6}", name):
            return benchmarks.of_run(database, find_run(database, name, tree.identity)), refs
        sha = records.commit_facts(tree, name)[0] or name
        return benchmarks.of_commit(database, tree.identity, sha) if sha else [], refs
