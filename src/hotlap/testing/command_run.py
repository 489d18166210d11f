"""Runs any command as one test, with a timeout and retries."""

import os
import select
import shutil
import signal
import sys
import time

from hotlap.testing.processes import (
    DUMP_SECONDS,
    INTERRUPTED,
    HungProcess,
    OutputRelay,
    ProcessGroup,
    describe_loss,
    describe_timeout,
    interrupts_to,
)
from hotlap.testing.request import SuiteRequest
from hotlap.testing.results import FAILING, CaseAttempt, CaseResult, SuiteReport

# A shell reports the signal that ended its command as 128 more than its number.
_FATAL = (
    signal.SIGILL,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGKILL,
    signal.SIGSEGV,
)


class CommandRun:
    def __init__(self, command: str, name: str, request: SuiteRequest) -> None:
        self._command, self._name, self._request = command, name, request
        self._group: ProcessGroup | None = None
        self._fault = ""

    def run(self) -> SuiteReport:
        started, request = time.time(), self._request
        with interrupts_to(self._interrupt):
            attempts = [self._attempt()]
            while attempts[-1].outcome in FAILING and len(attempts) <= request.retries:
                if self._fault:
                    break
                request.say(f"hotlap: {self._name}: {attempts[-1].message}; trying again")
                attempts.append(self._attempt())
        results = [] if self._fault else [CaseResult(self._name, tuple(attempts))]
        duration = time.time() - started
        return SuiteReport(results, request.configuration, None, self._fault, duration, started)

    def _interrupt(self) -> None:
        if self._group:
            self._group.signal(signal.SIGKILL if self._fault else signal.SIGINT)
        self._fault = INTERRUPTED

    def _attempt(self) -> CaseAttempt:
        timeout, began = self._request.timeout, time.monotonic()
        target = sys.stderr if self._request.keeps_stdout_clear else sys.stdout
        relay = OutputRelay("", target.buffer)
        shell = ["bash", "-o", "pipefail"] if shutil.which("bash") else ["sh"]
        env = {"PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1", **os.environ}
        self._group = group = ProcessGroup([*shell, "-ec", self._command], env, relay.sink)
        try:
            if has_hung := not _ends_within(timeout, group, relay):
                hang = HungProcess(group.pid)
                hang.abort()  # Python answers with its stacks.
                _ends_within(DUMP_SECONDS, group, relay)
                hang.kill()
        finally:
            self._group, status = None, group.close()
            relay.close()
        duration = time.monotonic() - began
        if not status and not has_hung:
            return CaseAttempt("passed", duration)
        status = 128 - status if status - 128 in _FATAL else status
        crash, message = (
            describe_timeout(timeout) if has_hung and timeout else describe_loss(status)
        )
        output = relay.tail.decode(errors="replace")
        return CaseAttempt(
            "failed", duration, message, output, crash=None if crash == "exit" else crash
        )


def _ends_within(seconds: float | None, group: ProcessGroup, relay: OutputRelay) -> bool:
    deadline = seconds and time.monotonic() + seconds
    while not deadline or time.monotonic() < deadline:
        left = deadline and max(deadline - time.monotonic(), 0)
        ready = select.select([group.ended, relay.source], [], [], left)[0]
        relay.pass_on()
        if group.ended in ready:
            return True
    return False
