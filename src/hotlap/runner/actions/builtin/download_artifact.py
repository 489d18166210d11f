"""actions/download-artifact."""

import asyncio
import os
import re
from fnmatch import fnmatchcase

from hotlap.common.errors import HotlapError, suggest
from hotlap.events import Artifact
from hotlap.runner.actions.builtin.interface import Inputs
from hotlap.runner.steps.running_step import RunningStep
from hotlap.sandbox.inside.tasks import artifact_archives
from hotlap.sandbox.inside.tasks.globs import digest_of

# Runs on this machine need no github-token to be read.
_INPUTS = """name artifact-ids path pattern merge-multiple repository run-id github-token
    skip-decompress digest-mismatch"""


async def download(step: RunningStep) -> None:
    inputs = Inputs(step, _INPUTS)
    job = step.job
    if (
        inputs.text("repository", job.github["repository"]).lower()
        != job.github["repository"].lower()
    ):
        raise HotlapError("artifacts of another repository are not here; use --skip-step")
    run = int(inputs.number("run-id", job.run.id))
    if str(run) == job.github.get("run_id"):  # In a rerun, that is the id of the first attempt.
        run = job.run.id
    artifacts = _chosen(step, inputs, await job.run.storage.artifacts(run))
    folder = inputs.text("path", step.workspace)
    # Since v5, a lone artifact gets no folder of its own, however it was chosen.
    alone = inputs.text("name") or (len(artifacts) == 1 and inputs.major_version >= 5)
    if inputs.major_version < 2:
        folder = inputs.text("path", inputs.text("name"))
    for artifact in artifacts:
        together = alone or inputs.flag("merge-multiple")
        name = job.masker.reveal(artifact.name)
        await _download(step, inputs, artifact, run, folder if together else f"{folder}/{name}")
    home = step.variables().get("HOME", "")
    whole = os.path.join(step.workspace, re.sub(r"^~", lambda _: home, folder))
    step.outputs["download-path"] = os.path.normpath(whole)
    step.log.line(f"Downloaded {len(artifacts)} artifact(s) to {step.outputs['download-path']}")


def matching(artifacts: list[Artifact], pattern: str) -> list[Artifact]:
    """Patterns have wildcards, {a,b} choices and a leading "!"."""
    if re.search(r"[?*+@!]\(.*\)", pattern):
        raise HotlapError(f"cannot honour the extended glob {pattern}; use *, ?, [a-z] and {{a,b}}")
    choices = _expand_braces(pattern.removeprefix("!"))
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


def _chosen(step: RunningStep, inputs: Inputs, artifacts: list[Artifact]) -> list[Artifact]:
    name, ids = inputs.text("name"), inputs.text("artifact-ids")
    if name and ids:
        raise HotlapError("Inputs 'name' and 'artifact-ids' cannot be used together.")
    if name:
        found = [one for one in artifacts if one.name == step.job.masker.disguise(name)]
        hint = suggest(name, (one.name for one in artifacts)) or "; no job has uploaded any"
    elif ids:
        found = [one for one in artifacts if str(one.id) in map(str.strip, ids.split(","))]
        hint = "; use the artifact-id output of the upload"
    else:
        return matching(artifacts, inputs.text("pattern", "*"))
    if not found:
        raise HotlapError(f"Artifact not found: {name or ids}{hint}")
    return found


async def _download(
    step: RunningStep, inputs: Inputs, artifact: Artifact, run: int, folder: str
) -> None:
    file = step.job.scratch_file(".artifact")
    await step.job.run.storage.fetch_artifact(artifact, file, run)
    on_mismatch = inputs.choice("digest-mismatch", "error", "warn", "info", "ignore")
    if (
        on_mismatch != "ignore"
        and (await asyncio.to_thread(digest_of, str(file))).hex() != artifact.digest
    ):
        message = f"The artifact {artifact.name} does not match its digest."
        if on_mismatch == "error":
            raise HotlapError(message)
        (step.log.warning if on_mismatch == "warn" else step.log.line)(message)
    as_file = f"{artifact.name}.zip" if artifact.zipped else artifact.name
    unzip = artifact.zipped and not inputs.flag("skip-decompress")
    path = step.place.path(file)
    await step.call_inside(artifact_archives.unpack, path, folder, None if unzip else as_file)
    file.unlink()
