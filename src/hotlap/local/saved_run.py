"""All that it takes to repeat a run, but for the values of its secrets."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hotlap.common.blanks import blanked, read_back
from hotlap.common.errors import HotlapError, Problems
from hotlap.common.versioned import StoredFormat
from hotlap.planning.project import Project
from hotlap.planning.request import RunRequest
from hotlap.source.snapshot import Snapshot, link_snapshot
from hotlap.store.files.layout import local_plan_file, snapshot_folder
from hotlap.workflow.model import Workflow

AskSecret = Callable[[str], str]

# The others choose the workflows and make the contexts, which the recipe holds ready.
_OPTIONS = (
    *("jobs", "matrix", "platforms", "skip_steps", "skip_actions", "replace_actions"),
    *("concurrent_jobs", "require_all", "offline", "isolation", "share", "cpu"),
)


class Recipe(Struct, frozen=True):
    options: dict[str, Any]  # of a Request
    secret_names: list[str]
    file: str
    workflow: Workflow  # with those that it calls
    contexts: dict[str, Any]
    snapshot: Snapshot
    pushed: list[str]  # the refs that point at the snapshot
    is_committed: bool


RECIPE_FORMAT = StoredFormat[Recipe]("local run", Recipe)


def request_options(project: Project) -> dict[str, Any]:
    """They mean the same from any folder, and after the files of variables have changed."""
    request = project.request
    options = {name: getattr(request, name) for name in _OPTIONS} | {
        "directory": os.path.abspath(request.directory),
        "env": project.values.env,
        "secret_files": [os.path.abspath(file) for file in request.all_secret_files],
    }
    plain: dict[str, Any] = msgspec.to_builtins(options, enc_hook=os.fspath)
    return plain


def write_recipe(home: Path, run: int, recipe: Recipe, secrets: Mapping[str, str]) -> None:
    """Before any job starts, since a job may push to the snapshot's repository."""
    kept = link_snapshot(recipe.snapshot, snapshot_folder(home, run))
    plain = msgspec.to_builtins(msgspec.structs.replace(recipe, snapshot=kept))
    contexts = plain["contexts"]
    for holder, key in (
        (plain["options"], "env"),
        (contexts, "inputs"),
        (contexts, "vars"),
        (contexts["github"], "event"),
    ):
        holder[key] = blanked(holder[key], secrets)
    local_plan_file(home, run).write_text(json.dumps(RECIPE_FORMAT.wrap(plain)))


def started_in(home: Path, run: int) -> Path:
    return Path(read_back(local_plan_file(home, run), RECIPE_FORMAT, {}).options["directory"])


def recall(
    home: Path, run: int, given: Mapping[str, str], ask: AskSecret | None
) -> tuple[Recipe, Project]:
    """Secrets come from `given`, from the files that the run read them from, or from the user."""
    file = local_plan_file(home, run)
    if not file.exists():
        raise HotlapError(
            f"run {run} was not started by `hotlap run` here; "
            "if a server made it, repeat it from the server's page of that run"
        )
    secrets = _secrets(read_back(file, RECIPE_FORMAT, {}), run, given, ask)
    recipe = read_back(file, RECIPE_FORMAT, secrets)
    if not os.path.isdir(directory := recipe.options["directory"]):
        fix = "move it back, or start afresh with `hotlap run`"
        raise HotlapError(f"run {run} was started in {directory}, which is gone; {fix}")
    project = Project(_request(recipe, secrets))
    project.problems.raise_errors()
    return recipe, project


def _request(recipe: Recipe, secrets: Mapping[str, str]) -> RunRequest:
    files = [file for file in recipe.options["secret_files"] if os.path.exists(file)]
    return replace(RunRequest(**recipe.options), secret_files=files, secrets=secrets)


def _secrets(
    recipe: Recipe, run: int, given: Mapping[str, str], ask: AskSecret | None
) -> dict[str, str]:
    secrets = _request(recipe, given).read_values(problems := Problems()).secrets
    problems.raise_errors()
    missing = [name for name in recipe.secret_names if name not in secrets]
    if ask:
        return secrets | {name: ask(name) for name in missing}
    if missing:
        flags = " ".join(f"-s {name}" for name in missing)
        raise HotlapError(f"run {run} had secrets, which are never stored; give them with {flags}")
    return secrets
