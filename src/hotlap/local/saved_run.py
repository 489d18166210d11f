"""Stores all that it takes to repeat a local run, but for the values of its secrets."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from hotlap.common.errors import HotlapError, Problems
from hotlap.common.secret_placeholders import blanked, read_back
from hotlap.common.versioned import StoredFormat
from hotlap.planning.plan import RunPlan
from hotlap.planning.project import Project
from hotlap.planning.request import RunRequest
from hotlap.source.payloads import text_at
from hotlap.source.snapshot import Snapshot, link_snapshot
from hotlap.store.files.layout import local_plan_file, snapshot_folder

AskSecret = Callable[[str], str]

# The plan holds what the other fields of a request led to.
_REQUEST_FIELDS = (
    *("platforms", "replace_actions", "no_changes", "concurrent_jobs", "require_all"),
    *("offline", "isolation", "share", "cpu", "github_api", "pull_request", "warm"),
)


class LocalRun(Struct, frozen=True):
    plan: RunPlan
    request: dict[str, Any]  # the fields of a RunRequest that say how to use this machine
    secret_names: list[str]
    file: str  # the workflow's
    snapshot: Snapshot
    has_late_flags: bool = False  # They were added after some of its kept work was done.


def _gather_plan(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has the parts of a plan among its other fields, and no identity."""
    request, github = old["options"], old["contexts"]["github"]
    source = {
        "identity": "",
        "name": github["repository"],
        "server_url": github["server_url"],
        "default_branch": text_at(github["event"], "repository", "default_branch"),
        "sha": old["snapshot"]["sha"],
        "pushed": old["pushed"],
    }
    plan = {
        "source": source,
        "workflow": old["workflow"],
        "contexts": old["contexts"],
        "trust": "own" if old["is_committed"] else "uncommitted",
        "selection": {name: request.pop(name) for name in ("jobs", "matrix")},
        "options": {name: request.pop(name) for name in ("env", "skip_steps", "skip_actions")},
    }
    return old | {"plan": plan, "request": request}


LOCAL_RUN_FORMAT = StoredFormat[LocalRun]("local run", LocalRun, _gather_plan)


def local_run(project: Project, snapshot: Snapshot, file: Path, plan: RunPlan) -> LocalRun:
    """It means the same from any folder, and after the files of variables have changed."""
    request = project.request
    fields = {name: getattr(request, name) for name in _REQUEST_FIELDS} | {
        "directory": os.path.abspath(request.directory),
        "secret_files": [os.path.abspath(one) for one in request.all_secret_files],
    }
    plain = msgspec.to_builtins(fields, enc_hook=os.fspath)
    return LocalRun(plan, plain, list(project.values.secrets), os.path.abspath(file), snapshot)


def save_run(home: Path, run: int, local: LocalRun, secrets: Mapping[str, str]) -> None:
    """Before any job starts, since a job may push to the snapshot's repository."""
    kept = link_snapshot(local.snapshot, snapshot_folder(home, run))
    plain = msgspec.to_builtins(structs.replace(local, snapshot=kept))
    contexts = plain["plan"]["contexts"]
    for holder, key in (
        (plain["plan"]["options"], "env"),
        (contexts, "inputs"),
        (contexts, "vars"),
        (contexts["github"], "event"),
    ):
        holder[key] = blanked(holder[key], secrets)
    local_plan_file(home, run).write_text(json.dumps(LOCAL_RUN_FORMAT.wrap(plain)))


def started_in(home: Path, run: int) -> Path:
    return Path(read_back(local_plan_file(home, run), LOCAL_RUN_FORMAT, {}).request["directory"])


def check_started_here(home: Path, run: int) -> None:
    if not local_plan_file(home, run).exists():
        raise HotlapError(
            f"run {run} was not started by `hotlap run` here; "
            "if a server or GitHub made it, repeat it from its page there"
        )


def load_run(
    home: Path,
    run: int,
    flags: Mapping[str, Any],
    ask: AskSecret | None,
    *,
    needs_secrets: bool = True,
) -> tuple[LocalRun, Project]:
    """With more flags. Secrets come from those, from the run's own files, or from the user."""
    from hotlap.local import added_flags

    check_started_here(home, run)
    file = local_plan_file(home, run)
    flags = added_flags.resolved(flags)
    given = flags.pop("secrets", {})

    def read(secrets: Mapping[str, str]) -> LocalRun:
        local = read_back(file, LOCAL_RUN_FORMAT, secrets)
        return structs.replace(local, request=added_flags.request_with(local.request, flags))

    secrets = _secrets(read({}), run, given, ask) if needs_secrets else {}
    local = read(secrets)
    local = structs.replace(local, plan=added_flags.plan_with(local.plan, flags))
    if not os.path.isdir(directory := local.request["directory"]):
        fix = "move it back, or start afresh with `hotlap run`"
        raise HotlapError(f"run {run} was started in {directory}, which is gone; {fix}")
    project = Project(_request(local, secrets))
    project.problems.raise_errors()
    source = structs.replace(local.plan.source, identity=project.tree.identity)
    plan = structs.replace(local.plan, source=source)
    loaded = local_run(project, local.snapshot, Path(local.file), plan)
    return structs.replace(loaded, has_late_flags=local.has_late_flags), project


def _request(local: LocalRun, secrets: Mapping[str, str]) -> RunRequest:
    files = [file for file in local.request["secret_files"] if os.path.exists(file)]
    request = RunRequest(**local.request, **structs.asdict(local.plan.options))
    return replace(request, secret_files=files, secrets=secrets)


def _secrets(
    local: LocalRun, run: int, given: Mapping[str, str], ask: AskSecret | None
) -> dict[str, str]:
    secrets = _request(local, given).read_values(problems := Problems()).secrets
    problems.raise_errors()
    missing = [name for name in local.secret_names if name not in secrets]
    if ask:
        return secrets | {name: ask(name) for name in missing}
    if missing:
        flags = " ".join(f"-s {name}" for name in missing)
        raise HotlapError(f"run {run} had secrets, which are never stored; give them with {flags}")
    return secrets
