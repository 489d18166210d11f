"""Takes a checkpoint: what a job knew when its step failed, and is not in its folder."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct, structs

from hotlap.common.masking import Masker, each_text
from hotlap.common.secret_placeholders import LEAST_LENGTH, blanked, read_back
from hotlap.common.versioned import StoredFormat
from hotlap.engine.spec import JobSpec
from hotlap.events import Conclusion
from hotlap.runner.action_loader import OwnAction
from hotlap.runner.checkpoints.progress import ProgressTracker, StepBoundary, StepExports
from hotlap.runner.checkpoints.tracked_files import FileHistory
from hotlap.runner.checkpoints.untracked_files import UntrackedHistory
from hotlap.runner.resources import SavedJob
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import (
    ActionPost,
    Address,
    CheckoutRecord,
    Exports,
    PostStep,
    SaveCache,
)
from hotlap.sandbox.job_paths import JobPaths
from hotlap.workflow.model import Origin, Step, Use


class DoneStep(Struct, frozen=True):
    id: str
    fingerprint: str
    outcome: Conclusion
    conclusion: Conclusion
    outputs: dict[str, str]
    artifacts: list[int]
    is_pending: bool  # It was in the background, and had not been waited for or had failed.
    run: int = 0  # the one with its log, if that is earlier than the checkpoint's
    seconds: float = 0
    outdated: str = ""  # why it should have run again, if the user had it passed over
    unseen: list[str] = []  # the variables that have changed since it ran


class ScopedStep(Struct, frozen=True):
    """A step, with the scope of the composite action that it came from, if any."""

    step: Step
    address: Address
    origin: Origin | None
    steps: dict[str, Any]
    env: dict[str, str]
    github: dict[str, str]
    inputs: dict[str, str] | None


class SavedPost(ScopedStep, frozen=True):
    work: ActionPost | SaveCache
    state: dict[str, str]


class SavedInnerStep(ScopedStep, frozen=True):
    exports: Exports  # the job's, with what the action's earlier steps added


class SavedMatcher(Struct, frozen=True):
    owner: str
    patterns: list[tuple[str, bool, dict[str, int]]]
    defaults: dict[str, str]


class Checkpoint(Struct, frozen=True):
    spec: JobSpec
    slot: int
    done: list[DoneStep]
    failed: Step | None  # None if the job failed after its last step
    exported: list[StepExports]  # only what steps added, so edits to the workflow's `env` apply
    posts: list[SavedPost]
    matchers: list[SavedMatcher]
    checkouts: list[CheckoutRecord]
    lost: list[str]  # what cannot be restored
    paths: JobPaths | None = None  # where it saw its folder, if not in its slot
    files: FileHistory = msgspec.field(default_factory=FileHistory)
    untracked: UntrackedHistory = msgspec.field(default_factory=UntrackedHistory)
    failed_inside: SavedInnerStep | None = None  # if `failed` uses a composite action
    # These are None from an earlier release.
    own_actions: dict[str, OwnAction] | None = None
    given_env: dict[str, str] | None = None  # by --env
    given_secrets: list[str] | None = None  # the names of those that were not empty
    platform_image: str | None = None


CHECKPOINT_FORMAT = StoredFormat[Checkpoint]("checkpoint", Checkpoint)


def read_checkpoint(saved: SavedJob, secrets: Mapping[str, str]) -> Checkpoint:
    return read_back(saved.checkpoint, CHECKPOINT_FORMAT, secrets)


def write_checkpoint(saved: SavedJob, checkpoint: Checkpoint, secrets: Mapping[str, str]) -> None:
    saved.checkpoint.write_text(json.dumps(CHECKPOINT_FORMAT.wrap(blanked(checkpoint, secrets))))


def fingerprint(step: Step) -> str:
    """The same for two steps that do the same, wherever they stand and whatever their names."""
    own_id = "" if step.id.startswith("__") else step.id
    essence = msgspec.to_builtins(msgspec.structs.replace(step, id=own_id, name=None))
    return hashlib.sha256(ascii(without_positions(essence)).encode()).hexdigest()


def without_positions(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {key: without_positions(item) for key, item in plain.items() if key != "at"}
    if isinstance(plain, list | tuple):
        return [without_positions(item) for item in plain]
    return plain


async def take_checkpoint(
    progress: ProgressTracker,
    boundary: StepBoundary,
    passed_over: Mapping[str, DoneStep],
    lost_before: list[str],
) -> Checkpoint:
    job = progress.job
    environment = job.environment
    has_processes = environment.interrupts.killed.done() or await environment.host.has_processes()
    public = _SecretFilter(job)
    steps = job.spec.job.steps[: boundary.count]
    ran = (_done(job, step, boundary, public) for step in steps)
    done = [structs.replace(one, seconds=progress.seconds.get(one.id, 0)) for one in ran]
    posts = [saved_post(post, state) for post, state in progress.posts]
    inner = _failed_inside(job, boundary.step, public) if boundary.step else None
    await progress.files.hand_to()
    await progress.untracked.mark()
    other_losses = _other_losses(progress, has_processes)
    return Checkpoint(
        spec=job.spec,
        slot=int(job.folder.slot.name),
        done=[_inheriting(one, passed_over.get(one.id, one)) for one in done],
        failed=boundary.step,
        exported=[public.exported(one) for one in progress.exported],
        posts=[one for one in posts if public.passes(one, f"the post step of {_action(one)}")],
        matchers=saved_matchers(job),
        checkouts=[public.checkout(one) for one in job.checkouts.values()],
        lost=[*dict.fromkeys([*lost_before, *public.lost, *other_losses])],
        paths=job.folder.seen if job.folder.seen != JobPaths.under(job.folder.root) else None,
        files=progress.files.history,
        untracked=progress.untracked.history,
        failed_inside=inner,
        own_actions=job.actions.own,
        given_env=dict(job.run.env),
        given_secrets=[name for name, secret in job.secrets.items() if secret],
        platform_image=job.platform_image,
    )


def _inheriting(done: DoneStep, earlier: DoneStep) -> DoneStep:
    names = ("run", "seconds", "outdated", "unseen")
    return structs.replace(done, **{name: getattr(earlier, name) for name in names})


class _SecretFilter:
    """A secret that was given can be given again. A value that was only masked cannot be kept."""

    def __init__(self, job: RunningJob) -> None:
        self.lost: list[str] = []
        self._secrets = job.run.secrets
        self._masker = Masker(one for one in job.log.masker.secrets if len(one) >= LEAST_LENGTH)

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

    def checkout(self, one: CheckoutRecord) -> CheckoutRecord:
        is_public = self.passes(one.token, "a checkout's token")
        return one if is_public else structs.replace(one, token="")

    def _unless_masked(self, text: str) -> str:
        return "" if self._masker.finds(text) else text


def _done(job: RunningJob, step: Step, boundary: StepBoundary, public: _SecretFilter) -> DoneStep:
    result = job.frame.results.get(step.id)
    if result is None or step.id in boundary.pending:
        return DoneStep(step.id, fingerprint(step), "skipped", "skipped", {}, [], is_pending=True)
    outputs = {} if step.id.startswith("__") else public.entries(result.outputs, "the output")
    artifacts = job.artifacts.uploaded.get(step.id, [])
    return DoneStep(
        step.id, fingerprint(step), result.outcome, result.conclusion, outputs, artifacts, False
    )


def saved_matchers(job: RunningJob) -> list[SavedMatcher]:
    return [
        SavedMatcher(owner, [(p.regexp.pattern, p.loop, p.groups) for p in patterns], defaults)
        for owner, patterns, defaults in job.log.matchers.values()
    ]


def saved_post(post: PostStep, state: dict[str, str]) -> SavedPost:
    frame = post.frame
    steps = frame.steps if frame.address else {}
    scope = (frame.address, frame.origin, steps, frame.env, frame.github, frame.inputs)
    return SavedPost(post.step, *scope, post.work, state)


def _failed_inside(job: RunningJob, failed: Step, public: _SecretFilter) -> SavedInnerStep | None:
    step, frame = job.innermost_failure(failed)
    if step is failed:
        return None
    own = public.exported(StepExports("", frame.layers[0].env, frame.layers[0].path))
    scope = (frame.address, frame.origin, frame.steps, frame.env, frame.github, frame.inputs)
    saved = SavedInnerStep(step, *scope, Exports(own.env, own.path))
    return saved if public.passes(saved, "the failed step's action") else None


def _action(post: SavedPost) -> str:
    return post.step.work.action.text if isinstance(post.step.work, Use) else post.step.id


def _other_losses(progress: ProgressTracker, has_processes: bool) -> Iterator[str]:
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
    if job.log.has_added_masks:
        yield "the masks of add-mask, so files that hold such values can now be printed"
    if progress.went_on:
        yield "untracked files as they were at the failure, since later steps may have changed them"
