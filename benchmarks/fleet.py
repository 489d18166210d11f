"""A fleet on one machine: webhook to first step, 1,000 jobs over 8 workers, and cancelling.

Temporal's development server (`temporal` on PATH), the server and the workers share this machine's
cores, so the CPU time of each part says more about a real fleet than the elapsed time does.
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
from server import NAME, SECRET, TOKEN, Trial, send_push

MATRIX_SIZE = 250  # A matrix has at most 256.


class Fleet:
    def __init__(self, trial: Trial, cleanup: ExitStack, workers: int, settings: str = "") -> None:
        self.parts: dict[str, list[psutil.Process]] = {"Temporal": [], "server": [], "workers": []}
        self._trial, self._cleanup = trial, cleanup
        self.client = self._start_server(self._start_temporal(), settings)
        secret = f"/api/v1/secrets/HOTLAP_WEBHOOK_SECRET?repository={NAME}"
        self.client.put(secret, json={"value": SECRET}).raise_for_status()
        for number in range(workers):
            self.add_worker(str(self.client.base_url), str(number))
        wait_until(lambda: sum(not one["is_draining"] for one in self.get("workers")) == workers)

    def add_worker(self, url: str, name: str, *flags: str) -> None:
        self._hotlap("workers", f"worker-{name}", "worker", "--server", url, "--name", name, *flags)

    def get(self, path: str) -> list[dict[str, object]]:
        return list(self.client.get(f"/api/v1/{path}").raise_for_status().json())

    def wait_for_runs(self, count: int) -> None:
        wait_until(lambda: sum(bool(one["conclusion"]) for one in self.get("runs")) == count)

    def cpu_seconds(self) -> dict[str, float]:
        """Of the long-lived processes alone: a job's own commands are left out."""
        return {
            name: sum(sum(one.cpu_times()[:2]) for one in processes)
            for name, processes in self.parts.items()
        }

    def _start_temporal(self) -> str:
        port = free_port()
        flags = [
            "--ip=127.0.0.1",
            f"--port={port}",
            f"--db-filename={self._trial.scratch}/temporal",
        ]
        flags += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=OFF"]
        partitions = (f"matching.numTaskqueue{use}Partitions=1" for use in ("Read", "Write"))
        flags += [f"--dynamic-config-value={one}" for one in partitions]
        self._start(
            "Temporal", "temporal", ["temporal", "server", "start-dev", "--headless", *flags]
        )
        return f"127.0.0.1:{port}"

    def _start_server(self, temporal: str, settings: str) -> httpx.Client:
        (self._trial.scratch / "server.toml").write_text(
            f'[temporal]\naddress = "{temporal}"\n[[repositories]]\nname = "{NAME}"\n'
            f'url = "{self._trial.repository}"\nforge = "github"\nstatuses = "none"\n{settings}'
        )
        log = self._hotlap("server", "server", "serve", "--port=0", "--config=server.toml")
        wait_until(lambda: "serving at" in log.read_text())
        url = re.findall(r"serving at (\S+)", log.read_text())[0]
        client = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60
        )
        return self._cleanup.enter_context(client)

    def _hotlap(self, part: str, name: str, *arguments: str) -> Path:
        return self._start(part, name, [sys.executable, "-m", "hotlap", *arguments])

    def _start(self, part: str, name: str, command: list[str]) -> Path:
        scratch = self._trial.scratch
        env = os.environ | {
            "HOTLAP_HOME": str(scratch / name),
            "HOTLAP_LEASES": str(scratch / f"{name}-leases"),
            "HOTLAP_SHARE": str(self._trial.trace.parent),
            "HOTLAP_TOKEN": TOKEN,
        }
        with (log := scratch / f"{name}.log").open("w") as file:
            process = subprocess.Popen(
                command, cwd=scratch, env=env, stdout=file, stderr=file, start_new_session=True
            )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.terminate)
        self.parts[part].append(psutil.Process(process.pid))
        return log


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 900
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The fleet is stuck.")
        time.sleep(0.5)


def measure_first_step(trial: Trial, fleet: Fleet, pushes: int) -> None:
    delays = []
    for number in range(1, pushes + 1):
        sha, sent = trial.commit(), time.time()
        send_push(fleet.client, sha)
        delays.append(trial.starts(number)[-1] - sent)
        fleet.wait_for_runs(number)
    middle, worst = statistics.median(delays), max(delays)
    print(f"Webhook to first step: median {middle:.3f} s, worst {worst:.3f} s, of {pushes}")


def measure_many_jobs(trial: Trial, fleet: Fleet, jobs: int, earlier_runs: int) -> None:
    """They are all in one run, which has to continue as new several times."""
    step = {"run": f"date +%s.%N >> {trial.trace}"}
    matrices = {
        f"from-{first}": {
            "runs-on": "self-hosted",
            "strategy": {"matrix": {"n": list(range(first, min(jobs, first + MATRIX_SIZE)))}},
            "steps": [step],
        }
        for first in range(0, jobs, MATRIX_SIZE)
    }
    sha, before, began = commit_jobs(trial, matrices), fleet.cpu_seconds(), time.time()
    send_push(fleet.client, sha)
    fleet.wait_for_runs(earlier_runs + 1)
    elapsed, after = time.time() - began, fleet.cpu_seconds()
    attempts = fleet.get(f"runs/{earlier_runs + 1}/attempts")
    ran = len(trial.trace.read_text().split()) - earlier_runs
    print(f"{jobs} jobs: {elapsed:.1f} s, {jobs / elapsed:.1f} a second; {ran} steps ran")
    print("Attempts:", dict(Counter(one["outcome"] for one in attempts)))
    print("By worker:", *sorted(Counter(one["worker"] for one in attempts).values()))
    for name, processes in fleet.parts.items():
        milliseconds = 1000 * (after[name] - before[name]) / jobs
        megabytes = max(one.memory_info().rss for one in processes) / 1e6
        print(f"{name}: {milliseconds:.1f} ms of CPU a job, {megabytes:.0f} MB a process")


def measure_cancelling(trial: Trial, fleet: Fleet, run: int) -> None:
    stamp = f"date +%s.%N >> {trial.trace}"
    steps = [{"run": f"{stamp}; exec sleep 600"}, {"if": "cancelled()", "run": stamp}]
    earlier = len(trial.starts(0))
    send_push(fleet.client, commit_jobs(trial, {"a": {"runs-on": "self-hosted", "steps": steps}}))
    trial.starts(earlier + 1)
    sent = time.time()
    fleet.client.post(f"/api/v1/runs/{run}/cancel", json={}).raise_for_status()
    print(f"Cancellation to the step that cleans up: {trial.starts(earlier + 2)[-1] - sent:.3f} s")


def commit_jobs(trial: Trial, jobs: object) -> str:
    workflow = trial.repository / ".github/workflows/ci.yml"
    workflow.write_text(json.dumps({"on": "push", "jobs": jobs}))
    trial.git("add", "-A")
    return trial.commit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"--pushes": 20, "--jobs": 1000, "--workers": 8}.items():
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        trial = Trial(Path(scratch))
        fleet = Fleet(trial, cleanup, options.workers)
        measure_first_step(trial, fleet, options.pushes)
        measure_many_jobs(trial, fleet, options.jobs, options.pushes)
        measure_cancelling(trial, fleet, options.pushes + 2)


if __name__ == "__main__":
    main()
