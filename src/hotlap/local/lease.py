"""Runs any command with a lease on some of the machine's devices."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.config import Runner
from hotlap.devices.hardware import hardware_here
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.pool import Lease, Pool
from hotlap.devices.leases.queue import Need
from hotlap.devices.matching import match
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.target import inside_arguments, own_python
from hotlap.sandbox.wrappers import write_lease_wrapper

Tell = Callable[[str], None]

_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)


def run_leased(wanted: Runner, argv: Sequence[str], tell: Tell) -> int:
    """The command's exit status."""
    hardware = hardware_here()
    for warning in hardware.found.warnings:
        tell(warning)
    found = match((), wanted, hardware.found)
    if found.unavailable:
        raise HotlapError(f"cannot lease for {argv[0]}: {found.unavailable}")
    with contextlib.closing(Pool(hardware, LeaseFolder())) as pool:
        return asyncio.run(_run(pool, found.need, argv, tell))


async def _run(pool: Pool, need: Need, argv: Sequence[str], tell: Tell) -> int:
    # Every user can read the holder's name, and arguments may be secret.
    async with pool.lease(need, os.path.basename(argv[0]), tell) as lease:
        folder = Path(tempfile.mkdtemp(prefix="hotlap-"))
        return _supervise(lease, JobDevices(lease.devices, pool.hardware.found, folder), argv)


def _supervise(lease: Lease, view: JobDevices, argv: Sequence[str]) -> int:
    env = view.env(os.environ)
    if programs := write_lease_wrapper(view, shutil.which("docker")):
        env["PATH"] = f"{programs}{os.pathsep}{env.get('PATH', os.defpath)}"
    reading, writing = os.pipe()
    for file in (lease.lock, writing):
        os.set_inheritable(file, True)
    holder = [own_python(), *inside_arguments("leased_command"), str(view.job_dir), str(writing)]
    subprocess.Popen([*holder, *argv], env=env, close_fds=False)  # as `env` would pass them on
    # The command may be running, and be signalled, before its id has been read.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    os.close(writing)
    with open(reading) as report:
        if pid := int(report.readline() or 0):
            _pass_signals_to(pid)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return int(report.readline() or 128 + signal.SIGKILL)


def _pass_signals_to(pid: int) -> None:
    def pass_on(number: int, _: object) -> None:
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    for number in _PASSED_ON:
        signal.signal(number, pass_on)


def _is_in_foreground() -> bool:
    """Then the terminal's keys reach the command too."""
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
