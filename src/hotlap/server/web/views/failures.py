"""Why jobs failed. Finding out reads a log, so each answer is kept."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import structs

from hotlap.diagnosis.failed_jobs import diagnose
from hotlap.diagnosis.model import Diagnosis
from hotlap.server.web.site import Site
from hotlap.store.files.logs import JobLog
from hotlap.store.history import read_run
from hotlap.store.records import JobRecord, RunRecord

_QUICK_BYTES = 200_000  # of logs as they are stored


def diagnose_jobs(site: Site, run: RunRecord, jobs: Iterable[JobRecord]) -> list[Diagnosis]:
    numbers = tuple(job.number for job in _unhappy(jobs))
    return _diagnose(site, run.id, numbers) if numbers else []


def is_quick(site: Site, run: RunRecord, jobs: Iterable[JobRecord]) -> bool:
    logs = [JobLog(site.home, run.id, job.number) for job in _unhappy(jobs)]
    return len(logs) <= 8 and sum(one.size for log in logs if (one := log.stat())) < _QUICK_BYTES


def by_cause(diagnoses: list[Diagnosis]) -> list[list[Diagnosis]]:
    """A matrix often fails many times in one way."""
    groups: dict[tuple[str, str], list[Diagnosis]] = {}
    for one in diagnoses:
        groups.setdefault((one.cause.kind, one.cause.line), []).append(one)
    return list(groups.values())


def _unhappy(jobs: Iterable[JobRecord]) -> list[JobRecord]:
    return [job for job in jobs if job.conclusion in ("failure", "interrupted", "cancelled")]


@lru_cache(maxsize=256)
def _diagnose(site: Site, run: int, jobs: tuple[int, ...]) -> list[Diagnosis]:
    record = read_run(site.database, run)
    record = structs.replace(record, jobs=[one for one in record.jobs if one.number in jobs])
    watch = site.service.watches.get(record.repository)
    mirror = watch.planner.mirror.folder if watch else None
    patterns = site.service.settings.machine.causes
    return diagnose(site.database, record, repository=mirror, patterns=patterns)
