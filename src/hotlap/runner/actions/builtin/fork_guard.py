"""Keeps actions/checkout from taking a fork's code into a run with the repository's privileges."""

from collections.abc import Mapping
from typing import Any

from hotlap.common.errors import HotlapError
from hotlap.runner.actions.builtin.interface import ActionInputs
from hotlap.source.payloads import text_at
from hotlap.source.pull_refs import is_pull_ref

# Each line of releases got the guard in a release of its own.
_UNGUARDED = [((), (2, 8)), ((3,), (3, 7)), ((4,), (4, 4)), ((5,), (5, 1)), ((6,), (6, 1))]


def refuse_fork_code(inputs: ActionInputs, github: Mapping[str, Any]) -> None:
    if inputs.is_true("allow-unsafe-pr-checkout") or any(
        inputs.is_before(*fixed) and not inputs.is_before(*first) for first, fixed in _UNGUARDED
    ):
        return
    own, ref = github["repository"].lower(), inputs.text("ref")
    home, commits = _proposed_code(github) or (own, [])
    if home.lower() == own:
        return
    is_the_fork = inputs.text("repository", own).lower() == home.lower()
    if is_the_fork or is_pull_ref(ref) or (ref and ref.lower() in commits):
        raise HotlapError(
            f"this checkout would bring a fork's code into a {github['event_name']} run, where it "
            "could use the repository's secrets, token and caches; run it on pull_request, or "
            "set allow-unsafe-pr-checkout: true if the job never runs that code"
        )


def _proposed_code(github: Mapping[str, Any]) -> tuple[str, list[str]] | None:
    """The repository and the commits of the pull request that a privileged run is about."""
    pull, run = (github["event"].get(key) for key in ("pull_request", "workflow_run"))
    if github["event_name"] == "pull_request_target":
        commits = [text_at(pull, "head", "sha"), text_at(pull, "merge_commit_sha")]
        return text_at(pull, "head", "repo", "full_name"), commits
    if github["event_name"] == "workflow_run" and text_at(run, "event").startswith("pull_request"):
        commits = [text_at(run, "head_commit", "id"), text_at(run, "head_sha")]
        return text_at(run, "head_repository", "full_name"), commits
    return None
