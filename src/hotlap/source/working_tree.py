"""Reads the state of the user's repository. Nothing here writes to it."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.source.git import GitCall, GitError, git, null_separated

WORKFLOWS = ".github/workflows"
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}
_CONFIG = ("config", "-lz")
_REFS = (
    "for-each-ref",
    "--format=%(refname) %(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)",
    *("refs/heads", "refs/remotes", "refs/tags"),
)
_STATUS = (
    *("status", "--porcelain=v2", "--branch", "-z", "--no-renames", "--no-ahead-behind"),
    *("--untracked-files=all", "--ignore-submodules=none"),
)
_URL = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:[^@/]+@)?(?P<host>[^:/]+)(?P<port>:\d+(?=/))?[:/]+"
    r"(?:.*/)?(?P<name>[^/]+/[^/]+?)(?:\.git)?/?"
)


class Address:
    def __init__(self, url: str, folder_name: str) -> None:
        """A repository that is on no server is named after its folder."""
        self._parts = _URL.fullmatch(url) if ":" in url and not url.startswith("file:") else None
        self._folder_name = folder_name

    @property
    def is_hosted(self) -> bool:
        return self._parts is not None

    @property
    def name(self) -> str:
        """`owner/repo`."""
        if self._parts:
            return self._parts["name"]
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", self._folder_name).strip(".")
        return f"local/{plain or 'project'}"

    @property
    def server_url(self) -> str:
        parts = self._parts
        if parts and parts["scheme"] in ("http", "https"):
            return f"{parts['scheme']}://{parts['host']}{parts['port'] or ''}"
        # An SSH host may be an alias from the user's own SSH settings.
        is_enterprise = parts and "." in parts["host"] and "github.com" not in parts["host"]
        return f"https://{parts['host'] if parts and is_enterprise else 'github.com'}"


class GitStatus(NamedTuple):
    head: str  # empty before the first commit
    branch: str  # empty for a detached HEAD
    upstream: str
    changed: list[str]
    untracked: list[str]


class WorkingTree:
    """A project's folder. One that is not the top of a git repository has no history."""

    def __init__(self, root: Path, git_dir: Path | None = None, common: Path | None = None) -> None:
        self.root = root
        self.git_dir = git_dir
        self.common_dir = common  # differs from git_dir in a linked worktree
        self._asked: dict[tuple[str, ...], GitCall] = {}

    @classmethod
    def find(cls, folder: Path) -> "WorkingTree":
        """The nearest folder that has workflows or is the top of a repository."""
        folder = folder.resolve()
        if not folder.is_dir():
            raise HotlapError(f"{folder} is not a folder; check -C")
        for candidate in (folder, *folder.parents):
            if (candidate / ".git").exists():
                return cls.at(candidate)
            if (candidate / WORKFLOWS).is_dir():
                return cls(candidate)
        return cls(folder)

    @classmethod
    def at(cls, root: Path) -> "WorkingTree":
        if (usual := (root / ".git").resolve()).joinpath("objects").is_dir():
            return cls(root, usual, usual)  # Asking git would add 2% to a short run.
        folders = git(root, "rev-parse", "--git-dir", "--git-common-dir").split("\n")
        return cls(root, *((root / folder).resolve() for folder in folders))

    @contextlib.contextmanager
    def look_ahead(self) -> Iterator[None]:
        """Starts asking git what every run needs to know. In a large tree, that takes a while."""
        try:
            for question in (_STATUS, _CONFIG, _REFS) if self.git_dir else ():
                self._asked[question] = GitCall(self.root, question)
            yield
        finally:
            while self._asked:
                self._asked.popitem()[1].close()

    def git(self, *arguments: str, check: bool = True) -> str:
        if call := self._asked.pop(arguments, None):
            return call.output(check=check)
        return git(self.root, *arguments, check=check) if self.git_dir else ""

    @cached_property
    def status(self) -> GitStatus:
        headers = {}
        changed: list[str] = []
        untracked: list[str] = []
        for entry in null_separated(self.git(*_STATUS)):
            if entry[0] == "#":
                _, name, value = entry.split(" ", 2)
                headers[name] = "" if value in ("(initial)", "(detached)") else value
            else:
                path = entry.split(" ", _FIELDS_BEFORE_PATH[entry[0]])[-1]
                (untracked if entry[0] == "?" else changed).append(path)
        head, branch, upstream = (
            headers.get(f"branch.{n}", "") for n in ("oid", "head", "upstream")
        )
        return GitStatus(head, branch, upstream, changed, untracked)

    @cached_property
    def _settings(self) -> list[tuple[str, str]]:
        entries = (entry.partition("\n") for entry in null_separated(self.git(*_CONFIG)))
        return [(name, value) for name, _, value in entries]

    @cached_property
    def config(self) -> dict[str, str]:
        return dict(self._settings)

    @cached_property
    def url_rules(self) -> list[tuple[str, str]]:
        """Each `url.TARGET.insteadOf = START`."""
        rules = ((re.fullmatch(r"url\.(.+)\.insteadof", key), url) for key, url in self._settings)
        return [(match[1], start) for match, start in rules if match]

    @cached_property
    def refs(self) -> dict[str, str]:
        """Each ref's object, or for a symbolic ref the name of its target."""
        return dict(line.split(" ") for line in self.git(*_REFS).split("\n") if line)

    @cached_property
    def remote(self) -> str:
        names = [key[7:-4] for key in self.config if re.fullmatch(r"remote\..+\.url", key)]
        return "origin" if "origin" in names else next(iter(names), "")

    @cached_property
    def _address(self) -> Address:
        return Address(self.config.get(f"remote.{self.remote}.url", ""), self.root.name)

    @property
    def name(self) -> str:
        return self._address.name

    @property
    def server_url(self) -> str:
        return self._address.server_url

    @property
    def identity(self) -> str:
        """What caches and concurrency groups belong to. Clones of one repository share it."""
        if self._address.is_hosted:
            return f"{self.server_url}/{self.name}".lower()
        return str(self.root)

    @cached_property
    def default_branch(self) -> str:
        tracked = f"refs/remotes/{self.remote}/"
        if (target := self.refs.get(f"{tracked}HEAD", "")).startswith(tracked):
            return target.removeprefix(tracked)
        for prefix in (tracked, "refs/heads/"):
            for name in ("main", "master", self.config.get("init.defaultbranch", "")):
                if prefix + name in self.refs:
                    return name
        return self.status.branch or "main"

    @cached_property
    def ref(self) -> str:
        """The checked-out branch. For a detached HEAD, a tag or branch at that commit."""
        if self.status.branch:
            return f"refs/heads/{self.status.branch}"
        for kind in ("refs/tags", "refs/heads") if self.status.head else ():
            if found := self.git("for-each-ref", "--points-at=HEAD", "--format=%(refname)", kind):
                return found.split("\n")[-1]
        return f"refs/heads/{self.default_branch}"

    def tip_of(self, branch: str) -> str:
        """The branch's commit, as the remote has it if it does. The checked-out one is no base."""
        local = "" if branch == self.status.branch else f"refs/heads/{branch}"
        names = (f"refs/remotes/{self.remote}/{branch}", f"refs/remotes/{branch}", local)
        return next((self.refs[name] for name in names if name in self.refs), "")

    def merge_base(self, revision: str) -> str:
        return revision and self.git("merge-base", "HEAD", revision, check=False)

    def changed_since(self, commit: str) -> list[str]:
        """The files that differ from the commit. Without a commit, all of them."""
        if not self.git_dir:
            walked = ((Path(folder), names) for folder, _, names in os.walk(self.root))
            return [
                str((at / name).relative_to(self.root)) for at, names in walked for name in names
            ]
        if not commit:
            return null_separated(self.git("ls-files", "-z")) + self.status.untracked
        with tempfile.TemporaryDirectory() as scratch:
            # `git diff` refreshes the index, so it gets a copy.
            env = self.private_index(Path(scratch))
            options = ("--name-only", "-z", "--no-renames", "--no-relative", commit, "--")
            listed = git(self.root, "-c", "core.splitIndex=false", "diff", *options, env=env)
        return null_separated(listed) + self.status.untracked

    def private_index(self, folder: Path) -> dict[str, str]:
        """The variable that points git at a copy of the index."""
        if self.git_dir and (self.git_dir / "index").exists():
            shutil.copy2(self.git_dir / "index", folder / "index")  # Its time guards racy entries.
        return {"GIT_INDEX_FILE": str(folder / "index")}

    def submodules(self) -> dict[str, "WorkingTree"]:
        """Those that are checked out, by path."""
        if not (self.root / ".gitmodules").is_file():
            return {}
        query = ("config", "-zf", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
        found = {}
        for entry in null_separated(self.git(*query, check=False)):
            path = entry.partition("\n")[2]
            folder = (self.root / path).resolve()
            if self.root in folder.parents and (folder / ".git").exists():
                with contextlib.suppress(GitError):
                    found[path] = WorkingTree.at(folder)
        return found
