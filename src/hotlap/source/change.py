"""The change that an event is about: its ref, its base, its commits and its files."""

import getpass
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.source.git import git
from hotlap.source.working_tree import WorkingTree

NO_COMMIT = "0" * 40
PULL_REQUEST_EVENTS = (
    "pull_request",
    "pull_request_target",
    "pull_request_review",
    "pull_request_review_comment",
)
_MAX_COMMITS = 20
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|[/.]$|\.lock(/|$)")


def short_name(ref: str) -> str:
    return re.sub(r"^refs/(heads|tags|pull)/", "", ref)


def is_valid_ref(ref: str) -> bool:
    return not _BAD_REF.search(ref)


def qualified(ref: str, tree: WorkingTree) -> str:
    is_tag = f"refs/tags/{ref}" in tree.refs and f"refs/heads/{ref}" not in tree.refs
    whole = ref if ref.startswith("refs/") else f"refs/{'tags' if is_tag else 'heads'}/{ref}"
    if not is_valid_ref(whole):
        raise HotlapError(f'"{ref}" is not a valid ref; give one like main or refs/tags/v1.0')
    return whole


class CodeChange(Struct, dict=True):
    tree: WorkingTree
    event: str
    sha: str
    objects: Path  # a repository that has the commit
    ref: str  # the branch or tag that holds the change
    named_base: str = ""
    named_files: tuple[str, ...] | None = None
    merge: str = ""  # a pull request's merge commit, if that is not `sha`

    @property
    def base_branch(self) -> str:
        base = short_name(self.named_base).removeprefix(f"{self.tree.remote}/")
        return base or self.tree.default_branch

    @cached_property
    def base_tip(self) -> str:
        """What the change is compared with. Empty if there is nothing."""
        tree = self.tree
        if self.named_base:
            named = ("rev-parse", "--verify", "-q", "--end-of-options", f"{self.named_base}^0")
            return tree.tip_of(short_name(self.named_base)) or tree.git(*named, check=False)
        upstream = tree.status.upstream if self.event == "push" else ""
        return (upstream and tree.tip_of(upstream)) or tree.tip_of(tree.default_branch)

    @property
    def base_sha(self) -> str:
        return self.base_tip or self.tree.status.head or self.sha

    @property
    def remote_tip(self) -> str:
        """Where the branch was last pushed to. Empty if it never was."""
        return self.tree.refs.get(f"refs/remotes/{self.tree.remote}/{short_name(self.ref)}", "")

    @property
    def earlier_head(self) -> str:
        """The branch before its latest push: the remote's, or else without its last commit."""
        if self.remote_tip not in ("", self.sha):
            return self.remote_tip
        return self.commits[-2]["id"] if len(self.commits) > 1 else self.merge_base or NO_COMMIT

    @cached_property
    def line_counts(self) -> tuple[int, int]:
        """Added and deleted. A partial clone may be unable to tell, which counts as none."""
        query = ("diff-tree", "-r", "-M", "--numstat", self.merge_base or self.sha, self.sha)
        listed = git(self.objects, *query, env=self._git_env, check=False)
        counts = re.findall(r"(?m)^(\d+)\t(\d+)\t", listed)
        return sum(int(added) for added, _ in counts), sum(int(gone) for _, gone in counts)

    @cached_property
    def merge_base(self) -> str:
        return self.tree.merge_base(self.base_tip)

    @cached_property
    def files(self) -> tuple[str, ...]:
        if self.named_files is not None:
            return self.named_files
        return tuple(self.tree.changed_since(self.merge_base))

    @cached_property
    def commits(self) -> list[dict[str, Any]]:
        """As a push payload lists them, oldest first. The last is the head, new or not."""
        if self.sha == NO_COMMIT:
            return []
        layout = "--format=%H%n%T%n%cI%n%an%n%ae%n%cn%n%ce%n%B"
        since = [f"^{self.merge_base}"] if self.merge_base not in ("", self.sha) else ["-1"]
        options = ("-z", "--no-show-signature", f"-{_MAX_COMMITS}", layout, *since, self.sha, "--")
        entries = git(self.objects, "log", *options, env=self._git_env).split("\0")[:-1]
        return [self._commit(*entry.split("\n", 7)) for entry in reversed(entries)]

    @cached_property
    def commit_count(self) -> int:
        if len(self.commits) < _MAX_COMMITS:
            return len(self.commits)
        span = f"{self.merge_base}..{self.sha}"
        return int(git(self.objects, "rev-list", "--count", span, "--", env=self._git_env))

    @property
    def _git_env(self) -> dict[str, str]:
        return {} if self.objects == self.tree.root else {"GIT_DIR": str(self.objects)}

    @cached_property
    def actor(self) -> str:
        """The GitHub login if git's settings give it away, or else the name on this machine."""
        email = self.tree.config.get("user.email", "")
        noreply = re.fullmatch(r"(?:\d+\+)?(.+)@users\.noreply\.github\.com", email)
        try:
            return (
                self.tree.config.get("github.user") or (noreply and noreply[1]) or getpass.getuser()
            )
        except (KeyError, OSError):
            return "hotlap"

    def _commit(self, sha: str, tree: str, time: str, *rest: str) -> dict[str, Any]:
        author, author_email, committer, committer_email, message = map(printable, rest)
        return {
            "id": sha,
            "tree_id": tree,
            "distinct": True,
            "message": message.strip(),
            "timestamp": time,
            "url": f"{self.tree.server_url}/{self.tree.name}/commit/{sha}",
            "author": {"name": author, "email": author_email},
            "committer": {"name": committer, "email": committer_email},
        }


def printable(text: str) -> str:
    """Old commits may hold bytes that are not UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
