"""The `cache` input of actions/setup-python: what it keeps for pip, Pipenv and Poetry."""

import os

from hotlap.common.errors import HotlapError
from hotlap.planning import platforms
from hotlap.runner.actions.builtin import cache
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep
from hotlap.sandbox.inside.tasks import globs

_KEY_FILES = {"pip": "**/requirements.txt", "pipenv": "**/Pipfile.lock", "poetry": "**/poetry.lock"}


async def cache_packages(step: ActionStep, inputs: ActionInputs) -> None:
    manager = inputs.choice("cache", *_KEY_FILES)
    pattern = inputs.text("cache-dependency-path", _KEY_FILES[manager])
    patterns = [pattern, "**/pyproject.toml"] if manager == "pip" else [pattern]
    if not (digest := step.hash_dependencies(*([one] for one in patterns))):
        listed = " or ".join(patterns)
        raise HotlapError(f"No file matches {listed}; check out the repository before this step")
    version = step.outputs["python-version"]
    stem = f"setup-python-{platforms.OS}-{platforms.ARCH}-python-{version}-{manager}"
    key = f"{stem}-{digest}"
    # Downloads are of use whatever the requirements. An environment of other ones is not.
    if manager == "pip":
        matched = await cache.restore_now_and_save_later(step, [_pip_folder(step)], [key, stem])
    elif manager == "pipenv":
        folder = _start_empty(step, "WORKON_HOME", manager)
        matched = await cache.restore_now_and_save_later(step, [folder], [key])
    else:
        matched = await _restore_poetry(step, pattern, key)
    step.outputs["cache-hit"] = str(matched == key).lower()


def _pip_folder(step: ActionStep) -> str:
    """It is moved only where it would be the user's own, which may hold gigabytes."""
    is_moved = step.variables().keys() & {"PIP_CACHE_DIR", "XDG_CACHE_HOME"}
    if not is_moved and step.is_throwaway(".cache/pip"):
        return "~/.cache/pip"
    return _start_empty(step, "PIP_CACHE_DIR", "pip")


def _start_empty(step: ActionStep, variable: str, manager: str) -> str:
    """The workflow's folder, or else a new one: the user's is not the job's to use or save."""
    own = step.target.path(step.folder.temp / f"setup-python-{manager}")
    folder = step.chosen_by_workflow(variable) or own
    step.export(variable, folder)
    return folder


async def _restore_poetry(step: ActionStep, pattern: str, key: str) -> str | None:
    _start_empty(step, "POETRY_CACHE_DIR", "poetry")
    locks = await step.call_inside(globs.matching_files, pattern, step.workspace)
    projects, folders = sorted(set(map(os.path.dirname, locks))), []

    async def setting(name: str, project: str) -> str:
        return (await step.capture(["poetry", "config", name], project)).split("\n")[-1]

    for project in projects:
        folders.append(await setting("virtualenvs.path", project))
        if await setting("virtualenvs.in-project", project) == "true":
            folders.append(f"{project}/.venv")
    matched = await cache.restore_now_and_save_later(step, list(dict.fromkeys(folders)), [key])
    for project in projects:
        try:
            await step.capture(["poetry", "env", "use", step.outputs["python-path"]], project)
        except HotlapError as error:
            step.log.warning(str(error))
    return matched
