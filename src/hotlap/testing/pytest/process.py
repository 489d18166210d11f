"""One connected Python process: pytest, or a worker of xdist. It knows what that is doing."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from hotlap.testing.processes import (
    DUMP_SECONDS,
    MAX_OUTPUT,
    HungProcess,
    describe_loss,
    describe_timeout,
    without_pytests_frames,
)
from hotlap.testing.pytest import messages
from hotlap.testing.results import FAILING, CaseAttempt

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
        self._timeout = timeout
        self._test_pid, self._since = 0, 0.0
        self._hang: HungProcess | None = None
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
                self.deadline = self._timeout and self._since + self._timeout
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
            self._hang = HungProcess(self._test_pid if self.test else self.pid)
            self._hang.ask_for_stacks()
            self._exceeded_limit, self.deadline = seconds, time.monotonic() + DUMP_SECONDS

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
        crash, message = describe_loss(status, stacks)
        if self._hang:
            self._hang.kill()
            self._hang = None
            crash, message = describe_timeout(self._exceeded_limit)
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
        return without_pytests_frames(_text_of(self._files[0], start))

    def close(self) -> None:
        self.connection.close()
        for file in self._files:
            os.close(file)


def _text_of(file: int, start: int = 0) -> str:
    start = max(start, os.fstat(file).st_size - MAX_OUTPUT)
    return os.pread(file, MAX_OUTPUT, start).decode(errors="replace")
