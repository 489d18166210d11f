"""Sets a failed job aside: its checkpoint is written, and its folder is renamed, never copied."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from msgspec import structs

from hotlap.common.blanks import LEAST_LENGTH, blanked, each_text
from hotlap.common.masking import Masker
from hotlap.runner.actions.builtin.caching import SaveCache
from hotlap.runner.actions.dispatch import ActionPost
from hotlap.runner.checkpoints.checkpoint import (
    CHECKPOINT_FORMAT,
    Checkpoint,
    DoneStep,
    SavedMatcher,
    SavedPost,
    fingerprint,
)
from hotlap.runner.checkpoints.progress import JobProgress, StepBoundary, StepExports
from hotlap.runner.resources import SavedJob
from hotlap.runner.running_job import CheckoutRecord, RunningJob, Stage
from hotlap.sandbox.folder import JobFolder, remove_containers
from hotlap.sandbox.host_environment import passwords_in
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.mounts import Sandbox, written_folders
from hotlap.sandbox.removal import remove_tree
from hotlap.workflow.model import Step, Use

_LOGIN_LINE = re.compile(rb'^\s*extraheader = "?AUTHORIZATION: basic .*\n', re.MULTILINE)


def take_checkpoint(
    progress: JobProgress,
    moment: StepBoundary,
    passed_over: Mapping[str, DoneStep],
    lost_before: list[str],
    has_processes: bool,
) -> Checkpoint:
    job = progress.job
    sieve = _SecretFilter(job)
    steps = job.spec.job.steps[: moment.count]
    done = [_done(job, step, moment, sieve) for step in steps]
    posts = [_post(stage, state) for stage, state in progress.posts]
    return Checkpoint(
        spec=job.spec,
        slot=int(job.folder.slot.name),
        done=[structs.replace(one, run=passed_over.get(one.id, one).run) for one in done],
        failed=moment.step,
        exported=[sieve.exported(one) for one in progress.exported],
        posts=[one for one in posts if sieve.passes(one, f"the post step of {_action(one)}")],
        matchers=[
            SavedMatcher(owner, [(p.regexp.pattern, p.loop, p.groups) for p in patterns], defaults)
            for owner, patterns, defaults in job.matchers.values()
        ],
        checkouts=[
            one if sieve.passes(one.token, "a checkout's token") else structs.replace(one, token="")
            for one in job.checkouts.values()
        ],
        lost=[*dict.fromkeys([*lost_before, *sieve.lost, *_other_losses(progress, has_processes)])],
    )


def scrub(folder: JobFolder, sandbox: Sandbox | None, checkouts: Iterable[CheckoutRecord]) -> None:
    """Removes every file of Hotlap's own that may hold a secret. The job's processes are gone."""
    remove_containers(folder)
    own = (folder.job_dir, folder.transfers, folder.command_files, folder.event_file.parent)
    for path in (*own, *folder.temp.glob("script-[0-9]*"), *_logins(sandbox, folder)):
        if _lies_in(path.parent, folder):
            _remove(path)
    for checkout in checkouts:
        _remove_credentials(checkout, folder)


def set_aside(
    folder: JobFolder, checkpoint: Checkpoint, remains: SavedJob, secrets: Mapping[str, str]
) -> None:
    remains.checkpoint.write_text(json.dumps(CHECKPOINT_FORMAT.wrap(blanked(checkpoint, secrets))))
    folder.slot.rename(remains.folder)


class _SecretFilter:
    """A secret that was given can be given again. A value that was only masked cannot be kept."""

    def __init__(self, job: RunningJob) -> None:
        self.lost: list[str] = []
        self._secrets = job.run.secrets
        self._masker = Masker(one for one in job.masker.secrets if len(one) >= LEAST_LENGTH)

    def passes(self, value: Any, what: str) -> bool:
        plain = each_text(blanked(value, self._secrets), str)
        is_public = each_text(plain, self._unless_masked) == plain
        if not is_public:
            self.lost.append(f"{what}, which holds a masked value")
        return bool(is_public)

    def entries(self, values: Mapping[str, str], what: str) -> dict[str, str]:
        return {name: text for name, text in values.items() if self.passes(text, f"{what} {name}")}

    def exported(self, one: StepExports) -> StepExports:
        path = [folder for folder in one.path if self.passes(folder, "a folder on PATH")]
        return StepExports(one.step, self.entries(one.env, "the variable"), path)

    def _unless_masked(self, text: str) -> str:
        return "" if self._masker.finds(text) else text


def _done(job: RunningJob, step: Step, moment: StepBoundary, sieve: _SecretFilter) -> DoneStep:
    result = job.frame.results.get(step.id)
    if result is None or step.id in moment.pending:
        return DoneStep(step.id, fingerprint(step), "skipped", "skipped", {}, [], is_pending=True)
    outputs = {} if step.id.startswith("__") else sieve.entries(result.outputs, "the output")
    artifacts = job.artifacts.get(step.id, [])
    return DoneStep(
        step.id, fingerprint(step), result.outcome, result.conclusion, outputs, artifacts, False
    )


def _post(stage: Stage, state: dict[str, str]) -> SavedPost:
    frame, work = stage.frame, cast(ActionPost | SaveCache, stage.work)
    steps = frame.steps if frame.address else {}
    scope = (frame.address, frame.origin, steps, frame.env, frame.github, frame.inputs)
    return SavedPost(stage.step, work, state, *scope)


def _action(post: SavedPost) -> str:
    return post.step.work.action.text if isinstance(post.step.work, Use) else post.step.id


def _other_losses(progress: JobProgress, has_processes: bool) -> Iterator[str]:
    job, layer = progress.job, progress.job.folder.layer
    if has_processes:
        yield "the processes that steps left running in the background"
    if job.has_container:
        yield "what steps changed in the job's container, outside its workspace and home"
    if services := job.context.get("services"):
        yield f"the data of the services ({', '.join(services)}), which start afresh"
    elif job.folder.docker_marker.exists() and not job.has_container:
        yield "the containers, networks and volumes that steps made"
    if any(layer.glob("memory-*")):
        yield "what steps changed outside the workspace, which the sandbox held in memory"
    elif any(layer.glob("entries-*")):
        yield "files that steps put directly in a folder that has mounts beneath it"
    if job.has_added_masks:
        yield "the masks of add-mask, so files that hold such values can now be printed"
    if progress.went_on:
        yield "files that steps changed after the failure, which keep those changes"


def _logins(sandbox: Sandbox | None, folder: JobFolder) -> Iterator[Path]:
    """The sandbox's copies of git's settings keep the password of a proxy."""
    texts = (mount for mount in (sandbox.mounts if sandbox else ()) if mount.kind == "text")
    for mount in (one for one in texts if passwords_in({one.path: one.source})):
        yield from folder.layer.glob("text-*")
        for top, upper in written_folders(folder.layer).items():
            if is_within(mount.path, top):
                yield Path(upper, os.path.relpath(mount.path, top))


def _remove_credentials(checkout: CheckoutRecord, folder: JobFolder) -> None:
    config = folder.workspace / checkout.path / ".git/config"
    if _lies_in(config, folder) and config.is_file():
        public, count = _LOGIN_LINE.subn(b"", config.read_bytes())
        if count:
            config.write_bytes(public)


def _lies_in(path: Path, folder: JobFolder) -> bool:
    """The job may have left a link that leads elsewhere."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder.slot))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    if os.path.lexists(path):
        path.unlink()  # This raises for a folder that would not go, and then nothing is kept.
