"""Saves and restores cache entries in the format of @actions/cache, so that either reads both."""

import asyncio
import hashlib
from collections.abc import Sequence
from pathlib import Path

import zstandard
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.runner.steps.running_step import RunningStep
from hotlap.sandbox.inside.tasks import cache_archives

_ZSTD, _GZIP = "zstd-without-long", "gzip"
_MAX_KEY = 512
_MAX_KEYS = 10


class SaveCache(Struct, frozen=True, tag=True):
    """The work of a post step."""

    paths: list[str]
    key: str
    was_hit: bool = False

    async def __call__(self, step: RunningStep) -> None:
        if self.was_hit:
            step.log.line(f"Cache hit occurred on the primary key {self.key}, not saving cache.")
        else:
            await save(step, self.paths, self.key)


async def restore(
    step: RunningStep, paths: Sequence[str], keys: Sequence[str], *, lookup_only: bool = False
) -> str | None:
    """The key that matched. As on GitHub, an entry that cannot be restored is only a miss."""
    _check_keys(keys)
    job = step.job
    if "read" not in job.spec.cache_access:
        step.log.line("The job's cache-mode does not allow restoring caches.")
        return None
    stored_keys = [job.masker.disguise(key) for key in keys]
    archive = None if lookup_only else job.scratch_file(".cache")
    for method in (_ZSTD, _GZIP):
        if found := await job.run.storage.find_cache(
            _version(step, paths, method), stored_keys, archive
        ):
            break
    else:
        step.log.line(f"Cache not found for input keys: {', '.join(keys)}")
        return None
    try:
        if archive:
            await _unpack(step, paths, archive, method)
    except (HotlapError, zstandard.ZstdError) as error:
        step.note(f"Failed to restore the cache {found}: {error}")
        return None
    step.log.line(f"Cache {'found with' if lookup_only else 'restored from'} key: {found}")
    return job.masker.reveal(found)


async def save(step: RunningStep, paths: Sequence[str], key: str) -> None:
    """As on GitHub, a cache that cannot be saved does not fail the step."""
    job = step.job
    if "write" not in job.spec.cache_access:
        step.log.line("The job's cache-mode does not allow saving caches.")
        return
    version, stored_key = _version(step, paths, _ZSTD), job.masker.disguise(key)
    tar, archive = job.scratch_file(".tar"), job.scratch_file(".cache")
    try:
        _check_keys([key])
        arguments = [*_arguments(step, paths, tar), str(job.machine.home / "downloads")]
        if not await step.call_inside(cache_archives.pack, *arguments):
            raise HotlapError("none of its paths exists")
        await asyncio.to_thread(_convert, zstandard.ZstdCompressor(threads=-1), tar, archive)
        if await job.run.storage.add_cache(version, stored_key, archive):
            step.log.line(f"Cache saved with key: {key}")
        else:
            step.log.line(f"The cache {key} exists already, and was left as it is.")
    except (HotlapError, OSError, zstandard.ZstdError) as error:
        step.note(f"Failed to save the cache {key}: {error}")
    finally:
        tar.unlink(missing_ok=True)
        archive.unlink(missing_ok=True)


async def restore_now_and_save_later(
    step: RunningStep, paths: Sequence[str], keys: Sequence[str], *, lookup_only: bool = False
) -> str | None:
    matched = await restore(step, paths, keys, lookup_only=lookup_only)
    step.defer(SaveCache(list(paths), keys[0], is_exact(keys[0], matched)), "success()")
    return matched


def is_exact(key: str, matched: str | None) -> bool:
    return matched is not None and key.lower() == matched.lower()


def _check_keys(keys: Sequence[str]) -> None:
    if len(keys) > _MAX_KEYS:
        raise HotlapError(f"Key Validation Error: Keys are limited to a maximum of {_MAX_KEYS}.")
    for key in keys:
        if "," in key or len(key) > _MAX_KEY:
            limits = f"cannot contain commas or be longer than {_MAX_KEY} characters"
            raise HotlapError(f"Key Validation Error: {key} {limits}.")


def _version(step: RunningStep, paths: Sequence[str], method: str) -> str:
    """Paths inside the job's folder count as the same, whichever slot the job is in."""
    slot = step.job.folder.slot
    steady = (path.replace(f"{slot}/", f"{slot.with_name('0')}/") for path in paths)
    return hashlib.sha256("|".join([*steady, method, "1.0"]).encode()).hexdigest()


def _arguments(step: RunningStep, paths: Sequence[str], tar: Path) -> list[object]:
    return [paths, step.workspace, step.place.path(step.job.folder.work), step.place.path(tar)]


async def _unpack(step: RunningStep, paths: Sequence[str], archive: Path, method: str) -> None:
    tar = step.job.scratch_file(".tar") if method == _ZSTD else archive
    try:
        if method == _ZSTD:
            await asyncio.to_thread(_convert, zstandard.ZstdDecompressor(), archive, tar)
        await step.call_inside(cache_archives.unpack, *_arguments(step, paths, tar))
    finally:
        archive.unlink()
        tar.unlink(missing_ok=True)


def _convert(
    codec: zstandard.ZstdCompressor | zstandard.ZstdDecompressor, source: Path, target: Path
) -> None:
    with source.open("rb") as reading, target.open("wb") as writing:
        codec.copy_stream(reading, writing)
