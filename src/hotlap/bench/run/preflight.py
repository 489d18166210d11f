"""Checks what a suite refers to, its Pythons, files and checkouts, before any model loads."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hotlap.bench.suite.model import ModelSource, Task
from hotlap.checks.environment.packages import find_python
from hotlap.common.errors import HotlapError, Position, Problems, suggest


def python_for(task: Task, folder: Path, named: str | None) -> str:
    """The suite's own, else the one `named` on the command line, else the first on PATH."""
    if task.options.python:
        own = os.path.expanduser(task.options.python)
        named = str(folder / own) if (folder / own).exists() else own
    if found := find_python(named, os.environ):
        return os.path.abspath(found)  # Not resolved: an environment's python is a link.
    if task.source.kind == "command":
        return "python"
    raise HotlapError("no Python is on PATH; name one with --python")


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
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError:
        return b""
    return b"" if done.returncode else done.stdout
