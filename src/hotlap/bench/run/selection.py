"""Chooses the cells of a suite file that one sweep will run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hotlap.bench.results import Cell
from hotlap.bench.run.hardware import with_skips
from hotlap.bench.suite.matrix import Matrix, load_matrix
from hotlap.bench.suite.model import Task
from hotlap.bench.suite.patterns import select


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
