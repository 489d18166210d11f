"""Reads the repository that stands in for GitHub's, with git's plumbing."""

import re
import subprocess
from typing import NamedTuple

from hotlap.common.deadlines import DISK_WORK_SECONDS, run_within
from hotlap.source.git import git_environment

_COMMIT = "--format=%H%x00%T%x00%P%x00%an%x00%ae%x00%at%x00%cn%x00%ce%x00%ct%x00%B%x00"
_DIFF = ("diff-tree", "-r", "-M", "--no-ext-diff", "--no-textconv", "--no-commit-id", "--root")
_STATUSES = {"A": "added", "D": "removed", "M": "modified", "R": "renamed", "T": "changed"}


class MissingObject(Exception):
    """The repository has no such ref, commit or path."""


class Signature(NamedTuple):
    name: str
    email: str
    time: int


class GitCommit(NamedTuple):
    sha: str
    tree: str
    parents: list[str]
    author: Signature
    committer: Signature
    message: str


class GitRef(NamedTuple):
    name: str
    type: str
    sha: str
    commit: str  # differs from `sha` for an annotated tag


class TreeEntry(NamedTuple):
    mode: str
    type: str
    sha: str
    size: int
    path: str


class ChangedFile(NamedTuple):
    status: str
    sha: str
    path: str
    old_path: str
    patch: str  # its hunks; empty for a binary file

    def count(self, sign: str) -> int:
        return self.patch.count(f"\n{sign}")


class GitObjects:
    def __init__(self, origin: str) -> None:
        self._origin = origin

    def resolve(self, name: str, kind: str = "commit") -> str:
        return self._text("rev-parse", "--verify", "--end-of-options", f"{name}^{{{kind}}}").strip()

    def refs(self) -> list[GitRef]:
        layout = "--format=%(refname) %(objecttype) %(objectname) %(*objectname)"
        rows = (line.split(" ") for line in self._text("for-each-ref", layout).split("\n")[:-1])
        return [GitRef(name, kind, sha, peeled or sha) for name, kind, sha, peeled in rows]

    def commit(self, name: str) -> GitCommit:
        return self.log("-1", self.resolve(name))[0]

    def log(self, *options: str, path: str = "") -> list[GitCommit]:
        """The newest first."""
        text = self._text("rev-list", _COMMIT, *options, "--", *filter(None, [path]))
        values = text.split("\0")
        return [_commit(*values[at : at + 10]) for at in range(0, len(values) - 1, 10)]

    def count(self, *revisions: str) -> int:
        return int(self._text("rev-list", "--count", *revisions))

    def merge_base(self, one: str, other: str) -> str:
        return self._text("merge-base", self.resolve(one), self.resolve(other)).strip()

    def entries(self, tree: str, *options: str, path: str = "") -> list[TreeEntry]:
        listed = self._text("ls-tree", "-zl", *options, tree, "--", *filter(None, [path]))
        rows = (line.partition("\t") for line in listed.split("\0")[:-1])
        facts = ((*facts.split(), name) for facts, _, name in rows)
        return [TreeEntry(m, t, sha, int(size.strip("-") or 0), p) for m, t, sha, size, p in facts]

    def content(self, sha: str, kind: str = "blob") -> bytes:
        return self._run("cat-file", kind, self.resolve(sha, kind))

    def diff(self, *commits: str) -> bytes:
        """Between two commits, or of one that has no parent."""
        return self._run(*_DIFF, "-p", *commits)

    def changed_files(self, *commits: str) -> list[ChangedFile]:
        patches = iter(re.split(r"(?m)^diff --git ", self.diff(*commits).decode(errors="replace")))
        next(patches)
        words, files = iter(self._text(*_DIFF, "-z", *commits).split("\0")[:-1]), []
        for facts in words:
            *_, old, new, letters = facts.split()
            old_path, patch = next(words), next(patches)
            path = next(words) if letters[0] == "R" else old_path
            if letters == "T":  # Git shows it as one file removed and another added.
                patch = next(patches)
            _, start, hunks = patch.partition("\n@@ ")
            patch = (start + hunks).strip("\n")
            sha = old if letters == "D" else new
            files.append(ChangedFile(_STATUSES[letters[0]], sha, path, old_path, patch))
        return files

    def _text(self, *arguments: str) -> str:
        return self._run(*arguments).decode(errors="replace")

    def _run(self, *arguments: str) -> bytes:
        argv = ["git", f"--git-dir={self._origin}", "--literal-pathspecs", *arguments]
        done = run_within(DISK_WORK_SECONDS, argv, env=git_environment(), stdin=subprocess.DEVNULL)
        if done.returncode:
            raise MissingObject(done.stderr.decode(errors="replace"))
        return bytes(done.stdout)


def _commit(header: str, tree: str, parents: str, *rest: str) -> GitCommit:
    author, committer = (Signature(rest[at], rest[at + 1], int(rest[at + 2] or 0)) for at in (0, 3))
    return GitCommit(header.split()[-1], tree, parents.split(), author, committer, rest[6].strip())
