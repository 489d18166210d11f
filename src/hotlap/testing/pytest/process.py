"""One pytest process, as Hotlap sees it through its socket: what it is doing, and how it ended."""

import contextlib
import math
import os
import re
import socket
import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from hotlap.testing import processes
from hotlap.testing.pytest import messages
from hotlap.testing.results import FAILING, CaseAttempt

_PYTESTS_FRAME = re.compile(
    r'^  File "(.*/(_pytest|pytest|pluggy|xdist|execnet|pytest_forked)/.*|.*runpy.*'
    r'|.*/hotlap_pytest\.py)", line .*\n|^Extension modules: .*',
    re.MULTILINE,
)
_decode = msgspec.json.Decoder(messages.Event).decode


class PytestProcess:
    def __init__(self, connection: socket.socket, timeout: float | None) -> None:
        self.connection = connection
        self.is_open, self.has_ended = True, False
        self.pid = 0
        self.importing = ""
        self.test = ""  # the one that is running
        self.fixture: messages.Fixture | None = None
        self.deadline: float | None = None
        self.limit = 0.0  # the running test's, in seconds
        self._timeout = timeout
        self._test_pid, self._since = 0, 0.0
        self._hang: processes.HungProcess | None = None
        self._exceeded_limit = 0.0  # in seconds, if it hung
        self._files: list[int] = []  # for stack dumps, and then any that capture output
        self._stacks_read = 0
        self._unfinished = bytearray()

    @property
    def is_lost(self) -> bool:
        """For when it is gone: whether it went early, or had to be made to."""
        return not self.has_ended or bool(self._hang)

    def receive(self) -> Iterator[messages.Event]:
        """All that has arrived."""
        while self.is_open:
            self.connection.setblocking(False)
            try:
                block, files, *_ = socket.recv_fds(self.connection, 1 << 18, 3)
            except BlockingIOError:
                return
            except ConnectionError:
                block, files = b"", []
            self.is_open = bool(block)
            self._files += files
            self._unfinished += block
            if b"\n" in block:
                *lines, self._unfinished = self._unfinished.split(b"\n")
                yield from (self._track(_decode(line)) for line in lines if line)

    def _track(self, event: messages.Event) -> messages.Event:
        match event:
            case messages.ProcessStarted(pid):
                self.pid, self._test_pid = self.pid or pid, pid
            case messages.Importing(file):
                self.importing = file
            case messages.SuiteCollected():
                self.importing = ""
            case messages.Started(test):
                self.test, self.fixture, self._test_pid = test, None, self.pid
                self._since = time.monotonic()
                if self._timeout:
                    self.limit = _limit_of(event, self._timeout)
                    self.deadline = self._since + self.limit
            case messages.InFixture(fixture):
                self.fixture = fixture
            case messages.SessionEnded():
                self.has_ended, self.importing, self.test, self.deadline = True, "", "", None
        return event

    def answer(self, instructions: messages.Instructions) -> None:
        self.connection.setblocking(True)
        with contextlib.suppress(ConnectionError):
            self.connection.sendall(msgspec.json.encode(instructions) + b"\n")

    def time_out(self, seconds: float) -> None:
        """The first call asks for the stacks, which ends most processes. The second kills."""
        if self._hang:
            self._hang.kill()
            self.deadline = None
        else:
            self._hang = processes.HungProcess(self._test_pid if self.test else self.pid)
            self._hang.ask_for_stacks()
            self._exceeded_limit, self.deadline = seconds, time.monotonic() + processes.DUMP_SECONDS

    def ask_for_stacks(self) -> None:
        processes.HungProcess(self._test_pid if self.test else self.pid).ask_for_stacks()

    @property
    def has_new_stacks(self) -> bool:
        return any(os.fstat(file).st_size > self._stacks_read for file in self._files[:1])

    def finish(self, reported: CaseAttempt) -> CaseAttempt:
        """The test's attempt, with what pytest cannot know of a forked process that it lost."""
        if self._hang:
            reported = self.loss(None, reported.output)
        elif reported.crash and reported.outcome in FAILING:
            details, output = self._new_stacks(), reported.output + self._captured()
            reported = replace(reported, details=details or reported.details, output=output)
        self.test, self.deadline = "", None
        return reported

    def loss(self, status: int | None, output: str = "") -> CaseAttempt:
        """How the process was lost, as an attempt at what it was doing."""
        stacks = self._new_stacks()
        crash, message = processes.describe_loss(status, stacks)
        if self._hang:
            self._hang.kill()
            self._hang = None
            crash, message = processes.describe_timeout(self._exceeded_limit)
        if self.test and self.fixture:
            message += f' in the {self.fixture.scope} fixture "{self.fixture.name}"'
        return CaseAttempt(
            "failed" if self.test and not self.fixture else "error",
            duration=time.monotonic() - self._since if self.test else 0.0,
            message=message,
            details=stacks,
            output=output + self._captured(),
            crash=crash,
        )

    def _captured(self) -> str:
        return "".join(map(_text_of, self._files[1:]))

    def _new_stacks(self) -> str:
        if not self._files:
            return ""
        start, self._stacks_read = self._stacks_read, os.fstat(self._files[0]).st_size
        return _PYTESTS_FRAME.sub("", _text_of(self._files[0], start)).strip()

    def close(self) -> None:
        self.connection.close()
        for file in self._files:
            os.close(file)


def _limit_of(test: messages.Started, timeout: float) -> float:
    """Where pytest-timeout enforces a marker, Hotlap steps in only if the test outlasts it."""
    if test.timeout is None:
        return timeout
    return test.timeout + timeout * test.times_itself if test.timeout > 0 else math.inf


def _text_of(file: int, start: int = 0) -> str:
    start = max(start, os.fstat(file).st_size - processes.MAX_OUTPUT)
    return os.pread(file, processes.MAX_OUTPUT, start).decode(errors="replace")
