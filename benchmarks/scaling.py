"""How Hotlap's time and memory grow with the work, and `hotlap check` beside actionlint."""

import os
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import workloads
from trials import (
    ROOT,
    Trial,
    find_peer,
    hotlap_run,
    hotlap_to_time,
    medians,
    read_arguments,
    scratch_folder,
)
from workloads import PROOF, Workload

CORPUS = Path(os.environ.get("HOTLAP_TEST_SHARED", ROOT.parent / "shared"), "corpus")
MAX_GROWTH = 12


class Finding(NamedTuple):
    title: str
    evidence: str
    value: float
    limit: float


def check(hotlap: Path, folder: Path) -> Finding:
    """The same files for both, and actionlint without the linters of scripts that it can call."""
    files = sorted(CORPUS.glob("*/.github/workflows/*.y*ml"))
    if not files:
        sys.exit(f"{CORPUS} has no workflows; set HOTLAP_TEST_SHARED to the folder above it")
    actionlint = [find_peer("actionlint", "it from conda-forge"), "-shellcheck=", "-pyflakes="]
    trials = [  # Both find mistakes in the corpus.
        Trial([hotlap, "check", *files], CORPUS, {}, b"Checked %d files" % len(files), 1, [2]),
        Trial([*actionlint, *files], CORPUS, {}, statuses=[1]),
    ]
    ours, theirs = medians(trials, rounds=15)
    evidence = f"{ours:.2f} s against {theirs:.2f} s"
    return Finding(f"Checking {len(files)} workflows, to actionlint", evidence, ours / theirs, 5)


def memory(hotlap: Path, folder: Path) -> Finding:
    """The kernel's high-water mark for Hotlap's own process, through which every line passes."""
    trial = _run(hotlap, workloads.lines(10_000_000), folder)
    env = {**os.environ, **trial.env}
    process = subprocess.Popen(trial.argv, cwd=trial.folder, env=env, stdout=subprocess.PIPE)
    count = int(subprocess.check_output(["wc", "-l"], stdin=process.stdout))
    _, status, usage = os.wait4(process.pid, 0)
    if status or count < 10_000_000:
        sys.exit(f"hotlap failed (status {status}, {count} lines)")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Finding("Peak MB at ten million log lines", "", peak / 1e6, 100)


def tenfold(
    noun: str, make: Callable[[int], Workload], count: int, hotlap: Path, folder: Path
) -> Finding:
    trials = [_run(hotlap, make(size), folder / str(size)) for size in (count, 10 * count)]
    return _growth(noun, count, trials)


def stored_runs(hotlap: Path, folder: Path) -> Finding:
    """A new run, then the commands that read history."""
    count, trials = 10_000, []
    for size in (count, 10 * count):
        run = _run(hotlap, workloads.steps(10), folder / str(size))
        run.seconds()
        _copy_first_run(Path(run.env["HOTLAP_HOME"], "history.sqlite"), size)
        script = '"$0" "$@" && "$0" runs && "$0" show last'
        trials.append(Trial(["sh", "-c", script, *run.argv], run.folder, run.env, PROOF, 10))
    return _growth("stored runs", count, trials)


def _run(hotlap: Path, work: Workload, folder: Path) -> Trial:
    repository, env = work.make_repository(folder / "project"), {"HOTLAP_HOME": f"{folder}/state"}
    return Trial(hotlap_run(hotlap), repository, env, PROOF, work.proofs)


def _growth(noun: str, count: int, trials: list[Trial]) -> Finding:
    few, many = medians(trials, rounds=3)
    evidence = f"{many:.2f} s against {few:.2f} s"
    return Finding(f"{10 * count:,} {noun}, to {count:,}", evidence, many / few, MAX_GROWTH)


def _copy_first_run(file: Path, count: int) -> None:
    """Only its rows, since making so many real runs would take hours."""
    numbers = (
        "WITH RECURSIVE copies(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)"
    )
    with closing(sqlite3.connect(file)) as database, database:
        for table, key in (("runs", "id"), ("jobs", "run"), ("steps", "run")):
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join("n" if name == key else f'"{name}"' for name in names)
            copies = f"SELECT {columns} FROM copies, {table} WHERE {key} = 1"
            database.execute(f"{numbers} INSERT INTO {table} {copies}", [count])


ROWS: dict[str, Callable[[Path, Path], Finding]] = {
    "check": check,
    "memory": memory,
    "steps": partial(tenfold, "steps", workloads.steps, 200),
    "jobs": partial(tenfold, "jobs", workloads.matrix, 100),
    "files": partial(tenfold, "files", workloads.checkout, 2000),
    "runs": stored_runs,
}


def main(scratch: Path) -> bool:
    arguments = read_arguments(__doc__, ROWS)
    hotlap = hotlap_to_time(arguments, scratch)
    met = []
    for name in arguments.rows:
        title, evidence, value, limit = ROWS[name](hotlap, scratch / name)
        met.append(value <= limit)
        verdict = f"{value:5.1f}, at most {limit:<3} {'met' if met[-1] else 'MISSED':<6}"
        print(f"{title:<40}{verdict}  {evidence}".rstrip(), flush=True)
    return all(met)


if __name__ == "__main__":
    with scratch_folder() as temporary:
        sys.exit(not main(temporary))
