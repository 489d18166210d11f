"""Reads a repository's workflows at a commit, straight from the mirror."""

from functools import lru_cache

from hotlap.common.errors import InvalidInput, Position, invalid
from hotlap.common.text import MAX_BYTES, decode
from hotlap.source.mirror import Mirror
from hotlap.workflow.calls import Loader, resolve_calls
from hotlap.workflow.model import Origin, Reference, Workflow
from hotlap.workflow.parser import parse_workflow


class WorkflowLoader:
    def __init__(self, mirror: Mirror, folder: str) -> None:
        self._mirror = mirror
        self._folder = folder
        self.workflows = lru_cache(maxsize=8)(self._workflows)
        self._parsed = lru_cache(maxsize=512)(self._parse)  # Few commits change a workflow.

    def resolved(self, workflow: Workflow, sha: str, fetch: Loader) -> Workflow:
        def called(reference: Reference, origin: Origin | None) -> Workflow | None:
            if origin or reference.kind == "remote":
                return fetch(reference, origin)
            if not (blob := self._mirror.files(sha, reference.path).get(reference.path)):
                raise invalid(reference.at, f'"{reference.text}" does not exist; correct the path')
            if isinstance(parsed := self._parsed(reference.path, blob), InvalidInput):
                raise InvalidInput(parsed.problems)
            return parsed

        return resolve_calls(workflow, called)

    def _workflows(self, sha: str) -> dict[str, Workflow | InvalidInput]:
        files = self._mirror.files(sha, f"{self._folder}/") if sha else {}
        named = (path for path in files if path.endswith((".yml", ".yaml")) and path.isprintable())
        return {path: self._parsed(path, files[path]) for path in named}

    def _parse(self, path: str, blob: str) -> Workflow | InvalidInput:
        if (data := self._mirror.read(blob, MAX_BYTES)) is None:
            return invalid(Position(path), "the file is too large for a workflow; shorten it")
        try:
            return parse_workflow(decode(data, path), path)
        except InvalidInput as error:
            return InvalidInput(error.problems)
