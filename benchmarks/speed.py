"""Times Hotlap, with its default settings, beside act in host mode and the bare commands.

The row `peers` times it beside act with Docker and GitHub's own runner. It needs root.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import workloads
from trials import (
    Trial,
    act_run,
    hotlap_run,
    hotlap_to_time,
    medians,
    own_state,
    read_arguments,
    scratch_folder,
)
from workloads import PROOF, Workload


class Row(NamedTuple):
    title: str
    work: Workload
    goal: float  # act's time over Hotlap's
    rounds: int


ROWS = {
    "echo": Row("One job with one echo", workloads.echo(), 1 / 3, 21),
    "steps": Row("200 steps that write an output", workloads.steps(200), 2, 11),
    "matrix": Row("256 jobs of two steps", workloads.matrix(256), 3, 5),
    "lines": Row("A million lines", workloads.lines(1_000_000), 5, 3),
    "checkout": Row("Four checkouts of 20,000 files", workloads.checkout(20_000), 2, 3),
}
PEER_ROUNDS = {"echo": 5, "steps": 1}  # In Docker, act takes minutes for the steps.


def measure(row: Row, hotlap: Path, act: list[str], folder: Path) -> bool:
    """Prints the row, and says whether it meets its goal."""
    repository = row.work.make_repository(folder / "project")
    env = own_state(folder.parent)
    commands: list[list[str]] = [
        hotlap_run(hotlap),
        [*hotlap_run(hotlap), "--isolation", "none"],
        act,
        row.work.make_bare_commands(repository, folder / "bare"),
    ]
    trials = [Trial(argv, repository, env, PROOF, row.work.proofs) for argv in commands]
    ours, unsandboxed, theirs, bare = medians(trials, row.rounds)
    holds = theirs / ours >= row.goal
    times = f"{ours:8.3f} {unsandboxed:10.3f} {theirs:8.3f} {bare:8.3f}"
    verdict = f"{theirs / ours:10.2f} {row.goal:6.2f}  {'met' if holds else 'MISSED'}"
    print(f"{row.title:<32}{times} {verdict}", flush=True)
    return holds


def measure_peers(hotlap: Path, folder: Path) -> None:
    import peers

    runner, env = peers.copy_of_runner(folder), own_state(folder.parent)
    print(f"{'Median seconds':<32}  Hotlap act+Docker   runner  act/Hotlap  runner/Hotlap")
    with peers.act_with_docker() as act:
        for name, rounds in PEER_ROUNDS.items():
            title, work, *_ = ROWS[name]
            repository = work.make_repository(folder / name)
            commands = (hotlap_run(hotlap), act)
            trials = [Trial(argv, repository, env, PROOF, work.proofs) for argv in commands]
            ours, docker, github = medians([*trials, peers.RunnerTrial(runner, work)], rounds)
            ratios = f"{docker / ours:11.1f} {github / ours:14.1f}"
            print(f"{title:<32}{ours:8.3f} {docker:10.3f} {github:8.3f} {ratios}", flush=True)


def main(scratch: Path) -> bool:
    arguments = read_arguments(__doc__, [*ROWS, "peers"])
    act = act_run()
    hotlap = hotlap_to_time(arguments, scratch)
    if names := [name for name in arguments.rows if name in ROWS]:
        print(f"{'Median seconds':<32}  Hotlap no sandbox      act     bare act/Hotlap   goal")
    met = [measure(ROWS[name], hotlap, act, scratch / name) for name in names]
    if "peers" in arguments.rows:
        measure_peers(hotlap, scratch / "peers")
    return all(met)


if __name__ == "__main__":
    with scratch_folder() as temporary:
        sys.exit(not main(temporary))
