"""A branch's commits against its jobs."""

from collections import defaultdict
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

from markupsafe import Markup

from hotlap.server.web.wording import state_of
from hotlap.store.database import Database
from hotlap.store.search import commits_of_ref, jobs_of_commits

COMMITS = 50
_WORST_FIRST = (
    *("failure", "interrupted", "running", "queued", "cancelled"),
    *("unavailable", "tolerated", "flaky", "success", "skipped"),
)
SIGNS = {
    "success": "✓",
    "failure": "✕",
    "flaky": "~",
    "tolerated": "✕",
    "running": "•",
    "queued": "…",
    "skipped": "\N{EN DASH}",
    "cancelled": "⊘",
    "interrupted": "!",
    "unavailable": "?",
}
_WHOLE = "(the workflow)"  # the column of a run that has no job
Column = tuple[str, str]  # a workflow and a job


class GridCell(NamedTuple):
    state: str  # "flaky" is a success after a failure on the same commit
    run: int
    job: int | None


@dataclass
class GridRow:
    sha: str
    title: str
    first_run: int
    started: float
    cells: dict[Column, GridCell] = field(default_factory=dict)


@dataclass(frozen=True)
class Grid:
    commits: list[GridRow]
    workflows: dict[str, list[str]]  # the jobs of each
    broken: set[Column]  # whose newest verdict is a failure


def read_grid(
    database: Database, repository: str, ref: str, *, before: int, job: str, merged: bool
) -> Grid:
    """With `merged`, a matrix is one column, which shows its worst job."""
    found = commits_of_ref(database, repository, ref, before, COMMITS)
    commits = {row["sha"]: GridRow(*row) for row in found}
    newest: dict[tuple[str, str, str], tuple[Column, GridCell]] = {}
    jobs = jobs_of_commits(database, repository, ref, list(commits))
    for sha, path, workflow, run, number, *names, conclusion, started, tolerated in jobs:
        job_id, name = (_WHOLE, _WHOLE) if number is None else names
        if number is not None:
            newest.pop((sha, path, _WHOLE), None)  # A rerun got further.
        if job and job.lower() not in f"{workflow} / {name}".lower():
            continue
        key, state = (sha, path, name), "tolerated" if tolerated else state_of(conclusion, started)
        if name == _WHOLE and state in ("success", "skipped"):
            continue
        if state == "success" and key in newest and newest[key][1].state in ("failure", "flaky"):
            state = "flaky"
        newest[key] = (workflow, job_id if merged else name), GridCell(state, run, number)
    for (sha, _, _), (column, cell) in newest.items():
        cells = commits[sha].cells
        both = (cells.get(column, cell), cell)
        cells[column] = min(both, key=lambda one: _WORST_FIRST.index(one.state))
    ordered = sorted(commits.values(), key=lambda commit: -commit.first_run)
    return Grid(ordered, _workflows(ordered), _broken(ordered))


def _workflows(commits: list[GridRow]) -> dict[str, list[str]]:
    workflows = defaultdict(list)
    for workflow, job in sorted({column for commit in commits for column in commit.cells}):
        workflows[workflow].append(job)
    return dict(workflows)


def _broken(commits: list[GridRow]) -> set[Column]:
    verdicts = {
        column: cell.state
        for commit in reversed(commits)
        for column, cell in commit.cells.items()
        # A workflow that has been mended has no cell of its own any more.
        if cell.state in ("success", "flaky", "failure", "tolerated")
        and (column[1] != _WHOLE or commit is commits[0])
    }
    return {column for column, state in verdicts.items() if state == "failure"}


class RowWriter:
    """Writes the cells as HTML. There may be over ten thousand, too many for a template's loop."""

    def __init__(self, grid: Grid) -> None:
        self._columns = [
            ((workflow, job), "<td>" if index else '<td class="first">', escape(job))
            for workflow, jobs in grid.workflows.items()
            for index, job in enumerate(jobs)
        ]

    def __call__(self, commit: GridRow) -> Markup:
        cells = (
            f"{tag}{_link(commit.cells.get(column), name)}</td>"
            for column, tag, name in self._columns
        )
        return Markup("".join(cells))


def _link(cell: GridCell | None, escaped_name: str) -> str:
    if cell is None:
        return ""
    state, run, job = cell
    address = f"/runs/{run}" if job is None else f"/runs/{run}/jobs/{job}"
    attributes = f'class="cell {state}" href="{address}"'
    return f'<a {attributes} title="{escaped_name}: {state}">{SIGNS[state]}</a>'
