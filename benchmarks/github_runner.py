"""What `hotlap runner` adds to the start of GitHub's real runner, and how busy it keeps 8 devices.

GitHub is the tests' stand-in on loopback, and `actions-runner` from conda-forge must be on PATH.

start: from a job's assignment to its first step, with Hotlap and with the runner alone, in turns.
busy:  40 shuffled jobs sleep for 20 to 60 s. Half need one device, 30% two, 15% four, 5% eight.
"""

import argparse
import contextlib
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peers import copy_of_runner
from trials import ROOT, own_state, scratch_folder

sys.path.append(str(ROOT))

from tests.github.stand_in import PERSONAL_TOKEN
from tests.scalesets.actions_service import ActionsService
from tests.scalesets.run_service import REPOSITORY, RunService, installed_runner

DEVICES = 8
SIZES = [1] * 20 + [2] * 12 + [4] * 6 + [8] * 2
ROUNDS = 11
MOST_ADDED, LEAST_BUSY = 0.5, 0.85


def definition(devices: int, seconds: float) -> dict[str, Any]:
    script = f'began=$EPOCHREALTIME; sleep {seconds}; echo "span $began $EPOCHREALTIME"'
    return {"runs-on": f"hotlap-{devices}gpu", "steps": [{"run": script}]}


def span(job: Any) -> tuple[float, float]:
    """When its command began and ended, by that command's own clock."""
    ((began, ended),) = re.findall(r"span ([\d.]+) ([\d.]+)", job.log.replace(",", "."))
    return float(began), float(ended)


@contextlib.contextmanager
def hotlap_runner(scratch: Path, runner: Path) -> Iterator[Any]:
    settings = scratch / "hotlap.toml"
    settings.write_text("".join(f'[[devices]]\nid = "{n}"\n' for n in range(DEVICES)))
    env = {k: v for k, v in os.environ.items() if "HOTLAP_" not in k and "_VISIBLE_" not in k}
    env |= own_state(scratch) | {"HOTLAP_LEASES": f"{scratch}/leases"}
    env |= {"HOTLAP_GITHUB_TOKEN": PERSONAL_TOKEN, "XDG_CONFIG_HOME": str(scratch)}
    with ActionsService() as github, (scratch / "log").open("w") as log:
        options = [f"--url={github.url}/{REPOSITORY}", f"--config={settings}"]
        command = [sys.executable, "-m", "hotlap", "runner", *options, f"--runner-dir={runner}"]
        with subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
            try:
                github.wait(lambda: sum(bool(s.capacity) for s in github.scale_sets.values()) == 5)
                yield github
            finally:
                process.terminate()


def start_alone(runner: Path, scratch: Path) -> float:
    with RunService() as service:
        job = service.queue(definition(1, 0))
        _, config = service.register("alone", str(scratch / f"work-{job.id}"))
        env = {**os.environ, "ACTIONS_RUNNER_INPUT_JITCONFIG": config}
        assigned = time.time()
        command = [str(runner / "bin/Runner.Listener"), "run"]
        subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
        service.finished(job)
    return span(job)[0] - assigned


def start_with_hotlap(github: Any, scratch: Path) -> float:
    job = github.queue(definition(1, 0))
    github.finished(job)
    while any(path.is_dir() for path in scratch.glob("state/work/*")):
        time.sleep(0.05)
    return float(span(job)[0] - job.assigned)


def measure_start(runner: Path, scratch: Path) -> bool:
    copy = copy_of_runner(scratch)
    with hotlap_runner(scratch, runner) as github:
        rounds = [
            (start_alone(copy, scratch), start_with_hotlap(github, scratch)) for _ in range(ROUNDS)
        ]
    alone, whole = map(statistics.median, zip(*rounds, strict=True))
    print(f"to the first step: the runner alone {alone:.2f} s, with Hotlap {whole:.2f} s")
    print(f"Hotlap adds {whole - alone:.2f} s (goal: under {MOST_ADDED} s)", flush=True)
    return bool(whole - alone < MOST_ADDED)


def measure_busy(runner: Path, scratch: Path) -> bool:
    chance = random.Random(1)
    mix = [(size, round(chance.uniform(20, 60), 1)) for size in chance.sample(SIZES, len(SIZES))]
    with hotlap_runner(scratch, runner) as github:
        queued = time.time()
        with github.changed:
            jobs = {github.queue(definition(size, seconds)): size for size, seconds in mix}
        for job in jobs:
            github.wait(lambda job=job: job.conclusion, 1800)
        took = time.time() - queued
        github.finished(*jobs)

    def share(spans: dict[Any, tuple[float, float]]) -> float:
        return float(sum((b - a) * jobs[job] for job, (a, b) in spans.items()) / (DEVICES * took))

    busy = share({job: span(job) for job in jobs})
    held = share({job: (job.began, job.ended) for job in jobs})
    serial = sum(job.ended - job.began for job in jobs)
    print(f"{len(jobs)} jobs in {took:.0f} s; one at a time they take {serial:.0f} s")
    print(f"devices busy with a job's command: {busy:.1%} (goal: {LEAST_BUSY:.0%})")
    print(f"devices busy with a job, as GitHub times it: {held:.1%}")
    return busy >= LEAST_BUSY


def main() -> None:
    rows = {"start": measure_start, "busy": measure_busy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=rows)
    measure = rows[parser.parse_args().row]
    runner = installed_runner() or sys.exit("actions-runner is not on PATH; install conda-forge's")
    with scratch_folder() as scratch:
        sys.exit(0 if measure(runner, scratch) else "the goal was missed")


if __name__ == "__main__":
    main()
