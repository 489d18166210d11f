"""actions/cache, actions/cache/restore and actions/cache/save."""

from hotlap.common.errors import HotlapError
from hotlap.runner.actions.builtin import caching
from hotlap.runner.actions.builtin.interface import Inputs
from hotlap.runner.steps.running_step import RunningStep

# The chunk size and the archive for Windows change nothing for a cache on this machine.
_SAVE_INPUTS = "path key enableCrossOsArchive upload-chunk-size"
_RESTORE_INPUTS = f"{_SAVE_INPUTS} restore-keys fail-on-cache-miss lookup-only"


async def restore_and_save(step: RunningStep) -> None:
    inputs = Inputs(step, _RESTORE_INPUTS, {"save-always": "it does not work on GitHub either"})
    matched = await caching.restore_now_and_save_later(
        step, _paths(inputs), _keys(inputs), lookup_only=inputs.is_true("lookup-only")
    )
    _report(step, inputs, matched)


async def restore_only(step: RunningStep) -> None:
    inputs = Inputs(step, _RESTORE_INPUTS)
    step.outputs["cache-primary-key"] = inputs.required("key")
    matched = await caching.restore(
        step, _paths(inputs), _keys(inputs), lookup_only=inputs.is_true("lookup-only")
    )
    if matched:
        step.outputs["cache-matched-key"] = matched
    _report(step, inputs, matched)


async def save_only(step: RunningStep) -> None:
    inputs = Inputs(step, _SAVE_INPUTS)
    if inputs.text("key") and inputs.text("path"):
        await caching.save(step, _paths(inputs), inputs.text("key"))
    else:
        step.log.warning("Cache save failed: its key or its path is not specified.")


def _paths(inputs: Inputs) -> list[str]:
    inputs.required("path")
    return inputs.lines("path")


def _keys(inputs: Inputs) -> list[str]:
    return [inputs.required("key"), *inputs.lines("restore-keys")]


def _report(step: RunningStep, inputs: Inputs, matched: str | None) -> None:
    """After a miss, cache-hit is not set at all."""
    key = inputs.required("key")
    if matched:
        step.outputs["cache-hit"] = str(caching.is_exact(key, matched)).lower()
    elif inputs.is_true("fail-on-cache-miss"):
        raise HotlapError(f"No cache entry matches {key}, and fail-on-cache-miss is set.")
