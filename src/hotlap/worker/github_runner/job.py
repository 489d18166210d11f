"""What GitHub's runner says of the job that it was given, and how far that job is trusted."""

import hashlib
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from hotlap.planning.plan import RunSource, Trust
from hotlap.source.ancestry import Ancestor
from hotlap.source.payloads import text_at
from hotlap.store.github_runs import GitHubRun
from hotlap.worker.machine import downloads_owner

CONTEXT_KEYS = (
    *("server_url", "repository", "workflow", "workflow_ref", "job", "event_name", "ref", "sha"),
    *("run_id", "run_number", "run_attempt"),
)


class GitHubJob(Struct, frozen=True):
    name: str
    github: Mapping[str, Any]  # its context: `CONTEXT_KEYS` and the event

    @property
    def identity(self) -> str:
        return f"{self.github['server_url']}/{self.github['repository']}".lower()

    @property
    def run_url(self) -> str:
        return "{server_url}/{repository}/actions/runs/{run_id}".format_map(self.github)

    @property
    def workflow_path(self) -> str:
        own = self.github["workflow_ref"].removeprefix(f"{self.github['repository']}/")
        return str(own.partition("@")[0] or self.github["workflow"])

    @property
    def default_branch(self) -> str:
        """Empty if it is not known. A schedule's event may not say, but always runs there."""
        if self.github["event_name"] == "schedule":
            return str(self.github["ref"].removeprefix("refs/heads/"))
        return self._event("repository", "default_branch")

    @property
    def trust(self) -> Trust:
        head = self._event("pull_request", "head", "repo", "full_name")
        is_own = head.lower() == self.github["repository"].lower()
        return "fork" if self._event("pull_request", "number") and not is_own else "own"

    @property
    def downloads_owner(self) -> str:
        name, server, sha = (self.github[key] for key in ("repository", "server_url", "sha"))
        source = RunSource(self.identity, name, server, self.default_branch, sha, ())
        return downloads_owner(source, self.trust, self.github)

    @property
    def inputs(self) -> str:
        """For the names of configurations. They may be private, so they are only told apart."""
        given = self.github["event"].get("inputs")
        digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
        return f"#{digest[:6]}" if given else ""

    def describe(self) -> GitHubRun:
        branch = self.default_branch if self.trust == "own" else ""
        about = (self.name, self.github, self.run_url, self.inputs)
        return GitHubRun(
            self.identity, self.workflow_path, *about, branch and f"refs/heads/{branch}"
        )

    def ancestry(self) -> dict[str, Ancestor]:
        """What a push tells of its commit. No git is run here on a checkout that a job has made."""
        sha, before = self.github["sha"], self._event("before")
        if self.github["event_name"] != "push" or self._event("head_commit", "id") != sha:
            return {}
        committed = datetime.fromisoformat(self._event("head_commit", "timestamp")).timestamp()
        follows = before not in ("", sha) and self._event("forced") != "true"
        return {sha: Ancestor(committed, [before] if follows else [])}

    def _event(self, *keys: str) -> str:
        return text_at(self.github["event"], *keys)
