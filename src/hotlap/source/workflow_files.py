"""Finds workflow files, and loads them together with the local workflows that they call."""

import contextlib
import os
from pathlib import Path

from hotlap.common.errors import HotlapError, InvalidInput, invalid
from hotlap.common.text import read_text
from hotlap.source.working_tree import WORKFLOWS
from hotlap.workflow.action import MANIFEST_NAMES, Action, parse_action
from hotlap.workflow.calls import Loader, resolve_calls
from hotlap.workflow.model import Origin, Reference, Workflow
from hotlap.workflow.parser import parse_workflow


def find_workflows(path: Path) -> list[Path]:
    """A file itself, or the workflows directly in a repository's folder or any other."""
    if path.is_file():
        return [path]
    folder = next((f for f in (path / WORKFLOWS, path / "workflows") if f.is_dir()), path)
    if not folder.is_dir():
        raise HotlapError(f"{path} does not exist; name a workflow file or a folder of them")
    return sorted(f for f in folder.iterdir() if f.suffix in (".yml", ".yaml") and f.is_file())


def load_workflow(path: str | os.PathLike[str]) -> Workflow:
    """The workflow in a file. Raises HotlapError with all its mistakes; fetches nothing."""
    file = Path(path)
    return WorkflowFiles(repository_of(file), Path()).load(file)


def find_action(folder: Path) -> Action | None:
    """For looking ahead. The job that comes to a missing or invalid one says what is wrong."""
    for file in (folder / name for name in MANIFEST_NAMES):
        with contextlib.suppress(InvalidInput):
            return parse_action(read_text(file), file.name)
    return None


def repository_of(file: Path) -> Path:
    """The folder that a workflow's ./ refers to, written as `file` is: relative or absolute."""
    folder = file.absolute().parent
    root = folder.parents[1] if folder.match(WORKFLOWS) else folder
    return root if file.is_absolute() else Path(os.path.relpath(root))


class WorkflowFiles:
    """The workflows of one repository. Each file is parsed once."""

    def __init__(self, root: Path, shown_from: Path) -> None:
        self._root = root
        self._shown_from = shown_from.absolute()
        self._parsed: dict[str, Workflow | InvalidInput] = {}

    def parse(self, file: Path) -> Workflow:
        """The file alone, with its calls unresolved."""
        whole = Path(os.path.abspath(file))
        inside = whole.is_relative_to(self._shown_from)
        name = str(whole.relative_to(self._shown_from) if inside else file)
        if name not in self._parsed:
            try:
                self._parsed[name] = parse_workflow(read_text(file, name), name)
            except InvalidInput as error:
                self._parsed[name] = error
        if isinstance(parsed := self._parsed[name], InvalidInput):
            raise parsed
        return parsed

    def load(self, file: Path, fetch: Loader | None = None) -> Workflow:
        """Without `fetch`, calls to other repositories stay unresolved."""

        def called(reference: Reference, origin: Origin | None) -> Workflow | None:
            if origin or reference.kind == "remote":
                return fetch(reference, origin) if fetch else None
            if not (self._root / reference.path).is_file():
                raise invalid(reference.at, f'"{reference.text}" does not exist; correct the path')
            return self.parse(self._root / reference.path)

        return resolve_calls(self.parse(file), called)
