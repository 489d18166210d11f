"""What a job knew when its step failed: all that is not in its folder."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from hotlap.common.blanks import blanked, read_back
from hotlap.common.versioned import StoredFormat
from hotlap.engine.spec import JobSpec
from hotlap.events import Conclusion
from hotlap.runner.checkpoints.progress import StepExports
from hotlap.runner.resources import SavedJob
from hotlap.runner.steps.state import ActionPost, Address, CheckoutRecord, SaveCache
from hotlap.workflow.model import Origin, Step


class DoneStep(Struct, frozen=True):
    id: str
    fingerprint: str
    outcome: Conclusion
    conclusion: Conclusion
    outputs: dict[str, str]
    artifacts: list[int]
    is_pending: bool  # It was in the background, and had not been waited for or had failed.
    run: int = 0  # the one with its log, if that is earlier than the checkpoint's


class SavedPost(Struct, frozen=True):
    """A post step, with the scope of the composite action that it came from, if any."""

    step: Step
    work: ActionPost | SaveCache
    state: dict[str, str]
    address: Address
    origin: Origin | None
    steps: dict[str, Any]
    env: dict[str, str]
    github: dict[str, str]
    inputs: dict[str, str] | None


class SavedMatcher(Struct, frozen=True):
    owner: str
    patterns: list[tuple[str, bool, dict[str, int]]]
    defaults: dict[str, str]


class Checkpoint(Struct, frozen=True):
    spec: JobSpec
    slot: int  # Virtual environments and build folders hold their own absolute paths.
    done: list[DoneStep]
    failed: Step | None  # None if the job failed after its last step
    exported: list[StepExports]  # only what steps added, so edits to the workflow's `env` apply
    posts: list[SavedPost]
    matchers: list[SavedMatcher]
    checkouts: list[CheckoutRecord]
    lost: list[str]  # what cannot be restored


CHECKPOINT_FORMAT = StoredFormat[Checkpoint]("checkpoint", Checkpoint)


def read_checkpoint(saved: SavedJob, secrets: Mapping[str, str]) -> Checkpoint:
    return read_back(saved.checkpoint, CHECKPOINT_FORMAT, secrets)


def write_checkpoint(saved: SavedJob, checkpoint: Checkpoint, secrets: Mapping[str, str]) -> None:
    saved.checkpoint.write_text(json.dumps(CHECKPOINT_FORMAT.wrap(blanked(checkpoint, secrets))))


def fingerprint(step: Step) -> str:
    """The same for two steps that do the same, wherever they stand and whatever their names."""
    own_id = "" if step.id.startswith("__") else step.id
    essence = msgspec.to_builtins(msgspec.structs.replace(step, id=own_id, name=None))
    return hashlib.sha256(ascii(_without_positions(essence)).encode()).hexdigest()


def _without_positions(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {key: _without_positions(item) for key, item in plain.items() if key != "at"}
    if isinstance(plain, list | tuple):
        return [_without_positions(item) for item in plain]
    return plain
