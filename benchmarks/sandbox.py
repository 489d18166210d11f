"""Times how long a job's sandbox takes to make, beside a supervisor without one, in one run.

It also times a download through a job's own network, beside one on the machine's.
As root, it then does the same as a plain user. It fails if a median misses the target.
"""

import asyncio
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from hotlap.runner.command_runner import CommandRunner
from hotlap.sandbox.folder import claim_folder
from hotlap.sandbox.host import HostTarget
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.launcher import Launcher
from hotlap.sandbox.mounts import Sandbox, plan_sandbox
from hotlap.sandbox.removal import BackgroundRemover
from hotlap.sandbox.target import Command, own_python

ROUNDS = 200
TARGET_MS = 40
DOWNLOADS, DOWNLOAD_MIB, TARGET_SPEED = 15, 512, 0.8
DOWNLOAD = """
import socket, sys, time
start, buffer = time.perf_counter(), bytearray(1 << 20)
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
while server.recv_into(buffer):
    pass
print(time.perf_counter() - start)
"""
AS_PLAIN_USER = Path(__file__).resolve().parents[1] / "tests/as_plain_user.py"


async def time_one(
    home: Path, launcher: Launcher, remover: BackgroundRemover, sandbox: Sandbox | None
) -> float:
    """Milliseconds from asking for a place until it can start a command."""
    async with claim_folder(home, "benchmark", remover) as folder:
        start = time.perf_counter()
        folder.seen = sandbox.paths_for("benchmark") if sandbox else folder.seen
        async with HostTarget.open(
            launcher,
            {},
            *(sandbox.arguments(folder, ()) if sandbox else ()),
            own_network=bool(sandbox),
        ):
            return (time.perf_counter() - start) * 1000


def serve_downloads(listener: socket.socket) -> None:
    block = bytes(1 << 20)
    while True:
        with listener.accept()[0] as client:
            for _ in range(DOWNLOAD_MIB):
                client.sendall(block)


async def download_speed(
    home: Path, launcher: Launcher, remover: BackgroundRemover, sandbox: Sandbox
) -> float:
    """In a job's network, as a share of the machine's. Loopback is the hardest case."""
    listener, commands = socket.create_server(("127.0.0.1", 0)), CommandRunner(print)
    threading.Thread(target=serve_downloads, args=[listener], daemon=True).start()
    command = Command(
        [own_python(), "-IS", "-c", DOWNLOAD, str(listener.getsockname()[1])], "/", {}
    )
    async with (
        claim_folder(home, "benchmark", remover) as folder,
        HostTarget.open(launcher, {}, *sandbox.arguments(folder, ()), own_network=True) as job,
        HostTarget.open(launcher, {}) as machine,
    ):
        if not job.has_own_network:
            sys.exit(f"a job has no network of its own here: {launcher.network_obstacle}")
        rounds = [
            [float(await commands.output_of(place, command)) for place in (job, machine)]
            for _ in range(DOWNLOADS)
        ]
    own, usual = (DOWNLOAD_MIB / statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"download: {own:.0f} MiB/s in a job, {usual:.0f} on the machine, ratio {own / usual:.2f}"
    )
    return float(own / usual)


async def meets_target(home: Path) -> bool:
    env = host_environment(os.environ)
    sandbox = plan_sandbox(env, {}, home, home / "downloads", visible=[], writable=[])
    with closing(Launcher()) as launcher, closing(BackgroundRemover()) as remover:
        first = await time_one(home, launcher, remover, sandbox)  # It may make the skeleton.
        rounds = [
            (
                await time_one(home, launcher, remover, sandbox),
                await time_one(home, launcher, remover, None),
            )
            for _ in range(ROUNDS)
        ]
        speed = await download_speed(home, launcher, remover, sandbox)
    print(f"as {'a plain user' if os.geteuid() else 'root'}: the first took {first:.0f} ms")
    isolated, bare = (sorted(times) for times in zip(*rounds, strict=True))
    for name, times in (("sandbox", isolated), ("no sandbox", bare)):
        median, slow = statistics.median(times), times[ROUNDS * 95 // 100]
        print(f"{name:<11} median {median:5.1f} ms, 95th percentile {slow:5.1f} ms")
    print(
        f"ratio of medians: {statistics.median(isolated) / statistics.median(bare):.1f}", flush=True
    )
    return statistics.median(isolated) < TARGET_MS and speed >= TARGET_SPEED


def meets_target_as_plain_user() -> bool:
    with tempfile.TemporaryDirectory() as home:
        script = Path(__file__).resolve()
        env = {
            "PYENV_ROOT": "",
            **os.environ,
            "HOME": home,
            "PLAIN_USER_REACHES": str(script.parents[1]),
        }
        argv = [sys.executable, str(AS_PLAIN_USER), home, sys.executable, str(script)]
        return subprocess.call(argv, env=env) == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = [asyncio.run(meets_target(Path(scratch).resolve()))]
    if os.geteuid() == 0:
        results.append(meets_target_as_plain_user())
    sys.exit(0 if all(results) else f"a sandbox took {TARGET_MS} ms or more, or slowed a download")
