"""Chooses a sweep's cells, and checks the Pythons, files and checkouts that they refer to."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hotlap.bench.results import Cell
from hotlap.bench.run.cell_runner import python_for, with_skips
from hotlap.bench.suite.matrix import Matrix, load_matrix, select
from hotlap.bench.suite.schema import ModelSource, Task
from hotlap.common.deadlines import DISK_WORK_SECONDS, run_within
from hotlap.common.errors import HotlapError, Position, Problems, suggest


@dataclass(frozen=True)
class CellSelection:
    file: Path
    matrix: Matrix
    tasks: list[Task]  # one for each process, in order

    @property
    def folder(self) -> Path:
        return self.file.absolute().parent

    @property
    def left_out(self) -> tuple[Cell, ...]:
        chosen = {task.cell for task in self.tasks}
        return tuple(task.cell for task in self.matrix.tasks if task.cell not in chosen)


def select_tasks(
    file: Path, only: Sequence[str], shard: tuple[int, int], processes: int
) -> CellSelection:
    """A cell's processes are far apart, so that a slow minute does not spoil them all."""
    matrix = load_matrix(file)
    cells = set(select((task.cell for task in matrix.tasks), only))
    tasks = with_skips(_shard([task for task in matrix.tasks if task.cell in cells], *shard))
    timed = [task for task in tasks if task.cell.kind == "performance" and not task.skip]
    return CellSelection(file, matrix, tasks + timed * (processes - 1))


def _shard(tasks: Sequence[Task], number: int, count: int) -> list[Task]:
    """Dealt out by backend and mode, which decide the cost. Cells of one graph stay together."""
    ordered = sorted(tasks, key=lambda task: (bool(task.skip), task.cell.backend, task.cell.mode))
    own = set(list(dict.fromkeys(map(_graph, ordered)))[number - 1 :: count])
    return [task for task in tasks if _graph(task) in own]


def _graph(task: Task) -> Cell:
    return replace(task.cell, kind="performance")


def check_references(
    tasks: Sequence[Task], places: Mapping[str, Position], folder: Path, python: str | None
) -> None:
    for task in {task.source.kind: task for task in tasks if not task.options.python}.values():
        python_for(task, folder, python)
    problems = Problems()
    for name, at in places.items():
        own = [task for task in tasks if task.cell.suite == name and not task.skip]
        for fault in _faults(own, folder) if own else ():
            problems.error(at, fault)
    problems.raise_errors()


def _faults(tasks: Sequence[Task], folder: Path) -> Iterator[str]:
    source = tasks[0].source
    if source.kind == "function":
        yield from _function_faults(source.function, folder)
    elif source.kind == "torchbench":
        yield from _checkout_faults(source, {task.cell.model for task in tasks}, folder)
    for named, task in {task.options.python: task for task in tasks}.items():
        try:
            if named:
                python_for(task, folder, None)
        except HotlapError:
            yield f'there is no Python at "{named}"; give a command, a path or an environment'


def _function_faults(function: str, folder: Path) -> Iterator[str]:
    place, _, name = function.rpartition(":")
    file = folder / place
    if file.suffix != ".py":
        return
    if not file.is_file():
        near = (os.path.relpath(one, folder) for one in file.parent.glob("*.py"))
        yield f'there is no file "{place}" beside the suite{suggest(place, near)}'
        return
    code = file.read_text(errors="replace")
    if not re.search(rf"\b{name}\b|import \*", code):
        defined = re.findall(r"(?m)^def (\w+)", code)
        yield f'{place} has no function "{name}"{suggest(name, defined)}'


def _checkout_faults(source: ModelSource, models: set[str], folder: Path) -> Iterator[str]:
    checkout = folder / source.checkout
    models_folder = checkout / "torchbenchmark/models"
    if not models_folder.is_dir():
        fix = f"clone pytorch/benchmark there, and check out {source.commit}"
        yield f'"{source.checkout}" is not a TorchBench checkout; {fix}'
        return
    if not (head := git_output(checkout, "rev-parse", "HEAD").decode()).startswith(source.commit):
        fix = f"run `git -C {source.checkout} checkout {source.commit}`"
        yield f'"{source.checkout}" is at {head[:12] or "no commit"}, not at the pinned one; {fix}'
    known = sorted(one.name for one in models_folder.iterdir() if one.is_dir())
    for model in sorted(models.difference(known)):
        yield f'TorchBench has no model "{model}"{suggest(model, known)}'


def git_output(folder: Path, *arguments: str) -> bytes:
    """Empty where there is no git, or no repository."""
    try:
        done = run_within(DISK_WORK_SECONDS, ["git", *arguments], cwd=folder)
    except OSError:
        return b""
    return b"" if done.returncode else done.stdout
