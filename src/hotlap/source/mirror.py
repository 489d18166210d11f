"""The server's bare copy of a repository. Its methods block, and are for worker threads."""

import base64
import contextlib
import os
import re
import shutil
import threading
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from hotlap.common.deadlines import DISK_WORK_SECONDS, run_within
from hotlap.common.errors import HotlapError
from hotlap.source.git import (
    GitError,
    commit_merge,
    git,
    git_environment,
    git_with_remote,
    null_separated,
)
from hotlap.source.pull_refs import OWN_MERGES, PullRefs, RefTip

_OWN_REFS = ("refs/heads/", "refs/tags/")
_REFSPECS = tuple(f"+{kind}*:{kind}*" for kind in _OWN_REFS)
# By itself, ssh would wait for ever at a question on the terminal, or on a dead connection.
_IMPATIENT_SSH = "ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=20"
_NOT_UTF8 = re.compile("[\ud800-\udfff]")  # Such a name could not be stored or sent.
_COMMIT = re.compile(r"[0-9a-f]{40}")
# In what git says. They only decide whether to check the mirror, which takes long in a large one.
SIGNS_OF_DAMAGE = re.compile(
    rb"object file |corrupt|inflate: |packfile |index file |bad (object|tree|config)|not a tree"
    rb"|not a git repo|unable to (read|unpack)|did not send all necessary|has no commit"
    rb"|cannot lock ref|invalid (object|sha1)|[Cc]ould not read [0-9a-f]{40}"
)


class Unreachable(HotlapError):
    """The remote did not answer. It may later."""


def clear_locks(folder: Path) -> None:
    """A git that was killed leaves them, and no fetch would work again. None may be running."""
    for lock in (*folder.glob("*.lock"), *folder.glob("refs/**/*.lock")):
        lock.unlink(missing_ok=True)


def discard_if_damaged(folder: Path) -> bool:
    """Checks every object. A mirror that fails is removed, since it can be fetched again."""
    if not folder.exists():
        return False
    try:
        git(folder, "fsck", "--no-dangling", env={"GIT_DIR": "."})
    except GitError as error:
        # It also fails for old commits with odd dates or authors, which do no harm.
        if not error.cause or SIGNS_OF_DAMAGE.search(error.cause.encode()):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder.rename(folder.with_suffix(f".{os.urandom(4).hex()}")))
            return True
    return False


