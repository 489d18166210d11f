"""actions/cache, its restore and its save, in the format of @actions/cache: either reads both."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep
from hotlap.runner.steps.state import SaveCache
from hotlap.runner.storage import JobCaches
from hotlap.sandbox.downloads import DOWNLOADS
from hotlap.sandbox.inside.paths import translate
from hotlap.sandbox.inside.tasks import cache_archives

_ZSTD, _GZIP = "zstd-without-long", "gzip"
_MAX_KEY = 512
_MAX_KEYS = 10
# The chunk size and the archive for Windows change nothing for a cache on this machine.
_SAVE_INPUTS = "path key enableCrossOsArchive upload-chunk-size"
_RESTORE_INPUTS = f"{_SAVE_INPUTS} restore-keys fail-on-cache-miss lookup-only"


async def restore_and_save(step: ActionStep) -> None:
    inputs = step.inputs(_RESTORE_INPUTS, {"save-always": "it does not work on GitHub either"})
    paths, keys, lookup_only = _paths(inputs), _keys(inputs), inputs.is_true("lookup-only")
    matched = await restore_now_and_save_later(step, paths, keys, lookup_only=lookup_only)
    _report(step, inputs, matched)


async def restore_only(step: ActionStep) -> None:
    inputs = step.inputs(_RESTORE_INPUTS)
    step.outputs["cache-primary-key"] = inputs.required("key")
    paths, keys, lookup_only = _paths(inputs), _keys(inputs), inputs.is_true("lookup-only")
    if matched := await restore(step, paths, keys, lookup_only=lookup_only):
        step.outputs["cache-matched-key"] = matched
    _report(step, inputs, matched)


async def save_only(step: ActionStep) -> None:
    inputs = step.inputs(_SAVE_INPUTS)
    if inputs.text("key") and inputs.text("path"):
        await save(step, _paths(inputs), inputs.text("key"))
    else:
        step.log.warning("Cache save failed: its key or its path is not specified.")


def _paths(inputs: ActionInputs) -> list[str]:
    inputs.required("path")
    return [re.sub(r"^!\s+", "!", line) for line in inputs.lines("path")]


def _keys(inputs: ActionInputs) -> list[str]:
    return [inputs.required("key"), *inputs.lines("restore-keys")]


def _report(step: ActionStep, inputs: ActionInputs, matched: str | None) -> None:
    """After a miss, cache-hit is not set at all."""
    key = inputs.required("key")
    if matched:
        step.outputs["cache-hit"] = str(_is_exact(key, matched)).lower()
    elif inputs.is_true("fail-on-cache-miss"):
        raise HotlapError(f"No cache entry matches {key}, and fail-on-cache-miss is set.")


async def restore(
    step: ActionStep, paths: Sequence[str], keys: Sequence[str], *, lookup_only: bool = False
) -> str | None:
    """The key that matched. As on GitHub, an entry that cannot be restored is only a miss."""
    _check_keys(keys)
    if "read" not in step.caches.access:
        step.log.line("The job's cache-mode does not allow restoring caches.")
        return None
    archive = None if lookup_only else step.scratch_file(".cache")
    shown = step.caches.stored_key(keys[0])
    try:
        for spelling, method in itertools.product(_spellings(step, paths), (_ZSTD, _GZIP)):
            if found := await step.caches.find(_version(spelling, method), keys, archive):
                break
        else:
            step.log.line(f"Cache not found for input keys: {', '.join(keys)}")
            return None
        shown = step.caches.stored_key(found)
        if archive:
            await _unpack(step, paths, archive, method)
    except HotlapError as error:
        step.note(f"Failed to restore the cache {shown}: {error}")
        return None
    step.log.line(f"Cache {'found with' if lookup_only else 'restored from'} key: {shown}")
    return found


async def save(step: ActionStep, paths: Sequence[str], key: str) -> None:
    """As on GitHub, a cache that cannot be saved does not fail the step."""
    if "write" not in step.caches.access:
        step.log.line("The job's cache-mode does not allow saving caches.")
        return
    tar, archive = step.scratch_file(".tar"), step.scratch_file(".cache")
    try:
        _check_keys([key])
        arguments = [*_arguments(step, paths, tar), DOWNLOADS]
        if not await step.call_inside(cache_archives.pack, *arguments):
            raise HotlapError("none of its paths exists")
        await _zstd(step, "compress", tar, archive)
        if await step.caches.add(_version(_spellings(step, paths)[0], _ZSTD), key, archive):
            step.log.line(f"Cache saved with key: {key}")
            if step.caches.is_resumed:
                step.log.line("It has the work of a resumed job, so no fresh run will find it.")
        else:
            step.log.line(f"The cache {key} exists already, and was left as it is.")
    except (HotlapError, OSError) as error:
        step.note(f"Failed to save the cache {key}: {error}")
    finally:
        tar.unlink(missing_ok=True)
        archive.unlink(missing_ok=True)


async def restore_now_and_save_later(
    step: ActionStep, paths: Sequence[str], keys: Sequence[str], *, lookup_only: bool = False
) -> str | None:
    matched = await restore(step, paths, keys, lookup_only=lookup_only)
    step.save_cache_later(SaveCache(list(paths), keys[0], _is_exact(keys[0], matched)))
    return matched


async def save_unless_hit(step: ActionStep, work: SaveCache) -> None:
    if work.was_hit:
        step.log.line(f"Cache hit occurred on the primary key {work.key}, not saving cache.")
    else:
        await save(step, work.paths, work.key)


async def is_saved(caches: JobCaches, work: SaveCache) -> bool:
    return _is_exact(work.key, await caches.find(_version(work.paths, _ZSTD), [work.key], None))


def _is_exact(key: str, matched: str | None) -> bool:
    return matched is not None and key.lower() == matched.lower()


def _check_keys(keys: Sequence[str]) -> None:
    if len(keys) > _MAX_KEYS:
        raise HotlapError(f"Key Validation Error: Keys are limited to a maximum of {_MAX_KEYS}.")
    for key in keys:
        if "," in key or len(key) > _MAX_KEY:
            limits = f"cannot contain commas or be longer than {_MAX_KEY} characters"
            raise HotlapError(f"Key Validation Error: {key} {limits}.")


def _version(paths: Sequence[str], method: str) -> str:
    return hashlib.sha256("|".join([*paths, method, "1.0"]).encode()).hexdigest()


def _spellings(step: ActionStep, paths: Sequence[str]) -> list[tuple[str, ...]]:
    """The paths as an entry is saved under them, and as a job without a sandbox has saved one.

    For such a job, those inside its folder count as the same, whichever slot it is in.
    """
    slot, real_paths = step.folder.slot, step.folder.real_paths()
    on_host = [translate(path, real_paths) or path for path in paths]
    return list(
        dict.fromkeys(
            tuple(path.replace(f"{slot}/", f"{slot.with_name('0')}/") for path in some)
            for some in (paths, on_host)
        )
    )


def _arguments(step: ActionStep, paths: Sequence[str], tar: Path) -> list[object]:
    return [paths, step.workspace, step.target.path(step.folder.work), step.target.path(tar)]


async def _unpack(step: ActionStep, paths: Sequence[str], archive: Path, method: str) -> None:
    tar = step.scratch_file(".tar") if method == _ZSTD else archive
    try:
        if method == _ZSTD:
            await _zstd(step, "decompress", archive, tar)
        arguments = _arguments(step, paths, tar)
        await step.call_inside(cache_archives.unpack, *arguments, step.caches.older_by)
    finally:
        archive.unlink()
        tar.unlink(missing_ok=True)


async def _zstd(step: ActionStep, direction: str, source: Path, target: Path) -> None:
    await step.run_own_module(f"{__package__}.zstd", direction, str(source), str(target))
