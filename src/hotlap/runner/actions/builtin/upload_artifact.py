"""actions/upload-artifact and actions/upload-artifact/merge."""

import asyncio
import os
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.events import Artifact
from hotlap.runner.actions.builtin.download_artifact import matching
from hotlap.runner.actions.builtin.interface import Inputs
from hotlap.runner.steps.running_step import RunningStep
from hotlap.runner.storage import MAX_RETENTION_DAYS
from hotlap.sandbox.inside.tasks import artifact_archives

_COMMON = "name retention-days compression-level include-hidden-files"


async def upload(step: RunningStep) -> None:
    inputs = Inputs(step, f"{_COMMON} path if-no-files-found overwrite archive")
    zipped, file = inputs.flag("archive", True), step.job.scratch_file(".artifact")
    when_empty = inputs.choice("if-no-files-found", "warn", "error", "ignore")
    names = await _pack(step, inputs, inputs.required("path"), file, zipped)
    if not names:
        message = f"No files were found with the provided path: {inputs.text('path')}."
        if when_empty == "error":
            raise HotlapError(message)
        (step.log.warning if when_empty == "warn" else step.log.line)(message)
        return
    if not zipped and len(names) > 1:
        raise HotlapError(f"With archive: false only one file can be uploaded, not {len(names)}.")
    name = inputs.text("name", "artifact") if zipped else os.path.basename(names[0])
    async with step.job.run.merging_artifact:
        await _make_way(step, inputs, name, file)
        await _store(step, inputs, name, file, zipped)


async def merge(step: RunningStep) -> None:
    inputs = Inputs(step, f"{_COMMON} pattern separate-directories delete-merged")
    storage, pattern = step.job.run.storage, inputs.text("pattern", "*")
    artifacts = matching(await storage.artifacts(), pattern)
    if not artifacts:
        raise HotlapError(f"No artifacts found matching pattern '{pattern}'")
    folder, file = step.job.scratch_file(".merged"), step.job.scratch_file(".artifact")
    for artifact in artifacts:
        part = await _fetched(step, artifact)
        target = folder / artifact.name if inputs.flag("separate-directories") else folder
        single_name = None if artifact.zipped else artifact.name
        await step.call_inside(
            artifact_archives.unpack, *map(step.place.path, (part, target)), single_name
        )
    await _pack(step, inputs, step.place.path(folder), file, True)
    await _store(step, inputs, inputs.text("name", "merged-artifacts"), file, True)
    for artifact in artifacts if inputs.flag("delete-merged") else ():
        await storage.delete_artifact(artifact)


async def _pack(
    step: RunningStep, inputs: Inputs, patterns: str, file: Path, zipped: bool
) -> list[str]:
    level = int(inputs.number("compression-level", 6))
    if not 0 <= level <= 9:
        raise HotlapError("Invalid compression-level. Valid values are 0-9")
    hidden = inputs.flag("include-hidden-files", inputs.major_version < 3)
    arguments = (patterns, step.workspace, hidden, level if zipped else None, step.place.path(file))
    names: list[str] = await step.call_inside(artifact_archives.pack, *arguments)
    return names


async def _make_way(step: RunningStep, inputs: Inputs, name: str, file: Path) -> None:
    """Up to v3, an upload adds to the artifact of its name. Since v4, it may only replace it."""
    storage, stored_name = step.job.run.storage, step.job.masker.disguise(name)
    earlier = next((one for one in await storage.artifacts() if one.name == stored_name), None)
    if earlier and inputs.major_version < 4 and earlier.zipped:
        merged = step.job.scratch_file(".artifact")
        parts = [str(await _fetched(step, earlier)), str(file)]
        await asyncio.to_thread(artifact_archives.merge, parts, str(merged))
        merged.replace(file)
    if earlier and (inputs.major_version < 4 or inputs.flag("overwrite")):
        await storage.delete_artifact(earlier)


async def _fetched(step: RunningStep, artifact: Artifact) -> Path:
    file = step.job.scratch_file(".artifact")
    await step.job.run.storage.fetch_artifact(artifact, file)
    return file


async def _store(step: RunningStep, inputs: Inputs, name: str, file: Path, zipped: bool) -> None:
    if not artifact_archives.is_valid_name(name):
        raise HotlapError(f'The artifact name is not valid: {name}; avoid " < > | * ? : \\ and /')
    job, days = (
        step.job,
        min(inputs.number("retention-days") or MAX_RETENTION_DAYS, MAX_RETENTION_DAYS),
    )
    artifact = await job.add_artifact(step.address[0], name, file, zipped=zipped, days=days)
    if artifact is None:
        fix = "give each job's artifact its own name, or set overwrite: true"
        raise HotlapError(f'Conflict: an artifact named "{name}" already exists in this run; {fix}')
    run_url = f"{job.github['server_url']}/{job.github['repository']}/actions/runs/{job.run.id}"
    step.outputs["artifact-id"] = str(artifact.id)
    step.outputs["artifact-digest"] = artifact.digest
    step.outputs["artifact-url"] = f"{run_url}/artifacts/{artifact.id}"
    step.log.line(f"Uploaded the artifact {name} ({artifact.size} bytes).")
