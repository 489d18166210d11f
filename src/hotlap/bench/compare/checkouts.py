"""Measures commits side by side, each in a scratch checkout. The user's tree is only read."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.results import Cell, CellResult
from hotlap.bench.run.cell_runner import CellRunner, open_cell_runner, python_for, with_skips
from hotlap.bench.suite.matrix import load_matrix
from hotlap.bench.suite.schema import Task
from hotlap.common.errors import HotlapError
from hotlap.source.git import git, git_environment
from hotlap.source.working_tree import WorkingTree

Measure = Callable[[Sequence[Cell]], list[CellResult]]
# Given whether NEW leads: BASE's result and NEW's, or None if the cell cannot take turns.
MeasureInLockstep = Callable[[Cell, bool], tuple[CellResult, CellResult] | None]

_EXCLUSIVE_DEVICE = "busy or unavailable"  # CUDA's words for a GPU that admits one process


class PairedRun:
    """A round is a fresh process a side: in lockstep if that works, or one after the other."""

    def __init__(
        self, base: Measure, new: Measure, lockstep: MeasureInLockstep = lambda *_: None
    ) -> None:
        self.rounds = 0
        self._sides, self._lockstep = (base, new), lockstep
        self._results: dict[Cell, tuple[list[CellResult], list[CellResult]]] = {}
        self._sequential: set[Cell] = set()

    def run_round(self, cells: Sequence[Cell]) -> None:
        new_leads = bool(self.rounds % 2)
        for cell in cells:
            results = self._results.setdefault(cell, ([], []))
            both = None if cell in self._sequential else self._lockstep(cell, new_leads)
            if both and not any(map(_may_lack_resources, both)):
                for side in (0, 1):
                    results[side].append(both[side])
            else:
                self._sequential.add(cell)
                for side in (1, 0) if new_leads else (0, 1):
                    results[side].extend(self._sides[side]([cell]))
        self.rounds += 1

    @property
    def pairs(self) -> list[Pair]:
        return [
            Pair(cell, base, new, in_turns=True, in_lockstep=self._stayed_in_lockstep(cell))
            for cell, (base, new) in self._results.items()
        ]

    def _stayed_in_lockstep(self, cell: Cell) -> bool:
        base, new = self._results[cell]
        return cell not in self._sequential and all(one.passed for one in base + new)


def _may_lack_resources(result: CellResult) -> bool:
    """The other process takes memory, and time that counts towards the timeout."""
    return result.status in ("OOM", "timeout") or _EXCLUSIVE_DEVICE in result.reason


class Untestable(HotlapError):
    """A commit cannot be checked out or built, or its suite is not valid."""


@dataclass(frozen=True)
class CheckoutSetup:
    tree: WorkingTree
    suite_file: Path  # absolute, as the user has it
    python: str | None
    build: str | None  # a shell command, run at the top of each checkout
    tell: Callable[[str], None]


class BenchCheckout:
    """Until it is moved to a commit, it measures what is in its folder."""

    def __init__(self, setup: CheckoutSetup, root: Path, runner: CellRunner) -> None:
        self._setup, self._root, self._runner = setup, root, runner

    @property
    def cells(self) -> list[Cell]:
        return list(self._tasks())

    def move_to(self, commit: str, *, with_edits: bool = False) -> None:
        """`with_edits` adds the user's uncommitted work."""
        try:
            _check_out(self._setup.tree, commit, self._root)
            if with_edits:
                _copy_edits(self._setup.tree, self._root)
            self._build()
            self._tasks()
        except (HotlapError, OSError) as error:
            raise Untestable(f"cannot measure {commit[:10]}: {error}") from None

    def measure(self, cells: Sequence[Cell]) -> list[CellResult]:
        """One process for each of the cells that this commit's suite has."""
        return [self._runner.run(task) for task in self._chosen(cells)]

    def paired_with(self, new: "BenchCheckout") -> PairedRun:
        def lockstep(cell: Cell, new_leads: bool) -> tuple[CellResult, CellResult] | None:
            if not new_leads:
                return self._lead(new, cell)
            both = new._lead(self, cell)
            return both[::-1] if both else None

        return PairedRun(self.measure, new.measure, lockstep)

    def _lead(self, other: "BenchCheckout", cell: Cell) -> tuple[CellResult, CellResult] | None:
        """Only Hotlap's own worker knows how to take turns."""
        both = self._chosen([cell]) + other._chosen([cell])
        tasks = [task for task in both if not task.skip and task.source.kind != "command"]
        if len(tasks) < 2 or cell.kind != "performance":
            return None
        return self._runner.run_in_lockstep(tasks[0], other._runner, tasks[1])

    def _chosen(self, cells: Sequence[Cell]) -> list[Task]:
        tasks = self._tasks()
        chosen = with_skips([tasks[cell] for cell in cells if cell in tasks])
        return [self._adapted(task) for task in chosen]

    def _tasks(self) -> dict[Cell, Task]:
        """A commit from before the suite was written gets the user's."""
        folder = _suite_folder(self._setup, self._root)
        folder.mkdir(parents=True, exist_ok=True)
        own = folder / self._setup.suite_file.name
        is_own = own.is_file() and self._setup.suite_file.is_relative_to(self._setup.tree.root)
        matrix = load_matrix(own if is_own else self._setup.suite_file)
        return {task.cell: task for task in matrix.tasks}

    def _adapted(self, task: Task) -> Task:
        """What git does not hold stays the user's. What it holds wins over an editable install."""
        options, source, users = task.options, task.source, self._setup.suite_file.parent
        here = _suite_folder(self._setup, self._root)
        if options.python and not (here / options.python).exists():
            options = replace(options, python=python_for(task, users, None))
        if source.checkout and not (here / source.checkout).exists():
            source = replace(source, checkout=str(users / source.checkout))
        if self._root != self._setup.tree.root:
            inherited = options.env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")
            folders = filter(None, (str(self._root / "src"), str(self._root), inherited))
            options = replace(options, env=options.env | {"PYTHONPATH": os.pathsep.join(folders)})
        return replace(task, options=options, source=source)

    def _build(self) -> None:
        if not self._setup.build:
            return
        with tempfile.TemporaryFile() as log:
            status = subprocess.call(
                ["sh", "-c", self._setup.build],
                cwd=self._root,
                env=git_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            log.seek(max(0, log.tell() - 500))
            said = log.read().decode(errors="replace").strip()
        if status:
            raise HotlapError(f"the build exited with {status}" + (f": {said}" if said else ""))


@contextlib.contextmanager
def open_checkout(setup: CheckoutSetup) -> Iterator[BenchCheckout]:
    with tempfile.TemporaryDirectory(prefix="hotlap-checkout-", ignore_cleanup_errors=True) as made:
        root = Path(made).resolve() / setup.tree.root.name
        with open_cell_runner(_suite_folder(setup, root), setup.python, None, setup.tell) as runner:
            yield BenchCheckout(setup, root, runner)


@contextlib.contextmanager
def open_working_tree(setup: CheckoutSetup) -> Iterator[BenchCheckout]:
    with open_cell_runner(setup.suite_file.parent, setup.python, None, setup.tell) as runner:
        yield BenchCheckout(setup, setup.tree.root, runner)


def _suite_folder(setup: CheckoutSetup, root: Path) -> Path:
    """A suite from outside the repository runs at its top."""
    folder = setup.suite_file.parent
    is_inside = folder.is_relative_to(setup.tree.root)
    return root / folder.relative_to(setup.tree.root) if is_inside else root


def _check_out(tree: WorkingTree, commit: str, root: Path) -> None:
    """Ignored files stay, so that builds are incremental."""
    if not (root / ".git").exists():
        _borrow_objects(tree, root)
    git(root, "-c", "core.hooksPath=/dev/null", "checkout", "-qf", "--detach", commit)
    git(root, "clean", "-qfd")
    # Python trusts these by size and by time to the second, which two commits may share.
    git(root, "clean", "-qfx", "--", "*.pyc")
    for path, submodule in tree.submodules().items():
        if pinned := git(root, "rev-parse", "-q", "--verify", f"HEAD:{path}", check=False):
            _check_out(submodule, pinned, root / path)


def _copy_edits(tree: WorkingTree, root: Path) -> None:
    submodules = tree.submodules()
    for path in (*tree.status.changed, *tree.status.untracked):
        own, copy = tree.root / path, root / path
        if submodule := submodules.get(path):
            _check_out(submodule, submodule.status.head, copy)
            _copy_edits(submodule, copy)
            continue
        if copy.is_symlink() or copy.is_file():
            copy.unlink()
        elif copy.is_dir() and not own.is_dir():
            shutil.rmtree(copy)
        if own.is_symlink() or own.is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(own, copy, follow_symlinks=False)


def _borrow_objects(tree: WorkingTree, root: Path) -> None:
    if tree.common_dir is None:
        raise HotlapError(f"{tree.root} is not a git repository")
    root.mkdir(parents=True, exist_ok=True)
    hashes = tree.config.get("extensions.objectformat", "sha1")
    git(root, "init", "-q", "--template=", f"--object-format={hashes}")
    (root / ".git/objects/info/alternates").write_bytes(bytes(tree.common_dir / "objects") + b"\n")
    if (tree.common_dir / "shallow").exists():
        shutil.copy(tree.common_dir / "shallow", root / ".git")
