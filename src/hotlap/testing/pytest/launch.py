"""One start of pytest: its socket, output and tests, and what each of its processes is doing."""

import contextlib
import json
import math
import os
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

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
_PLUGIN_FOLDER = Path(__file__).parents[1] / "inside"
_MAX_SOCKET_FOLDER = 70  # A socket's whole path must fit in about 100 bytes.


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


class Launch:
    def __init__(
        self,
        python: str,
        arguments: Sequence[str],
        env: Mapping[str, str],
        output: processes.OutputRelay | int | None,
        settings: Mapping[str, object],  # for the plugin
    ) -> None:
        self.processes: list[PytestProcess] = []  # pytest's own process, and then xdist's workers
        self.batch: list[str] = []  # what it starts with
        self.assigned: dict[str, None] = {}  # those that have not finished, in order
        self.collected: set[str] = set()
        self.has_progressed = False
        self.is_vetoed = False
        self.failures: dict[str, CaseAttempt] = {}
        self.last_event = time.monotonic()
        self.relay = output if isinstance(output, processes.OutputRelay) else None
        is_short = len(os.fsencode(tempfile.gettempdir())) < _MAX_SOCKET_FOLDER
        self._folder = tempfile.mkdtemp(prefix="hotlap-", dir=None if is_short else "/tmp")
        self.is_repeat = bool(settings["is_repeat"])
        self.benchmark_json = Path(self._folder, "benchmarks.json")  # if it is a repeat
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(address := f"{self._folder}/socket")
        self.listener.listen(1024)
        self.listener.setblocking(False)
        places = {"socket": address, "benchmark_json": str(self.benchmark_json)}
        path = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(_PLUGIN_FOLDER)]))
        self.group = processes.ProcessGroup(
            [python, "-m", "pytest", "-p", "hotlap_pytest", *arguments],
            {
                **env,
                "PYTHONPATH": path,
                "HOTLAP_PYTEST": json.dumps({**places, **settings}),
            },
            output.sink if isinstance(output, processes.OutputRelay) else output,
        )

    def assign(self, tests: list[str]) -> None:
        self.assigned |= dict.fromkeys(tests)

    def close(self) -> None:
        for process in self.processes:
            process.close()
        self.listener.close()
        shutil.rmtree(self._folder, ignore_errors=True)
