"""Keeps with the run what Hotlap's own commands reported inside a job."""

import asyncio
import os
import stat
from collections.abc import Callable
from pathlib import Path

import msgspec

from hotlap.checks.channel import reports_left
from hotlap.common.errors import HotlapError
from hotlap.runner.job_state import JobState
from hotlap.runner.kinds import KINDS, Kind, function


async def keep_reports(job: JobState) -> None:
    """Never fails the job: a report that cannot be kept is named in the summary."""
    for name, path in reports_left(job.folder.job_dir, KINDS):
        kind = KINDS[name]
        try:
            report = await asyncio.to_thread(_masked, kind, path, job.masker.text)
            await job.run.storage.add_report(job.spec.number, name, report)
        except (HotlapError, OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            job.note(job.masker.text(f"did not keep the {kind.title}: {error}"))


def _masked(kind: Kind, path: Path, mask: Callable[[str], str]) -> bytes:
    report: bytes = function(kind.masked)(_read(path, kind.max_bytes), mask)
    return report


def _read(path: Path, max_bytes: int) -> bytes:
    """The job may have put a link, a pipe or a huge file there."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or found.st_size > max_bytes:
            raise ValueError(f"it is not a plain file of at most {max_bytes >> 10:,} KiB")
        return os.read(descriptor, found.st_size)
    finally:
        os.close(descriptor)
