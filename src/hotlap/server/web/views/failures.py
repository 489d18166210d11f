"""What went wrong in jobs: the causes of their failures, and their annotations and notes."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec import structs

from hotlap.diagnosis.failed_jobs import Diagnosis, diagnose
from hotlap.events import Annotation
from hotlap.server.web.dependencies import AppState
from hotlap.store.files.logs import JobLog
from hotlap.store.history import read_run
from hotlap.store.records import JobRecord, RunRecord, StepRecord

_QUICK_BYTES = 200_000  # of logs as they are stored
_WORST_FIRST = ("error", "warning", "notice")


class AnnotationSource(NamedTuple):
    job: JobRecord
    step: StepRecord | None


def diagnose_jobs(app: AppState, run: RunRecord, jobs: Iterable[JobRecord]) -> list[Diagnosis]:
    numbers = tuple(job.number for job in _unsuccessful(jobs))
    return _diagnose(app, run.id, numbers) if numbers else []


def is_quick(app: AppState, run: RunRecord, jobs: Iterable[JobRecord]) -> bool:
    logs = [JobLog(app.home, run.id, job.number) for job in _unsuccessful(jobs)]
    return len(logs) <= 8 and sum(one.size for log in logs if (one := log.stat())) < _QUICK_BYTES


def by_cause(diagnoses: list[Diagnosis]) -> list[list[Diagnosis]]:
    """A matrix often fails many times in one way."""
    groups: dict[tuple[str, str], list[Diagnosis]] = {}
    for one in diagnoses:
        groups.setdefault((one.cause.kind, one.cause.line), []).append(one)
    return list(groups.values())


def _unsuccessful(jobs: Iterable[JobRecord]) -> list[JobRecord]:
    return [job for job in jobs if job.conclusion in ("failure", "interrupted", "cancelled")]


@lru_cache(maxsize=256)
def _diagnose(app: AppState, run: int, jobs: tuple[int, ...]) -> list[Diagnosis]:
    """It reads logs, so each answer is cached."""
    record = read_run(app.database, run)
    record = structs.replace(record, jobs=[one for one in record.jobs if one.number in jobs])
    watch = app.service.watchers.get(record.repository)
    mirror = watch.planner.mirror.folder if watch else None
    patterns = app.service.settings.machine.causes
    return diagnose(app.database, record, repository=mirror, patterns=patterns)


def gather_annotations(jobs: list[JobRecord]) -> list[tuple[Annotation, list[AnnotationSource]]]:
    """Each once, with all the jobs and steps that made it."""
    sources: dict[Annotation, list[AnnotationSource]] = {}
    for job in jobs:
        for step in job.steps:
            for annotation in dict.fromkeys(step.annotations):
                if annotation.message not in job.notes:
                    sources.setdefault(annotation, []).append(AnnotationSource(job, step))
        for note in job.notes:
            sources.setdefault(Annotation("notice", note), []).append(AnnotationSource(job, None))
    return sorted(sources.items(), key=lambda entry: _WORST_FIRST.index(entry[0].level))
