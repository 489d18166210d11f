"""actions/upload-artifact, its merge, and actions/download-artifact."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from hotlap.common.errors import HotlapError, suggest
from hotlap.events import Artifact
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep
from hotlap.runner.storage import MAX_RETENTION_DAYS
from hotlap.sandbox.inside.tasks import artifact_archives

_UPLOAD_INPUTS = "name retention-days compression-level include-hidden-files"
# Runs on this machine need no github-token to be read.
_DOWNLOAD_INPUTS = """name artifact-ids path pattern merge-multiple repository run-id github-token
    skip-decompress digest-mismatch"""


async def upload(step: ActionStep) -> None:
    inputs = step.inputs(f"{_UPLOAD_INPUTS} path if-no-files-found overwrite archive")
    inputs.added_in((4, 2), "overwrite")
    inputs.added_in((7,), "archive")
    zipped, file = inputs.flag("archive", True), step.scratch_file(".artifact")
    overwrites = inputs.flag("overwrite")
    if inputs.is_given("if-no-files-found"):
        inputs.required("if-no-files-found")
    when_empty = inputs.choice("if-no-files-found", "warn", "error", "ignore")
    names = await _pack(step, inputs, inputs.required("path"), file, zipped)
    if not names:
        message = f"No files were found with the provided path: {inputs.text('path')}."
        _report(step, when_empty, message)
        return
    if not zipped and len(names) > 1:
        raise HotlapError(f"With archive: false only one file can be uploaded, not {len(names)}.")
    name = inputs.text("name") if inputs.is_given("name") else "artifact"
    name = name if zipped else os.path.basename(names[0])
    async with step.artifacts.merging:
        await _make_way(step, inputs, name, file, overwrites)
        await _store(step, inputs, name, file, zipped)


async def merge(step: ActionStep) -> None:
    inputs = step.inputs(f"{_UPLOAD_INPUTS} pattern separate-directories delete-merged")
    pattern = inputs.text("pattern", "*")
    artifacts = _matching(await step.artifacts.all(), pattern)
    if not artifacts:
        raise HotlapError(f"No artifacts found matching pattern '{pattern}'")
    folder, file = step.scratch_file(".merged"), step.scratch_file(".artifact")
    for artifact in artifacts:
        target = folder / artifact.name if inputs.flag("separate-directories") else folder
        paths = map(step.target.path, (await _fetched(step, artifact), target))
        single_name = None if artifact.zipped else artifact.name
        await step.call_inside(artifact_archives.unpack, *paths, single_name)
    await _pack(step, inputs, step.target.path(folder), file, True)
    await _store(step, inputs, inputs.text("name", "merged-artifacts"), file, True)
    for artifact in artifacts if inputs.flag("delete-merged") else ():
        await step.artifacts.delete(artifact)


async def _pack(
    step: ActionStep, inputs: ActionInputs, patterns: str, file: Path, zipped: bool
) -> list[str]:
    level = int(inputs.number("compression-level", 6))
    if not 0 <= level <= 9:
        raise HotlapError("Invalid compression-level. Valid values are 0-9")
    # Leaving hidden files out came with v4.4.0, and was taken back to v3.2.0.
    takes_all = inputs.is_before(3, 2) or (inputs.is_before(4, 4) and not inputs.is_before(4))
    hidden = takes_all or inputs.flag("include-hidden-files")
    archive = step.target.path(file)
    arguments = (patterns, step.workspace, hidden, level if zipped else None, archive)
    names: list[str] = await step.call_inside(artifact_archives.pack, *arguments)
    return names


async def _make_way(
    step: ActionStep, inputs: ActionInputs, name: str, file: Path, overwrites: bool
) -> None:
    """Up to v3, an upload adds to the artifact of its name. Since v4, it may only replace it."""
    earlier = await step.artifacts.named(name)
    if earlier and inputs.is_before(4) and earlier.zipped:
        merged = step.scratch_file(".artifact")
        parts = [step.target.path(one) for one in (await _fetched(step, earlier), file)]
        await step.call_inside(artifact_archives.merge, parts, step.target.path(merged))
        merged.replace(file)
    if earlier and (inputs.is_before(4) or overwrites):
        await step.artifacts.delete(earlier)


async def _fetched(step: ActionStep, artifact: Artifact, run: int | None = None) -> Path:
    file = step.scratch_file(".artifact")
    await step.artifacts.fetch(artifact, file, run)
    return file


async def _store(
    step: ActionStep, inputs: ActionInputs, name: str, file: Path, zipped: bool
) -> None:
    if not name:
        raise HotlapError("The artifact name is empty; give one, or leave the input out")
    if not artifact_archives.is_valid_name(name):
        raise HotlapError(f'The artifact name is not valid: {name}; avoid " < > | * ? : \\ and /')
    days = min(inputs.number("retention-days") or MAX_RETENTION_DAYS, MAX_RETENTION_DAYS)
    artifact = await step.artifacts.add(step.id, name, file, zipped=zipped, days=days)
    if artifact is None:
        fix = "give each job's artifact its own name, or set overwrite: true"
        raise HotlapError(f'Conflict: an artifact named "{name}" already exists in this run; {fix}')
    run_url = f"{step.github['server_url']}/{step.github['repository']}/actions/runs/{step.run_id}"
    step.outputs["artifact-id"] = str(artifact.id)
    step.outputs["artifact-digest"] = artifact.digest
    step.outputs["artifact-url"] = f"{run_url}/artifacts/{artifact.id}"
    step.log.line(f"Uploaded the artifact {name} ({artifact.size} bytes).")


async def download(step: ActionStep) -> None:
    inputs = step.inputs(_DOWNLOAD_INPUTS)
    inputs.added_in((4,), "repository", "run-id")
    inputs.added_in((4, 1), "pattern", "merge-multiple")
    inputs.added_in((4, 3), "artifact-ids")
    inputs.added_in((8,), "skip-decompress", "digest-mismatch")
    repository = step.github["repository"]
    if inputs.text("repository", repository).lower() != repository.lower():
        raise HotlapError("artifacts of another repository are not here; use --skip-step")
    run = int(inputs.number("run-id", step.run_id))
    if str(run) == step.github.get("run_id"):  # In a rerun, that is the id of the first attempt.
        run = step.run_id
    if run != step.run_id and not inputs.is_given("github-token"):
        step.note("GitHub ignores download-artifact's run-id unless github-token is given too")
    artifacts = _chosen(step, inputs, await step.artifacts.all(run))
    folder = inputs.text("path", step.workspace)
    # Since v5, a lone artifact gets no folder of its own, however it was chosen.
    alone = inputs.text("name") or (len(artifacts) == 1 and not inputs.is_before(5))
    if inputs.is_before(2):
        folder = inputs.text("path", inputs.text("name"))
    for artifact in artifacts:
        together = alone or inputs.flag("merge-multiple")
        name = step.artifacts.given_name(artifact.name)
        await _download(step, inputs, artifact, run, folder if together else f"{folder}/{name}")
    step.outputs["download-path"] = step.absolute(folder)
    step.log.line(f"Downloaded {len(artifacts)} artifact(s) to {step.outputs['download-path']}")


def _matching(artifacts: list[Artifact], pattern: str) -> list[Artifact]:
    """Patterns have wildcards, {a,b} choices and a leading "!"."""
    if re.search(r"[?*+@!]\(.*\)", pattern):
        raise HotlapError(f"cannot honour the extended glob {pattern}; use *, ?, [a-z] and {{a,b}}")
    # A name has no folders, so `**/` stands for nothing.
    choices = [re.sub(r"^(\*\*/)+", "", one) for one in _expand_braces(pattern.removeprefix("!"))]
    negated = pattern.startswith("!")
    return [one for one in artifacts if any(fnmatchcase(one.name, c) for c in choices) != negated]


def _expand_braces(pattern: str) -> list[str]:
    match = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if match is None:
        return [pattern]
    spelled = (
        pattern[: match.start()] + one + pattern[match.end() :] for one in match[1].split(",")
    )
    return [choice for one in spelled for choice in _expand_braces(one)]


def _chosen(step: ActionStep, inputs: ActionInputs, artifacts: list[Artifact]) -> list[Artifact]:
    name, ids = inputs.text("name"), inputs.text("artifact-ids")
    if name and ids:
        raise HotlapError("Inputs 'name' and 'artifact-ids' cannot be used together.")
    if name:
        found = [one for one in artifacts if one.name == step.artifacts.stored_name(name)]
        hint = suggest(name, (one.name for one in artifacts)) or "; no job has uploaded any"
    elif ids:
        found = [one for one in artifacts if str(one.id) in map(str.strip, ids.split(","))]
        hint = "; use the artifact-id output of the upload"
        missing = set(re.findall(r"[^\s,]+", ids)) - {str(one.id) for one in found}
        if found and missing:
            step.log.warning(f"Could not find these artifact IDs: {', '.join(sorted(missing))}")
    else:
        return _matching(artifacts, inputs.text("pattern", "*"))
    if not found:
        raise HotlapError(f"Artifact not found: {name or ids}{hint}")
    return found


async def _download(
    step: ActionStep, inputs: ActionInputs, artifact: Artifact, run: int, folder: str
) -> None:
    file = await _fetched(step, artifact, run)
    on_mismatch = inputs.choice("digest-mismatch", "error", "warn", "info", "ignore")
    if on_mismatch != "ignore":
        digest = await step.call_inside(artifact_archives.sha256, step.target.path(file))
        if digest != artifact.digest:
            _report(step, on_mismatch, f"The artifact {artifact.name} does not match its digest.")
    as_file = f"{artifact.name}.zip" if artifact.zipped else artifact.name
    unzip = artifact.zipped and not inputs.flag("skip-decompress")
    path = step.target.path(file)
    await step.call_inside(artifact_archives.unpack, path, folder, None if unzip else as_file)
    file.unlink()


def _report(step: ActionStep, level: str, message: str) -> None:
    if level == "error":
        raise HotlapError(message)
    (step.log.warning if level == "warn" else step.log.line)(message)
