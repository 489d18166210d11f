"""Times how long a job's sandbox takes to make, beside a supervisor without one, in one run."""

import asyncio
import os
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hotlap.sandbox.folder import claim_folder
from hotlap.sandbox.host import HostTarget
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.launcher import Launcher
from hotlap.sandbox.mounts import Sandbox, plan_sandbox
from hotlap.sandbox.removal import BackgroundRemover

ROUNDS = 200


async def time_one(
    home: Path, launcher: Launcher, remover: BackgroundRemover, sandbox: Sandbox | None
) -> float:
    """Milliseconds from asking for a place until it can start a command."""
    async with claim_folder(home, "benchmark", remover) as folder:
        start = time.perf_counter()
        async with HostTarget.open(
            launcher, {}, *(sandbox.arguments(folder, ()) if sandbox else ())
        ):
            return (time.perf_counter() - start) * 1000


async def main(home: Path) -> None:
    env = host_environment(os.environ)
    sandbox = plan_sandbox(env, {}, home, home / "downloads", visible=[], writable=[])
    with closing(Launcher()) as launcher, closing(BackgroundRemover()) as remover:
        rounds = [
            (
                await time_one(home, launcher, remover, sandbox),
                await time_one(home, launcher, remover, None),
            )
            for _ in range(ROUNDS)
        ]
    isolated, bare = (sorted(times) for times in zip(*rounds, strict=True))
    for name, times in (("sandbox", isolated), ("no sandbox", bare)):
        median, slow = statistics.median(times), times[ROUNDS * 95 // 100]
        print(f"{name:<11} median {median:5.1f} ms, 95th percentile {slow:5.1f} ms")
    print(f"ratio of medians: {statistics.median(isolated) / statistics.median(bare):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch).resolve()))