class Mirror:
    def __init__(self, folder: Path, url: str = "") -> None:
        self.folder = folder
        self._url = url
        self._fetching = threading.Lock()
        self._is_emptied = False
        self.default_branch: str = "main"
        try:
            self._open()
        except GitError:
            if not discard_if_damaged(folder):
                raise
            self._open()

    @property
    def is_missing(self) -> bool:
        """Its folder was removed, and no fetch has filled it again."""
        return self._is_emptied or not self._has_folder

    def git(self, *arguments: str, check: bool = True, env: dict[str, str] | None = None) -> str:
        return git(self.folder, *arguments, check=check, env={"GIT_DIR": ".", **(env or {})})

    @property
    def default_tip(self) -> str:
        return self.refs.get(f"refs/heads/{self.default_branch}", "")

    def commit(self, name: str) -> str:
        """The commit that a SHA or a whole ref leads to. Empty if the mirror lacks it."""
        sha = self.refs.get(name, name)
        if not _COMMIT.fullmatch(sha):
            return ""
        return self.git("rev-parse", "-q", "--verify", f"{sha}^{{commit}}", check=False)

    def remote_refs(self, token: str) -> dict[str, str]:
        """The remote's branches, tags and pull requests. Also takes over its default branch."""
        patterns = ("HEAD", "refs/heads/*", "refs/tags/*", "refs/pull/*")
        listed = self._ask(token, "ls-remote", "--symref", "--", self._url, *patterns)
        refs = {}
        for target, _, name in (line.partition("\t") for line in listed.split("\n")):
            if target.startswith("ref: ") and name == "HEAD":
                self.set_default_branch(target.removeprefix("ref: refs/heads/"))
            elif name.startswith((*_OWN_REFS, "refs/pull/")) and not name.endswith("^{}"):
                refs[name] = target
        return refs

    def set_default_branch(self, branch: str) -> None:
        if branch != self.default_branch:
            self.git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
            self.default_branch = branch

    def fetch(self, token: str, pulls: Iterable[int] = ()) -> None:
        """The branches and tags, and the refs of those pull requests."""
        refspecs = (*_REFSPECS, *(f"+refs/pull/{one}/*:refs/pull/{one}/*" for one in pulls))
        with self._fetching:
            if not self._has_folder:
                self._is_emptied = True
                self._create()
            self._ask(token, "fetch", "-q", "--prune", "--no-tags", "--", self._url, *refspecs)
            self._read_refs()
            self._is_emptied = False

    def obtain(self, token: str, sha: str) -> str:
        """A commit that no branch has: a fork's, or one that was pushed over."""
        if found := self.commit(sha):
            return found
        if _COMMIT.fullmatch(sha):
            with self._fetching, contextlib.suppress(Unreachable):
                self._ask(token, "fetch", "-q", "--no-tags", "--", self._url, sha)
        if found := self.commit(sha):
            return found
        # Is it only that the remote is down?
        self._ask(token, "ls-remote", "--", self._url, "HEAD")
        raise HotlapError(f'the repository has no commit "{sha}"')

    def merge(self, base: str, head: str) -> str:
        """The same two commits always give the same one. Empty if they conflict."""
        try:
            tree = self.git("merge-tree", "--write-tree", "--no-messages", base, head)
        except GitError as error:
            if "usage:" in error.cause or "unknown rev --write-tree" in error.cause:
                raise HotlapError("merging a pull request needs git 2.38 or newer") from None
            if error.cause and "unrelated histories" not in error.cause:  # A conflict is silent.
                raise
            return ""
        return commit_merge(self.folder, base, head, tree)

    def keep_merge(self, pull: int, sha: str) -> None:
        with self._fetching:
            self.git("update-ref", f"{OWN_MERGES}/{pull}", sha)
            self._read_refs()

    def merge_base(self, one: str, other: str) -> str:
        return one and other and self.git("merge-base", one, other, check=False)

    def changed_files(self, base: str, sha: str) -> list[str]:
        """Without a base, all of them."""
        command = ("diff-tree", "--no-renames", base) if base else ("ls-tree",)
        return null_separated(self.git(command[0], "-r", "-z", "--name-only", *command[1:], sha))

    def files(self, sha: str, path: str) -> dict[str, str]:
        """The blobs at a path, or directly in one that ends with a slash. Links are left out."""
        listed = self.git("--literal-pathspecs", "ls-tree", "-z", sha, "--", path)
        entries = (entry.partition("\t") for entry in null_separated(listed))
        return {name: facts.split()[2] for facts, _, name in entries if facts.startswith("100")}

    def read(self, blob: str, limit: int) -> bytes | None:
        """None if it is larger than the limit."""
        if int(self.git("cat-file", "-s", blob, check=False) or 0) > limit:
            return None
        command = ["git", "--git-dir", str(self.folder), "cat-file", "blob", blob]
        return bytes(run_within(DISK_WORK_SECONDS, command, env=git_environment()).stdout)

    def known(self, objects: Iterable[str]) -> list[str]:
        """Those of the objects that are here."""
        asked = "".join(f"{sha}\n" for sha in objects if _COMMIT.fullmatch(sha))
        command = ["git", "--git-dir", str(self.folder), "cat-file", "--batch-check"]
        done = run_within(DISK_WORK_SECONDS, command, input=asked, text=True, env=git_environment())
        done.check_returncode()
        return [line[:40] for line in done.stdout.splitlines() if not line.endswith("missing")]

    @property
    def _has_folder(self) -> bool:
        return (self.folder / "ready").exists()

    def _open(self) -> None:
        if not self._has_folder:
            self._create()
        self._read_refs()

    def _create(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "--bare", "--template=", f"--initial-branch={self.default_branch}")
        # A rerun needs its commit, though a forced push or a merge left it without a ref.
        self.git("config", "gc.pruneExpire", "never")
        self.git("config", "gc.autoDetach", "false")
        (self.folder / "ready").touch()

    def _ask(self, token: str, *arguments: str) -> str:
        try:
            env = {"GIT_DIR": "."} | self._ssh | _credentials(token)
            return git_with_remote(self.folder, *arguments, env=env)
        except GitError as error:
            cause = re.sub(r"//[^/@\s]+@", "//", error.cause.partition("\n")[0])
            if re.search("could not read Username|Authentication failed", cause):
                cause = (
                    "it wants a login; set the secret HOTLAP_FORGE_TOKEN to a token that reads it"
                )
            raise Unreachable(f"cannot fetch the repository: {cause}") from None

    @cached_property
    def _ssh(self) -> dict[str, str]:
        is_chosen = {"GIT_SSH", "GIT_SSH_COMMAND"} & os.environ.keys()
        if is_chosen or self.git("config", "core.sshCommand", check=False):
            return {}
        return {"GIT_SSH_COMMAND": _IMPATIENT_SSH}

    def _read_refs(self) -> None:
        layout = "--format=%(refname) %(objectname) %(parent)"
        listed = self.git("for-each-ref", layout, *_OWN_REFS, "refs/pull", OWN_MERGES)
        rows = (line.split(" ") for line in listed.split("\n") if line)
        tips = {row[0]: RefTip(row[1], row[-1]) for row in rows if not _NOT_UTF8.search(row[0])}
        self.pulls = PullRefs(tips)
        self.refs = {name: tip.sha for name, tip in tips.items() if name.startswith(_OWN_REFS)}
        head = (self.folder / "HEAD").read_text().strip()
        self.default_branch = head.removeprefix("ref: refs/heads/")


def _credentials(token: str) -> dict[str, str]:
    """In the environment, since every user can read a command's arguments."""
    if not token:
        return {}
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        f"GIT_CONFIG_KEY_{count}": "http.extraHeader",
        f"GIT_CONFIG_VALUE_{count}": f"Authorization: Basic {basic}",
        "GIT_CONFIG_COUNT": str(count + 1),
    }
