"""For a report that is made outside any job: its origin, and the cap on this machine's history."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hotlap.common.text import read_json_object
from hotlap.config import load_settings
from hotlap.source.ancestry import ancestors_of
from hotlap.source.working_tree import WorkingTree
from hotlap.store.baselines import BASELINE, ON_BEHALF_OF_OTHERS
from hotlap.store.commits import add_commits
from hotlap.store.database import Database
from hotlap.store.reports import ReportOrigin
from hotlap.store.retention import collect, stored_bytes

_LEFT_BY_TESTS = (".xml", ".pyc", ".log")


def local_origin(
    env: Mapping[str, str], *, ref: str = "", sha: str = "", tree: WorkingTree | None = None
) -> ReportOrigin:
    """The working tree's. A `ref` or `sha` is for a report that was made elsewhere."""
    tree = tree or WorkingTree.find(Path())
    if sha:  # It may be cut short, or a name.
        options = ("-q", "--verify", "--end-of-options", f"{sha}^{{commit}}")
        sha = tree.git("rev-parse", *options, check=False) or sha
    elif not ref and _is_committed(tree):
        sha = tree.status.head
    vouched_for = bool(sha or ref) and env.get("GITHUB_EVENT_NAME") not in ON_BEHALF_OF_OTHERS
    ref = ref or env.get("GITHUB_REF") or tree.status.branch or "HEAD"
    ref = ref if ref.startswith("refs/") or ref == "HEAD" else f"refs/heads/{ref}"
    is_baseline = vouched_for and ref == f"refs/heads/{_default_branch(tree, env)}"
    return ReportOrigin(
        tree.identity, BASELINE if is_baseline else ref, ref, sha, source=_source(env)
    )


def runs_for_default_branch(env: Mapping[str, str]) -> bool:
    """By the workflow's event, whatever its steps have done to the working tree since."""
    if not env.get("GITHUB_REF") or env.get("GITHUB_EVENT_NAME") in ON_BEHALF_OF_OTHERS:
        return False
    return env["GITHUB_REF"] == f"refs/heads/{_default_branch(WorkingTree.find(Path()), env)}"


def add_ancestry(database: Database, origin: ReportOrigin) -> None:
    add_commits(database, origin.identity, ancestors_of(Path(), origin.sha))


def _source(env: Mapping[str, str]) -> str:
    """On GitHub, runs with different inputs are not repeats of each other."""
    inputs = _event(env).get("inputs")
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest() if inputs else ""


def _event(env: Mapping[str, str]) -> dict[str, Any]:
    file = Path(env.get("GITHUB_EVENT_PATH", ""))
    return read_json_object(file) if file.is_file() else {}


def keep_under_cap(database: Database) -> None:
    cap = load_settings(WorkingTree.find(Path()).root).max_state_size
    if stored_bytes(database) > cap:
        collect(database, cap)


def _is_committed(tree: WorkingTree) -> bool:
    status = tree.status
    return not status.changed and all(path.endswith(_LEFT_BY_TESTS) for path in status.untracked)


def _default_branch(tree: WorkingTree, env: Mapping[str, str]) -> str:
    """A checkout on GitHub has only the branch that runs, so there the event must tell."""
    match _event(env):
        case {"repository": {"default_branch": str(name)}}:
            return name
    return tree.default_branch
