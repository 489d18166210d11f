"""Shows where the time goes in the rows of speed.py that are nearest to their goals."""

import os
import subprocess
from collections import Counter
from pathlib import Path

from speed import ROWS
from trials import (
    Trial,
    act_run,
    find_peer,
    hotlap_run,
    hotlap_to_time,
    medians,
    own_state,
    read_arguments,
    scratch_folder,
)
from workloads import PROOF, Workload

IMPORTS = {
    "Python": "sys",
    "with the libraries": "asyncio, click, msgspec, sqlite3, yaml",
    "with Hotlap's modules": (
        "hotlap.cli.main, hotlap.cli.commands.workflows.run, hotlap.local.driver.session"
    ),
}
SAMPLES_A_SECOND = 2000
# By the start of the name that the kernel has for a process.
OWNERS = {
    "hotlap": "Hotlap",
    "python": "Supervisors",
    "bash": "bash",
    "rm": "Removing folders",
    "swapper": "Idle",
}


def start_up(hotlap: Path, work: Workload, folder: Path) -> None:
    """Each line does what the one before it does, and more."""
    repository = work.make_repository(folder / "project")
    script = "import gc, os; gc.disable(); import {}; os._exit(0)"
    python = str(hotlap.with_name("python"))
    commands: dict[str, list[str]] = {
        **{title: [python, "-c", script.format(names)] for title, names in IMPORTS.items()},
        "with one echo": hotlap_run(hotlap),
        "act": act_run(),
    }
    times = medians([Trial(argv, repository, own_state(folder)) for argv in commands.values()], 21)
    for title, seconds in zip(commands, times, strict=True):
        print(f"  {title:<24}{seconds * 1000:6.0f} ms {seconds / times[-1]:5.1f} times act's")


def processors(hotlap: Path, work: Workload, folder: Path) -> None:
    """Samples the whole machine, so nothing else should be running."""
    perf, data = find_peer("perf", "linux-perf"), folder / "perf.data"
    repository = work.make_repository(folder / "project")
    record = (perf, "record", "--all-cpus", "--event=cpu-clock", f"--freq={SAMPLES_A_SECOND}")
    argv = [*record, f"--output={data}", *hotlap_run(hotlap)]
    Trial(argv, repository, own_state(folder), PROOF, work.proofs).seconds()
    listed = subprocess.check_output([perf, "script", f"--input={data}", "--fields=comm,ip"])
    samples: Counter[tuple[str, bool]] = Counter()
    for line in listed.decode().splitlines():
        name, _, address = line.strip().rpartition(" ")
        owner = next((OWNERS[start] for start in OWNERS if name.startswith(start)), "Others")
        samples[owner, int(address, 16) >> 63 == 1] += 1
    print(f"  {f'Seconds on {os.cpu_count()} cores':<24}  user kernel")
    for owner in (*OWNERS.values(), "Others"):
        user, kernel = (samples[owner, side] / SAMPLES_A_SECOND for side in (False, True))
        print(f"  {owner:<24}{user:6.2f} {kernel:6.2f}")


def main(scratch: Path) -> None:
    profiles = {"echo": start_up, "steps": processors, "matrix": processors}
    arguments = read_arguments(__doc__, profiles)
    hotlap = hotlap_to_time(arguments, scratch)
    for name in arguments.rows:
        print(name)
        profiles[name](hotlap, ROWS[name].work, scratch / name)


if __name__ == "__main__":
    with scratch_folder() as temporary:
        main(temporary)
