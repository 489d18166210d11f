"""A test process with all that it starts: its output, its end, and the words for a crash."""

import contextlib
import fcntl
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO

from hotlap.sandbox.inside.processes import kill_group, kill_trees
from hotlap.testing.results import Crash

DUMP_SECONDS = 3  # from the request for a stack dump to the kill
INTERRUPTED = "the run was interrupted"
MAX_OUTPUT = 30_000
_BLOCK = 1 << 20  # more than a pipe holds, so one read empties it


class ProcessGroup:
    """A process in a session of its own. `ended` becomes readable when it exits."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], output: int | None) -> None:
        theirs, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            argv, env=env, stdout=output, stderr=output, start_new_session=True, pass_fds=[theirs]
        )
        self.pid = self._process.pid
        _die_when_closed(theirs, self.pid)
        os.close(theirs)
        self.ended, exited = os.pipe()
        threading.Thread(target=self._await_exit, args=[exited], daemon=True).start()

    def _await_exit(self, exited: int) -> None:
        self._process.wait()
        os.close(exited)

    def signal(self, number: int) -> None:
        if number == signal.SIGKILL:
            kill_group(self.pid)
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def close(self) -> int:
        """Ends what is left, and gives the exit status, or the negated number of a signal."""
        self.signal(signal.SIGKILL)
        os.close(self._lifeline)
        os.close(self.ended)
        return self._process.wait()


def _die_when_closed(pipe: int, group: int) -> None:
    """The kernel kills the group when the pipe's other end closes, as on `kill -9` of Hotlap."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


class HungProcess:
    """A process that is out of time, with the descendants that it has at this moment."""

    def __init__(self, pid: int) -> None:
        import psutil

        self._ignoring_the_gone = contextlib.suppress(psutil.Error)
        self._family: list[psutil.Process] = []
        with self._ignoring_the_gone:
            process = psutil.Process(pid)
            self._family = [process, *process.children(recursive=True)]

    def ask_for_stacks(self) -> None:
        """The plugin dumps them, and lets the signal end the process."""
        for process in self._family[:1]:
            with self._ignoring_the_gone:
                process.send_signal(signal.SIGUSR2)

    def abort(self) -> None:
        """A shell is spared, since its end would cut short the stacks of what it waits for."""
        for process in reversed(self._family):
            with self._ignoring_the_gone:
                if process.name() not in ("sh", "bash") or len(self._family) == 1:
                    process.send_signal(signal.SIGABRT)

    def kill(self) -> None:
        """With all that they have started since. An id that has been reused is left alone."""
        kill_trees(lambda _: [process.pid for process in self._family if process.is_running()])


@contextlib.contextmanager
def interrupts_to(handle: Callable[[], None]) -> Iterator[None]:
    """A group is out of the terminal's reach, so Ctrl-C and a cancellation must be passed on."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    before = [signal.signal(number, lambda *_: handle()) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def describe_loss(status: int | None, stacks: str = "") -> tuple[Crash, str]:
    """`status` is None for a process that is not Hotlap's own child."""
    if status == -signal.SIGKILL:
        return "out-of-memory", "killed by SIGKILL, which the kernel sends when memory runs out"
    if status is not None and status < 0:
        name = signal.Signals(-status).name if -status in set(signal.Signals) else -status
        return "signal", f"crashed with {name} ({signal.strsignal(-status)})"
    if fatal := re.search("Fatal Python error: (.*)", stacks):
        return "signal", f"crashed ({fatal[1]})"
    if status is None:
        return "exit", "the process exited or was killed, as happens when memory runs out"
    return "exit", f"exited with status {status}"


def describe_timeout(seconds: float) -> tuple[Crash, str]:
    return "timeout", f"timed out after {seconds:g} s"


class OutputRelay:
    """Passes a process's output on in whole lines, each after a prefix, and keeps its end."""

    def __init__(self, prefix: str, target: BinaryIO) -> None:
        self.source, self.sink = os.pipe()
        self.tail = b""
        os.set_blocking(self.source, False)
        self._prefix, self._target = prefix.encode(), target
        self._unfinished = b""

    def pass_on(self) -> None:
        try:
            block = os.read(self.source, _BLOCK)
        except BlockingIOError:
            return
        self.tail = (self.tail + block)[-MAX_OUTPUT:]
        if self._prefix:
            *lines, self._unfinished = (self._unfinished + block).split(b"\n")
            if len(self._unfinished) > _BLOCK:
                lines.append(self._unfinished)
                self._unfinished = b""
            block = b"".join(self._prefix + line + b"\n" for line in lines)
        self._target.write(block)
        self._target.flush()

    def close(self) -> None:
        self.pass_on()
        if self.tail[-1:] not in (b"", b"\n"):
            self._target.write(self._prefix + self._unfinished + b"\n")
            self._target.flush()
        os.close(self.source)
        os.close(self.sink)
