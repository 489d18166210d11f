"""Shows a result as a check run, with its annotations and the causes of its failures."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from hotlap.checks.annotations import code_block
from hotlap.common.formatting import counted, time_between
from hotlap.diagnosis.failed_jobs import Diagnosis, diagnose
from hotlap.events import Annotation
from hotlap.github.rest import GitHubError, RestClient
from hotlap.server.settings import ServerSettings
from hotlap.store.database import Database
from hotlap.store.history import identity_of, read_run
from hotlap.store.records import JobRecord
from hotlap.store.server.statuses import UNFINISHED, CommitStatus, StatusResult

_STATUSES = {"waiting": "queued", "running": "in_progress"}
_CONCLUSIONS = ("success", "skipped", "cancelled")  # GitHub has these too. The rest are failures.
_LEVELS = {"error": "failure", "warning": "warning", "notice": "notice"}
_MAX_ANNOTATIONS = 50  # what one request takes, and what GitHub Actions shows of a job
_MAX_TEXT = 15_000  # Even at four bytes for each character, that is within GitHub's 64 KB.
_MAX_TITLE = 255
_NO_FILE = ".github"  # where GitHub Actions puts an annotation that names none


def check_output(
    database: Database, settings: ServerSettings, result: StatusResult, *, annotates: bool
) -> dict[str, Any]:
    """It reads logs, so it is not for the database's thread."""
    if result.state in UNFINISHED or identity_of(database, result.run) is None:
        return _bare_output(result)
    run = read_run(database, result.run)
    jobs = [job for job in run.jobs if result.job in (0, job.number)]
    diagnoses = diagnose(
        database, structs.replace(run, jobs=jobs), patterns=settings.machine.causes
    )
    annotations = _annotations(jobs) if annotates else []
    blocks = [code_block(result.description.split("\n"))]
    for one in diagnoses:
        link = f"{settings.url}/runs/{run.id}/jobs/{one.job}"
        blocks.append(f"{code_block(list(_cause_lines(one)))}\n[The job's log]({link})")
    if notes := [f"{job.name}: {note}" for job in jobs for note in job.notes]:
        blocks.append(f"Notes:\n{code_block(notes)}")
    if jobs and not result.job:
        blocks.append(f"Jobs:\n{code_block([_job_line(job) for job in jobs])}")
    if (more := len(annotations) - _MAX_ANNOTATIONS) > 0:
        blocks.insert(1, f"The run's page has {counted(more, 'more annotation')}.")
    is_red = diagnoses and result.state != "success"
    title = diagnoses[0].cause.line if is_red else result.description
    return {
        "title": _title(title),
        "summary": "\n\n".join(_as_many_as_fit(blocks)),
        "annotations": [_as_github(one) for one in annotations[:_MAX_ANNOTATIONS]],
    }


def send_check_run(
    client: RestClient, status: CommitStatus, output: dict[str, Any], url: str
) -> int | None:
    """Gives its id while it stays open. GitHub cannot reopen one, so a rerun makes another."""
    result = status.shown
    body: dict[str, Any] = {
        "name": status.name.context,
        "details_url": url + result.link,
        "external_id": str(result.run),
        "status": _STATUSES.get(result.state, "completed"),
    }
    if result.state not in UNFINISHED:
        body["conclusion"] = result.state if result.state in _CONCLUSIONS else "failure"
    try:
        number = _write(client, status, body | {"output": output})
    except GitHubError as error:
        if error.status != 422:
            raise
        # Whatever GitHub dislikes in a job's text, the verdict must arrive.
        number = _write(client, status, body | {"output": _bare_output(result)})
    return number if result.state in UNFINISHED else None


def _write(client: RestClient, status: CommitStatus, body: dict[str, Any]) -> int:
    path = f"/repos/{status.name.repository}/check-runs"
    if status.check_run:
        try:
            client.patch(f"{path}/{status.check_run}", body)
            return status.check_run
        except GitHubError as error:
            if error.is_transient or error.status not in (403, 404):  # It is an earlier App's.
                raise
    return int(client.post(path, body | {"head_sha": status.name.sha})["id"])


def _bare_output(result: StatusResult) -> dict[str, Any]:
    title = result.description if result.state in UNFINISHED else result.state.capitalize()
    return {"title": _title(title), "summary": f"This is run {result.run} in Hotlap."}


def _title(text: str) -> str:
    return " ".join(text.split())[:_MAX_TITLE]


def _cause_lines(diagnosis: Diagnosis) -> Iterator[str]:
    cause, step = diagnosis.cause, f", step {diagnosis.step_name}" if diagnosis.step_name else ""
    yield f"{diagnosis.job_name}{step}: {cause.kind}"
    yield from (f"  {line[:1000]}" for line in (cause.line, cause.detail, cause.hint) if line)


def _job_line(job: JobRecord) -> str:
    facts = (job.name, time_between(job.started, job.finished), job.reason)
    return f"{job.conclusion or '':<12}{'  '.join(filter(None, facts))}"


def _as_many_as_fit(blocks: Sequence[str]) -> Iterator[str]:
    """Whole ones, since text would become markup in a code block that was cut."""
    room = _MAX_TEXT
    for block in blocks:
        if len(block) < room:
            room -= len(block) + 2
            yield block
    if sum(len(block) + 2 for block in blocks) > _MAX_TEXT:
        yield "The run's page has more."


def _annotations(jobs: Sequence[JobRecord]) -> list[Annotation]:
    """Each once, the worst first, and of those first the ones that show in the diff."""
    made = (one for job in jobs for step in job.steps for one in step.annotations)
    distinct = dict.fromkeys(one for one in made if one.message.strip() or one.title)
    return sorted(distinct, key=lambda one: (list(_LEVELS).index(one.level), not one.file))


def _as_github(annotation: Annotation) -> dict[str, Any]:
    first = max(annotation.line or 1, 1)
    last = max(annotation.end_line or first, first)
    fields: dict[str, Any] = {
        "path": posixpath.normpath(annotation.file or _NO_FILE),
        "start_line": first,
        "end_line": last,
        "annotation_level": _LEVELS[annotation.level],
        "message": (annotation.message.strip() or annotation.title)[:_MAX_TEXT],
    }
    if annotation.title:
        fields["title"] = _title(annotation.title)
    if first == last and (column := annotation.column or 0) > 0:  # GitHub refuses them otherwise.
        fields |= {"start_column": column, "end_column": max(annotation.end_column or 0, column)}
    return fields
