"""Diagnoses in words, for `hotlap why` and a run's summary."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import click

from hotlap.checks.environment.report import Difference
from hotlap.cli.output.text import MAX_WIDTH, dim
from hotlap.common.ansi import plain
from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted
from hotlap.config import load_settings
from hotlap.diagnosis.causes import Cause
from hotlap.diagnosis.changes import Changes, SourceChange
from hotlap.diagnosis.failed_jobs import Diagnosis, diagnose
from hotlap.local.saved_run import started_in
from hotlap.source.working_tree import WorkingTree
from hotlap.store.database import Database
from hotlap.store.records import RunRecord


def diagnose_with_settings(database: Database, run: RunRecord) -> list[Diagnosis]:
    """With the patterns that the run's repository has now, if it was run from a folder here."""
    root = None
    with suppress(OSError, HotlapError):
        root = WorkingTree.find(started_in(database.home, run.id)).root
    return diagnose(database, run, patterns=load_settings(root).causes)


def brief_diagnoses(run: RunRecord, home: Path) -> dict[int, list[str]]:
    """A few lines for each failed job, by its number."""
    with closing(Database(home)) as database:
        try:
            diagnoses = diagnose_with_settings(database, run)
        except HotlapError:  # A mistake in the settings must not hide the summary.
            diagnoses = diagnose(database, run)
    return {
        one.job: [*cause_lines(one.cause), *([_in_brief(one.changes)] if one.changes else [])]
        for one in diagnoses
    }


def cause_lines(cause: Cause) -> Iterator[str]:
    label = "Cause:" if cause.kind == "other" else f"Cause ({plain(cause.kind)}):"
    yield f"{click.style(label, fg='red', bold=True)} {plain(cause.line)[:MAX_WIDTH]}"
    if cause.detail:
        yield f"  {plain(cause.detail)[:MAX_WIDTH]}"
    if cause.failed_tests > 1:
        yield f"  It is the first of {cause.failed_tests:,} failed tests."
    if cause.hint:
        yield f"  Hint: {plain(cause.hint)}"


def change_lines(changes: Changes | None) -> Iterator[str]:
    if changes is None:
        yield dim("No kept run has this job green, so there is nothing to compare with.")
        return
    yield f"Since run {changes.run}, where it was last green:"
    rows = [
        *_source_rows(changes.source),
        *(("machine", _changed(one)) for one in changes.machine),
        *(("package", _changed(one)) for one in changes.packages),
    ]
    for label, text in rows:
        yield f"  {dim(label.ljust(7))}  {plain(text)[:MAX_WIDTH]}"
    if changes.unknown:
        unknown = " and ".join(changes.unknown)
        yield dim(f"  Not compared: {unknown}. A step that runs `hotlap env` records them.")


def _in_brief(changes: Changes) -> str:
    differences = [_changed(one) for one in (*changes.machine, *changes.packages)]
    files = changes.source.file_count if changes.source else 0
    source = f"{counted(files, 'file')} changed" if files else "other source"
    parts = [source if changes.source else "the same source", _some(differences, 3)]
    return plain(f"Since green run {changes.run}: {'; '.join(filter(None, parts))}")


def _source_rows(source: SourceChange | None) -> Iterator[tuple[str, str]]:
    if source is None:
        yield "source", "the same"
        return
    yield "source", f"{source.before[:7]} → {source.now[:7]}"
    yield from (("commit", f"{one.sha[:7]} {one.subject}") for one in source.commits)
    if more := source.commit_count - len(source.commits):
        yield "commit", f"and {more} more"
    if source.files:
        yield "files", _some(source.files, 8, source.file_count)


def _changed(one: Difference) -> str:
    if one.before and one.now:
        return f"{one.name} {one.before} → {one.now}"
    return f"{one.name} {one.now} (new)" if one.now else f"{one.name} {one.before} (gone)"


def _some(texts: Sequence[str], limit: int, total: int = 0) -> str:
    more = (total or len(texts)) - limit
    return ", ".join(texts[:limit]) + (f" and {more} more" if more > 0 else "")
