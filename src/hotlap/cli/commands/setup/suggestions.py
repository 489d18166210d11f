"""The words that could finish a half-typed command line. Nothing on that line is carried out."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import click
from click.shell_completion import split_arg_string

from hotlap.common.errors import HotlapError
from hotlap.config import state_home
from hotlap.source.workflow_files import WorkflowFiles, find_workflows
from hotlap.source.working_tree import WorkingTree
from hotlap.store.database import Database
from hotlap.store.history import find_run, list_runs, read_run
from hotlap.workflow.model import Workflow

_CURSOR = "\0"
_MAX_RUNS = 20


def suggestions(root: click.Context, line: str) -> list[str]:
    """None, where the shell should offer files."""
    *words, last = split_arg_string(line + _CURSOR)
    words, last = words[1:], last.removesuffix(_CURSOR)
    if last.startswith("--") and "=" in last:
        flag, _, last = last.partition("=")
        words.append(flag)
    try:
        found = dict.fromkeys(_candidates(root, words, last))
    except (HotlapError, click.UsageError):
        return []
    return [word for word in found if word.startswith(last) and word.isprintable()]


def _candidates(root: click.Context, words: list[str], last: str) -> Iterable[str]:
    command: click.Command | None = root.command
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command, words = command.get_command(root, words[0]), words[1:]
    if command is None or "--" in words:
        return []
    options = {
        name: one
        for one in command.get_params(root)
        if isinstance(one, click.Option) and not one.hidden
        for name in (*one.opts, *one.secondary_opts)
    }
    valued = {name for name, one in options.items() if not one.is_flag}
    if words and words[-1] in valued:
        return _values(options[words[-1]], words)
    if last.startswith("-"):
        return options
    if isinstance(command, click.Group):
        return command.list_commands(root)
    given = sum(before not in valued and word[:1] != "-" for before, word in pairwise(["", *words]))
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    return _values(arguments[given], words) if given < len(arguments) else []


def _values(parameter: click.Parameter, words: list[str]) -> Iterable[str]:
    if isinstance(parameter.type, click.Choice):
        return map(str, parameter.type.choices)
    source = _SOURCES.get(parameter.name or "")
    return source(words) if source else []


def _tree(words: list[str]) -> tuple[Path, WorkingTree]:
    named = [word for before, word in pairwise(words) if before in ("-C", "--directory")]
    folder = Path(os.path.expanduser(named[-1]) if named else ".")
    return folder, WorkingTree.find(folder)


def _workflow_paths(words: list[str]) -> list[str]:
    folder, tree = _tree(words)
    return [os.path.relpath(file, folder) for file in find_workflows(tree.root)]


def _workflows(words: list[str]) -> Iterator[Workflow]:
    folder, tree = _tree(words)
    named = [folder / word for before, word in pairwise(words) if before in ("-W", "--workflows")]
    for path in named or [tree.root]:
        for file in find_workflows(path):
            with contextlib.suppress(HotlapError):
                yield WorkflowFiles(tree.root, tree.root).parse(file)


@contextlib.contextmanager
def _history() -> Iterator[Database]:
    if not state_home().is_dir():
        raise HotlapError("there are no runs yet")
    with contextlib.closing(Database(state_home())) as database:
        yield database


def _runs(words: list[str]) -> list[str]:
    with _history() as database:
        own = list_runs(database, _MAX_RUNS, _tree(words)[1].identity)
        return ["last", *(str(run.id) for run in own or list_runs(database, _MAX_RUNS))]


def _jobs_of_run(words: list[str]) -> list[str]:
    name = next(filter(str.isdecimal, words), "last")
    with _history() as database:
        run = read_run(database, find_run(database, name, _tree(words)[1].identity))
    return [job.id for job in run.jobs]


# By the parameter's name, so that any command's RUN or JOB completes.
_SOURCES: dict[str, Callable[[list[str]], Iterable[str]]] = {
    "event": lambda words: (event for one in _workflows(words) for event in one.triggers),
    "jobs": lambda words: (job for one in _workflows(words) for job in one.jobs),
    "workflows": _workflow_paths,
    "run": _runs,
    "job": _jobs_of_run,
}
