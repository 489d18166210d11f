"""A job's supervisor: the parent of all its processes, which ends them when the job is over.

It also ends them when its channel closes, as when Hotlap is killed, so no job outlives Hotlap.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket

from .. import processes
from . import messages
from .memory import OomScore, shared_memory_used
from .messages import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any

    from .stacking import StackedSandbox

    # The arguments and variables of the next command, or why it cannot start.
    _Prepared = tuple[list[str], dict[str, str]] | str

_MAX_KILL_ROUNDS = 1000


class ProcessSupervisor:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._numbers: dict[int, int] = {}  # of the commands that still run, by process id
        self._sessions: dict[int, set[int]] = {}  # by command number
        self._lease_lock: int | None = None
        self._containers: tuple[Any, ...] = ()  # how to find them, if the job has a lease
        self._oom_score = OomScore()
        # As the machine knows it, whose /proc is still mounted.
        self._pid = int(os.readlink("/proc/self")) if os.path.islink("/proc/self") else os.getpid()
        self._links: dict[str, str] = {}  # made again before each command
        self._prepared: _Prepared = ""
        self._wakeup, alarm = os.pipe()
        os.set_blocking(alarm, False)
        # A step's `pkill python` must not end this process. Commands start without these handlers,
        # whereas a signal that is ignored here, by Python or for nohup, would be ignored there too.
        ignored = (one for one in signal.valid_signals() if signal.getsignal(one) == signal.SIG_IGN)
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, *ignored):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # GitHub's runner passes this one on.
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)

    def serve(self, stack: StackedSandbox | None = None) -> bool:
        """Until the job is over. Says whether nothing of it is left, neither process nor lease."""
        self._numbers, self._sessions, self._links = {}, {}, {}
        try:
            messages.send(self._channel, ("ready",))
            while True:
                readable = select.select([self._channel.fileno(), self._wakeup], [], [])[0]
                if self._wakeup in readable:
                    os.read(self._wakeup, 4096)
                    self._reap()
                elif not self._handle_message(stack):
                    break
        finally:
            is_alone = self._kill_all()
            if self._lease_lock is not None:
                _remove_containers(*self._containers)
                # At exit the channel may close first, and Hotlap would find the devices still held.
                os.close(self._lease_lock)
        return is_alone and self._lease_lock is None

    def _handle_message(self, stack: StackedSandbox | None) -> bool:
        message, file = messages.receive(self._channel)
        if not message or message[0] == "end":
            return False
        if message[0] == "prepare":
            self._prepared = self._prepare(*message[1:])
        elif message[0] == "start":
            self._start(file, *message[1:])
        elif message[0] == "hold":
            # The lease's lock: commands inherit it, so it also outlasts a killed supervisor.
            os.set_inheritable(file, True)
            self._lease_lock, self._containers = file, message[1:]
        elif message[0] == "link":
            if message[1] != message[2]:
                self._links[message[1]] = message[2]
        elif message[0] == "signal":
            processes.signal_sessions(self._sessions.get(message[1], set()), message[2])
        elif message[0] == "restack" and stack:
            self._restack(stack, file, *message[1:])
        else:
            messages.send(self._channel, ("counted", message[1], self._answer(message[0], stack)))
        return True

    def _answer(self, question: str, stack: StackedSandbox | None) -> object:
        if question == "count":
            return len(processes.with_descendants({os.getpid()}, processes.parents())) - 1
        if question == "pid":
            return self._pid
        assert question == "inspect" and stack
        return stack.inspect()

    def _restack(self, stack: StackedSandbox, observer: int, number: int, *arguments: Any) -> None:
        try:
            messages.send(self._channel, ("counted", number, stack.restack(observer, *arguments)))
        except OSError as error:
            cause = f"cannot stack the job's layers ({error.filename}: {error.strerror})"
            messages.send(self._channel, ("broke", cause))
            raise
        finally:
            os.close(observer)

    def _prepare(self, argv: list[str], folder: str, env: dict[str, str]) -> _Prepared:
        for path, target in self._links.items():
            with contextlib.suppress(OSError):
                os.symlink(target, path)
        what = f"cannot work in {folder}"
        try:
            os.chdir(folder)
            what = f"cannot start {argv[0]}"
            # With its whole path as its name, as on GitHub.
            return [_locate(argv[0], env.get("PATH", os.defpath)), *argv[1:]], env
        except (OSError, ValueError) as error:
            return f"{what}: {_cause(error)}"

    def _start(self, output: int, number: int, ignores_sigpipe: bool) -> None:
        prepared, self._prepared = self._prepared, ""
        if isinstance(prepared, str):
            os.close(output)
            messages.send(self._channel, ("failed", number, prepared))
            return
        argv, env = prepared
        try:
            with self._oom_score:
                pid = _spawn(argv, env, output, ignores_sigpipe)
        except (OSError, ValueError) as error:
            failure = f"cannot start {argv[0]}: {_cause(error)}"
            messages.send(self._channel, ("failed", number, failure))
        else:
            self._numbers[pid] = number
            self._sessions[number] = {pid}
        finally:
            os.close(output)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                if ended[0] in self._numbers:
                    code = os.waitstatus_to_exitcode(ended[1])
                    status = code if code >= 0 else 128 - code
                    if status == 128 + signal.SIGKILL:
                        peak = ended[2].ru_maxrss * 1024 + shared_memory_used()
                        messages.send(self._channel, ("peak", peak))
                    messages.send(self._channel, ("exited", self._numbers.pop(ended[0]), status))

    def _kill_all(self) -> bool:
        """Orphans become our children, so having no child means that nothing is left."""
        try:
            for _ in range(_MAX_KILL_ROUNDS):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
                if not _kill_children():
                    break
        except ChildProcessError:
            return True
        return False


def _cause(error: OSError | ValueError) -> object:
    return error.strerror if isinstance(error, OSError) else error


def _kill_children() -> bool:
    """Waits for those that it killed. False if there are only some that it may not kill."""
    children = {pid for pid, parent in processes.parents().items() if parent == os.getpid()}
    killed = children & processes.kill_trees(lambda _: children)
    for pid in killed:
        os.waitpid(pid, 0)
    return bool(killed) or not children


def _remove_containers(marker: str, docker: list[str], job: str, folder: str) -> None:
    """They may be using the lease, and Hotlap may no longer be there to remove them."""
    if docker and os.path.exists(marker):
        from ..docker.objects import NoAnswer, remove_own

        with contextlib.suppress(NoAnswer):
            remove_own(docker, "container", job, folder)


def _can_spawn_a_session() -> bool:
    """The Pythons of conda and uv cannot, as they are built for old C libraries."""
    try:
        os.posix_spawn("", ["nothing"], {}, setsid=True)
    except NotImplementedError:
        return False
    except OSError:
        pass
    return True


_IS_DIRECT = _can_spawn_a_session()
if not _IS_DIRECT:
    import subprocess  # It would add a third to the start of every other launcher.


def _spawn(argv: list[str], env: dict[str, str], output: int, ignores_sigpipe: bool) -> int:
    """Starts it in a session of its own, with both output streams to `output`. Gives its id."""
    if _IS_DIRECT:
        streams = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
        usual = () if ignores_sigpipe else (signal.SIGPIPE,)
        return os.posix_spawn(
            argv[0], argv, env, file_actions=streams, setsid=True, setsigdef=usual
        )
    process = subprocess.Popen(
        argv,
        env=env,
        stdout=output,
        stderr=output,
        close_fds=False,
        restore_signals=not ignores_sigpipe,
        start_new_session=True,
    )
    process.returncode = 0  # or subprocess would wait for it, and take its status from the caller
    return process.pid


def _locate(program: str, path: str) -> str:
    if "/" in program:
        return program
    for folder in path.split(os.pathsep):
        candidate = f"{folder or '.'}/{program}"
        if os.access(candidate, os.X_OK) and not os.path.isdir(candidate):
            return candidate
    raise FileNotFoundError(2, "it is not on PATH; install it, or add its folder to GITHUB_PATH")
