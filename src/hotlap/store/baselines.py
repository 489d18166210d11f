"""The runs that others are compared with: the default branch's, and a job's last green one."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import closing

from hotlap.store.database import Database
from hotlap.store.records import JobRecord

BASELINE = ""  # the scope of the default branch, whose history no other ref may change

# These have the default branch as their ref, but often check out a pull request's code.
ON_BEHALF_OF_OTHERS = ("pull_request_target", "workflow_run", "issue_comment")

_MOST_CANDIDATES = 50  # of one job
_GREEN_JOBS = """
SELECT runs.id, runs.id < red.id, jobs.number, runs.sha, jobs.id, jobs.matrix
FROM runs AS red
JOIN runs ON runs.identity = red.identity AND runs.path = red.path AND runs.id != red.id
    AND (runs.id < red.id OR runs.sha != red.sha)
    AND runs.changed <= red.changed  -- Local changes may be all that made it green.
JOIN jobs ON jobs.run = runs.id AND jobs.conclusion = 'success'
    AND jobs.resumed_at = '' AND jobs.kept_from IS NULL  -- or it has not run whole on that source
LEFT JOIN runs AS first ON first.id = runs.first_attempt AND first.sha = runs.sha
WHERE red.id = ? ORDER BY coalesce(first.id, runs.id) DESC, runs.id DESC  -- A rerun is no later.
"""


def set_default_ref(database: Database, run: int, ref: str) -> None:
    update = "UPDATE runs SET baseline = (ref = ? AND event NOT IN (?,?,?)) WHERE id = ?"
    database.execute(update, ref, *ON_BEHALF_OF_OTHERS, run)


def scope_of(database: Database, run: int) -> str:
    """`BASELINE` for a run of what is committed on the default branch, and otherwise its ref."""
    return str(database.value("SELECT iif(baseline, ?, ref) FROM runs WHERE id = ?", BASELINE, run))


def last_green(
    database: Database,
    run: int,
    jobs: Sequence[JobRecord],
    distance: Callable[[int, str], float],
) -> list[tuple[JobRecord, int, int]]:
    """Each job with that run, and its number there. A job is known by its id and matrix.

    The nearest ancestor counts, or else the latest earlier run. `distance` is given a run and its
    commit, and is infinite for one that is no ancestor.
    """
    candidates: dict[tuple[str, str], list[tuple[float, int, int]]] = {
        (job.id, json.dumps(job.matrix)): [] for job in jobs
    }
    wanted = set(candidates)
    with closing(database.execute(_GREEN_JOBS, run)) as rows:
        while wanted and (row := rows.fetchone()):
            green, is_earlier, number, sha, name, matrix = row
            if (key := (name, matrix)) not in wanted:
                continue
            if (steps := distance(green, sha)) < math.inf or is_earlier:
                candidates[key].append((steps, green, number))
            if len(candidates[key]) == _MOST_CANDIDATES:
                wanted.remove(key)
    found = ((job, candidates[job.id, json.dumps(job.matrix)]) for job in jobs)
    return [(job, *min(some, key=lambda one: one[0])[1:]) for job, some in found if some]
