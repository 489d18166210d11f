"""Runs the command of `hotlap lease`, and keeps its lease until all that it started has ended.

It writes two lines to its report: the command's process id, then its exit status.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

from . import linux
from .docker.client import output_of
from .docker.options import LEASE_LABEL
from .wrapped_job import WrappedJob

# These are meant for the command, which gets them from the terminal or from Hotlap.
_OUTLIVED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
_START_SECONDS = 5


def main() -> None:
    folder, report, *argv = sys.argv[1:]
    os.set_inheritable(int(report), False)
    if sys.platform == "linux":
        linux.adopt_orphans()
    restored = [one for one in _OUTLIVED if signal.signal(one, signal.SIG_IGN) != signal.SIG_IGN]
    try:
        status = _run(argv, int(report), [*restored, signal.SIGPIPE, signal.SIGXFSZ])
        _tell(int(report), status)
        # A pipe from the command must not stay open on our account.
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        _wait_for_containers(WrappedJob(folder))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _run(argv: list[str], report: int, restored: list[signal.Signals]) -> int:
    try:
        pid = os.posix_spawnp(argv[0], argv, os.environ, setsigdef=restored)
    except OSError as error:
        print(f"hotlap: cannot start {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        _tell(report, 0)
        return 127 if isinstance(error, FileNotFoundError) else 126
    os.setpgid(0, 0)  # Containers outlive a kill of the command's whole group, and so must we.
    _tell(report, pid)
    while (ended := os.wait())[0] != pid:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


def _tell(report: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):  # Hotlap was killed.
        os.write(report, b"%d\n" % number)


def _wait_for_containers(job: WrappedJob) -> None:
    def listed(*options: str) -> list[str]:
        own = f"--filter=label={LEASE_LABEL}={job.facts['id']}"
        return output_of([job.facts["docker"], "ps", "--quiet", own, *options]).split()

    if not job.recorded("docker-used"):
        return
    if listed("--filter=status=created"):  # The daemon may be starting it for a killed client.
        time.sleep(_START_SECONDS)
    while running := listed():
        subprocess.run([job.facts["docker"], "wait", *running], check=False)
