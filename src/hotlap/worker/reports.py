"""The kinds of report that Hotlap's commands leave in a job, and how each is collected and kept.

Every job imports this, so the code that knows a kind is imported only when there is work for it.
"""

import asyncio
import os
import stat
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import reports_left
from hotlap.common.masking import Masker, for_names
from hotlap.store import sizes
from hotlap.store.database import Database
from hotlap.store.reports import ReportTable, add_environment, has_any


class ReportCode(NamedTuple):
    masked: Callable[[bytes, Masker], bytes]  # It runs on workers too, which have no database.
    keep: Callable[[Database, int, int, bytes], None]  # given the run, the job and the report
    freeze: Callable[[Database, str, int], bytes | None] = lambda *_: None  # for an identity's run


class ReportKind(NamedTuple):
    title: str
    max_bytes: int
    load: Callable[[], ReportCode]
    table: ReportTable | None = None  # While it is empty there is nothing to freeze.


def _environment() -> ReportCode:
    from hotlap.checks.environment.files import masked

    return ReportCode(lambda report, masker: masked(report, masker.text), add_environment)


def _tests() -> ReportCode:
    from hotlap.testing.history import client, stored

    return ReportCode(client.masked, stored.keep, stored.freeze)


def _usage() -> ReportCode:
    from hotlap.store.tests import usage

    return ReportCode(lambda report, _: report, usage.keep, usage.freeze)


def _sizes() -> ReportCode:
    from hotlap.checks.gates.size import masked

    return ReportCode(lambda report, masker: masked(report, masker.text), sizes.keep, sizes.freeze)


def _benchmarks() -> ReportCode:
    from hotlap.bench.history import exchange
    from hotlap.bench.results import masked

    def mask(report: bytes, masker: Masker) -> bytes:
        return masked(report, masker.text, for_names(masker).text)

    return ReportCode(mask, exchange.keep, exchange.freeze)


KINDS = {
    "environment": ReportKind("environment report", 256 << 10, _environment),
    "tests": ReportKind("test results", 64 << 20, _tests, "test_reports"),
    "usage": ReportKind("record of what tests use", 64 << 20, _usage, "test_reports"),
    "sizes": ReportKind("sizes of the build", 16 << 20, _sizes, "sizes"),
    "benchmarks": ReportKind("benchmark results", 64 << 20, _benchmarks, "sweeps"),
}


def frozen_history(database: Database, identity: str, run: int) -> dict[str, bytes | None]:
    """What the run's jobs may know of earlier reports, by kind."""
    return {
        name: kind.load().freeze(database, identity, run)
        for name, kind in KINDS.items()
        if kind.table and has_any(database, kind.table)
    }


async def collect_reports(
    job_dir: Path,
    masker: Masker,
    note: Callable[[str], None],
    add: Callable[[str, bytes], Awaitable[None]],
) -> None:
    """Hands each to `add`, masked. One that cannot be kept is noted, and never fails the job."""
    for name, path in reports_left(job_dir, KINDS):
        kind = KINDS[name]
        try:
            await add(name, await asyncio.to_thread(_read_masked, kind, path, masker))
        except (HotlapError, OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            note(masker.text(f"did not keep the {kind.title}: {error}"))


def _read_masked(kind: ReportKind, path: Path, masker: Masker) -> bytes:
    """The job may have put a link, a pipe or a huge file there."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or found.st_size > kind.max_bytes:
            raise ValueError(f"it is not a plain file of at most {kind.max_bytes >> 10:,} KiB")
        return kind.load().masked(os.read(descriptor, found.st_size), masker)
    finally:
        os.close(descriptor)
