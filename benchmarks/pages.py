"""How long the dashboard's pages take with 100,000 runs stored, and the server's memory.

The history is made up: 5 jobs a run, 4 runs a commit, and one job with a million lines of log.
"""

import argparse
import hashlib
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import psutil

from hotlap.bench.history import records as benchmark_history
from hotlap.bench.results import LATENCY, Cell, Sweep, metric
from hotlap.bench.results import CellResult as Measured
from hotlap.store.database import Database
from hotlap.store.files.layout import run_folder
from hotlap.store.files.logs import JobLog
from hotlap.store.reports import origin_of
from hotlap.testing.history import stored as test_history
from hotlap.testing.results import CaseAttempt, CaseResult, SuiteReport

REPOSITORY = "example/framework"
IDENTITY = f"https://github.com/{REPOSITORY}"
WORKFLOWS = ("Lint", "CPU tests", "GPU tests", "Benchmarks")
TOKEN = "for-this-benchmark"
REPEATS = 7


def store_runs(database: Database, count: int, rng: random.Random) -> None:
    for run in range(1, count + 1):
        commit, workflow = divmod(run - 1, len(WORKFLOWS))
        ref = "refs/heads/main" if commit % 3 == 0 else f"refs/pull/{commit // 3}/merge"
        started = time.time() - 300 * (count - run + 3)
        jobs = ["failure" if rng.random() < 0.02 else "success" for _ in range(5)]
        jobs[0] = "failure" if run == count else jobs[0]
        database.execute(
            "INSERT INTO runs (id, identity, repository, path, workflow, title, number, event, "
            "ref, sha, conclusion, started, finished) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)",
            *(run, IDENTITY, REPOSITORY, f"{workflow}.yml", WORKFLOWS[workflow]),
            *(f"Fuse kernel {commit} into its neighbour", commit + 1),
            *("push" if "heads" in ref else "pull_request", ref, sha_of(commit)),
            *(min(jobs), started, started + 600),
        )
        for job, conclusion in enumerate(jobs, 1):
            times = (conclusion, started + 10 * job, started + 100 * job)
            database.execute(
                "INSERT INTO jobs (run, number, id, name, matrix, conclusion, started, finished) "
                "VALUES (?, ?, 'test', ?, 'null', ?, ?, ?)",
                *(run, job, f"test (shard {job})", *times),
            )
            database.execute(
                "INSERT INTO steps (run, job, number, name, outcome, conclusion, started, "
                "finished) VALUES (?1, ?2, 1, 'Test', ?3, ?3, ?4, ?5)",
                *(run, job, *times),
            )


def sha_of(commit: int) -> str:
    return hashlib.sha1(str(commit).encode()).hexdigest()


def store_log(home: Path, run: int, lines: int) -> None:
    run_folder(home, run).mkdir(parents=True)
    line = "tests/test_ops.py::test_matmul[float16-{}] \x1b[32mPASSED\x1b[0m  loss {:.6f}\n"
    with closing(JobLog(home, run, 1).writer()) as log:
        for first in range(0, lines, 500):
            log.write(
                1, "".join(line.format(n, 1 / n) for n in range(first + 1, first + 501)).encode()
            )
        log.write(1, b"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n")


def store_results(database: Database, last_run: int, rng: random.Random) -> None:
    """50 reports of 2,000 tests, and 200 sweeps of 20 models."""
    for run in range(last_run - 49, last_run + 1):
        flake = (CaseAttempt("failed", 1, "AssertionError: Tensor-likes are not close!"),)
        results = [
            CaseResult(
                f"tests/test_ops.py::test_operator[{test}]",
                (*flake * (rng.random() < 0.1 / test), CaseAttempt("passed", 100 / test)),
            )
            for test in range(1, 2001)
        ]
        test_history.record(database, origin_of(database, run, 1), SuiteReport(results=results))
    for commit in range(200):
        slower = [1.2 if commit > 60 * model else 1 for model in range(1, 21)]
        measured = tuple(
            Measured(
                Cell(model=f"model-{model}", backend="inductor", dtype="float16"),
                "pass",
                {LATENCY: metric(LATENCY, level * rng.gauss(30, 0.4))},
            )
            for model, level in enumerate(slower, 1)
        )
        when = time.time() - 86400 * (200 - commit)
        sweep = Sweep(
            results=measured, commit=sha_of(commit), committed=when, ref="refs/heads/main"
        )
        benchmark_history.store_sweep(database, IDENTITY, sweep)


@contextmanager
def serving(home: Path) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("HOTLAP_")}
    env |= {"HOTLAP_HOME": str(home), "HOTLAP_TOKEN": TOKEN, "XDG_CONFIG_HOME": str(home)}
    command = [sys.executable, "-m", "hotlap", "serve", "--port", "0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            said = (re.search(r"serving at (\S+)", line) for line in server.stdout or ())
            url, headers = next(filter(None, said))[1], {"Authorization": f"Bearer {TOKEN}"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
                yield client, psutil.Process(server.pid)
        finally:
            server.terminate()


def addresses(last_run: int, lines: int) -> list[str]:
    job = f"/runs/{last_run}/jobs/1"
    return [
        "/",
        "/?before=1000",
        "/?workflow=GPU+tests&status=failure&branch=main",
        f"/?repository={REPOSITORY}&event=push&status=cancelled",
        "/?q=no+run+has+this+title",
        "/grid",
        "/grid?branch=%2312",
        f"/runs/{last_run}",
        job,
        f"{job}/steps/1?focus={lines // 2}",
        f"{job}/search?q=passed",
        f"{job}/search?q=out+of+memory",
        "/tests",
        "/benchmarks",
        "/workers",
        "/api/v1/runs",
        "/metrics",
    ]


def measure(
    client: httpx.Client, server: psutil.Process, address: str, count: int
) -> tuple[float, float]:
    """In milliseconds: the median time of a request, and the server's mean CPU time for one."""
    before = sum(server.cpu_times()[:2])
    times = [client.get(address).raise_for_status().elapsed.total_seconds() for _ in range(count)]
    return 1000 * statistics.median(times), 1000 * (sum(server.cpu_times()[:2]) - before) / count


def megabytes(server: psutil.Process) -> str:
    family = [server, *server.children(recursive=True)]
    return f"{sum(one.memory_info().rss for one in family) / 1e6:.0f} MB"


def fill(home: Path, runs: int, lines: int) -> None:
    rng = random.Random(0)
    with closing(Database(home)) as database:
        with database.transaction():
            store_runs(database, runs, rng)
        store_log(home, runs, lines)
        store_results(database, runs, rng)


def main(home: Path, runs: int, lines: int) -> None:
    fill(home, runs, lines)
    with serving(home) as (client, server):
        floor, _ = measure(client, server, "/healthz", REPEATS)
        print(f"{runs:,} runs; idle server {megabytes(server)}; /healthz {floor:.1f} ms")
        headings = ("first", "its CPU", "median", "its CPU", "/healthz")
        print(" " * 60 + "".join(f"{heading:>11}" for heading in headings))
        for address in addresses(runs, lines):
            first, first_cpu = measure(client, server, address, 1)
            usual, cpu = measure(client, server, address, REPEATS)
            times = "".join(f"{one:8.0f} ms" for one in (first, first_cpu, usual, cpu))
            print(f"{address:<60}{times}{usual / floor:10.0f}x")
        print(f"after every page: {megabytes(server)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--lines", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.runs, options.lines)
