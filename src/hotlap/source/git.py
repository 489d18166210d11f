"""Runs git without touching the repository that it reads."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from hotlap.common.deadlines import DISK_WORK_SECONDS
from hotlap.common.errors import HotlapError

# Git sets these for its hooks, and Hotlap may be run from one.
_REPOSITORY_VARIABLES = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"}
)
# Only HTTP can tell that a transfer has stalled, so other remotes get a deadline.
_LISTING_SECONDS, _TRANSFER_SECONDS = 120, 2 * 60 * 60
_GIVE_UP_WHEN_STALLED = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60")
OWN_AUTHOR = {"NAME": "Hotlap", "EMAIL": "hotlap@localhost"}  # of the commits that Hotlap makes
QUIET_GIT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"}


class GitError(HotlapError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(f"git failed in {folder}: {cause}")
        self.cause = cause


def git_environment() -> dict[str, str]:
    kept = {name: text for name, text in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    return kept | QUIET_GIT


def git(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    check: bool = True,
    seconds: float = DISK_WORK_SECONDS,
) -> str:
    """Git's output without its last line end. Unless `check`, a failure gives no output."""
    return GitCall(folder, arguments, env).output(check=check, seconds=seconds)


class GitCall:
    """Git at work, beside whatever the caller does until it needs the output."""

    def __init__(
        self, folder: Path, arguments: Sequence[str], env: Mapping[str, str] | None = None
    ) -> None:
        self._folder = folder
        try:
            self._process = subprocess.Popen(
                ["git", "-C", str(folder), *arguments],
                env=git_environment() | dict(env or {}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except FileNotFoundError:
            raise HotlapError("git is not on PATH; install it") from None

    def output(self, *, check: bool = True, seconds: float = DISK_WORK_SECONDS) -> str:
        try:
            output, errors = self._process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise GitError(self._folder, f"it did not finish within {seconds:g} s") from None
        finally:
            self.close()
        if self._process.returncode and check:
            raise GitError(self._folder, errors.decode(errors="replace").strip())
        return "" if self._process.returncode else os.fsdecode(output).removesuffix("\n")

    def close(self) -> None:
        """Ends git, if it still runs."""
        with self._process:
            self._process.kill()


def git_with_remote(
    folder: Path, command: str, *arguments: str, env: Mapping[str, str] | None = None
) -> str:
    seconds = _LISTING_SECONDS if command == "ls-remote" else _TRANSFER_SECONDS
    return git(folder, *_GIVE_UP_WHEN_STALLED, command, *arguments, env=env, seconds=seconds)


def null_separated(output: str) -> list[str]:
    return output.split("\0")[:-1]


def config_section(key: str, value: str) -> str:
    """One setting, as a git config file spells it."""
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {quoted(subsection)}" if subsection else section
    plain = re.fullmatch(r"[\w/:*+@.-]+", value)
    return f"[{header}]\n\t{name} = {value if plain else quoted(value)}\n"


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def commit_merge(bare: Path, base: str, head: str, tree: str) -> str:
    """A pull request's merge commit. With its head's time, the same merge is the same commit."""
    env = {"GIT_DIR": "."}
    time = git(bare, "log", "-1", "--no-show-signature", "--format=%cI", head, "--", env=env)
    message, parents = ("-m", f"Merge {head} into {base}"), ("-p", base, "-p", head)
    env |= own_authorship(time)
    return git(bare, "commit-tree", "--no-gpg-sign", *message, *parents, tree, env=env)


def own_authorship(time: str) -> dict[str, str]:
    """The variables for a commit that Hotlap makes."""
    who = OWN_AUTHOR | {"DATE": time}
    return {f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who}
