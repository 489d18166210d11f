"""Presents a commit in a mirror as a clean working tree, so that both are run in the same way."""

from collections.abc import Mapping
from pathlib import Path

from hotlap.planning.plan import RunSource
from hotlap.source.git import git
from hotlap.source.working_tree import GitStatus, WorkingTree


class CommitTree(WorkingTree):
    def __init__(self, source: RunSource, mirror: Path, refs: Mapping[str, str]) -> None:
        super().__init__(mirror, mirror, mirror)
        self._source = source
        self.status = GitStatus(source.sha, "", "", [], [])
        self.refs = dict(refs)
        self.default_branch = source.default_branch
        self.remote = "origin"
        self.config = {}

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def server_url(self) -> str:
        return self._source.server_url

    @property
    def identity(self) -> str:
        return self._source.identity

    def git(self, *arguments: str, check: bool = True) -> str:
        return git(self.root, *arguments, check=check, env={"GIT_DIR": "."})

    def merge_base(self, revision: str) -> str:
        return revision and self.git("merge-base", self._source.sha, revision, check=False)

    def submodules(self) -> dict[str, WorkingTree]:
        return {}
