"""Checks workflow and action files without running or fetching anything."""

import itertools
import os
import signal
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from hotlap.common.errors import HotlapError, Problem, Problems
from hotlap.common.text import read_text
from hotlap.config import load_settings
from hotlap.source.workflow_files import WorkflowFiles, find_workflows, repository_of
from hotlap.source.working_tree import WORKFLOWS, WorkingTree
from hotlap.workflow.action import MANIFEST_NAMES, parse_action

_MANY, _LEAST_BATCH = 64, 4  # files


def validate(paths: Sequence[Path]) -> tuple[int, list[Problem]]:
    """How many files were read, and their problems. No path means the current repository."""
    problems = Problems()
    if not paths:
        paths = [Path(os.path.relpath(WorkingTree.find(Path()).root))]
        with problems:
            load_settings(paths[0])
    files = list(dict.fromkeys(file for path in paths for file in _files(path)))
    if not files:
        raise HotlapError(f"there is no workflow in {paths[0].resolve()}; name a file or a folder")
    problems.found += _problems_in(files) if len(files) < _MANY else _on_all_cores(files)
    return len(files), sorted(set(problems.found))


def _on_all_cores(files: list[Path]) -> list[Problem]:
    import multiprocessing

    workers = min(2 * len(files) // _MANY, os.cpu_count() or 1)
    batches = _batches(files, workers)
    quiet = (signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for this process, which ends the others.
    try:
        pool = multiprocessing.get_context("fork").Pool(workers, signal.signal, quiet)
    except OSError:  # Some containers have no semaphores.
        return _problems_in(files)
    with pool:
        return [problem for found in pool.imap(_problems_in, batches) for problem in found]


def _batches(files: list[Path], workers: int) -> Iterator[list[Path]]:
    """Ever smaller, so that all end together. Neighbours often call the same workflows."""
    while files:
        size = max(len(files) // (2 * workers), _LEAST_BATCH)
        yield files[:size]
        files = files[size:]


def _problems_in(files: list[Path]) -> list[Problem]:
    problems = Problems()
    in_repository = cache(lambda root: WorkflowFiles(root, Path()))
    for _, neighbours in itertools.groupby(files, lambda file: file.parent):
        in_folder = list(neighbours)
        workflows = in_repository(repository_of(in_folder[0]))
        for file in in_folder:
            with problems:
                if _is_manifest(file):
                    parse_action(read_text(file), str(file))
                else:
                    problems.found += workflows.load(file).warnings
    return problems.found


def _is_manifest(file: Path) -> bool:
    return file.name in MANIFEST_NAMES and not file.absolute().parent.match(WORKFLOWS)


def _files(path: Path) -> Iterator[Path]:
    """A repository gives its workflows and the actions under .github; so does a folder of them."""
    if path.is_file():
        yield path
        return
    own = (path / ".github").is_dir()
    repositories = [path] if own else sorted(found.parent for found in path.glob("*/.github"))
    for repository in repositories:
        if (repository / WORKFLOWS).is_dir():
            yield from find_workflows(repository)
        for name in MANIFEST_NAMES:
            yield from sorted(repository.glob(f".github/*/**/{name}"))
    if not repositories:
        yield from find_workflows(path)
