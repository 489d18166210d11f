"""Runs a job's commands on the machine, as it is or in a sandbox, through a process supervisor."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.inside.paths import translate
from hotlap.sandbox.inside.supervisor import messages
from hotlap.sandbox.launcher import NO_SUPERVISOR, Launcher
from hotlap.sandbox.target import Command, inside_arguments, own_python

_KILLED = 137


class _Answer:
    """Unlike a future, it outlasts a wait that is cancelled."""

    def __init__(self) -> None:
        self._is_given = asyncio.Event()
        self._value: int | str = ""

    def give(self, value: int | str) -> None:
        self._value = value
        self._is_given.set()

    async def wait(self) -> int | str:
        await self._is_given.wait()
        return self._value


class _Process(Struct):
    _target: "HostTarget"
    _number: int
    _status: _Answer

    async def wait(self) -> int:
        status = await self._status.wait()
        if isinstance(status, str):
            raise HotlapError(status)
        return status

    async def signal(self, number: int) -> None:
        self._target.send(("signal", self._number, int(number)))


class HostTarget:
    default_shell = "bash"

    def __init__(
        self,
        launcher: Launcher,
        env: Mapping[str, str],
        request: tuple[Any, ...],
        own_network: bool,
    ) -> None:
        self.env = env
        self.has_own_network = own_network and not launcher.network_obstacle
        self.peak_memory = 0  # of the last command that was killed
        self.wrappers: Path | None = None
        self.lost = False  # whether the supervisor ended before it was told to
        self._seen_paths: dict[str, str] = {}
        self._real_paths: dict[str, str] = {}
        self._view: tuple[str, str] | None = None  # Hotlap's way to a stacked folder, and the job's
        self._translated: dict[str, str] = {}
        self._launcher = launcher
        self.request = request  # the arguments of its first sandbox
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._prepared: Command | None = None
        self._statuses: dict[int, _Answer] = {}
        self._ready: asyncio.Future[str] = self._loop.create_future()
        self._last_answer: int | str = _KILLED  # for the requests that outlive the supervisor
        self._closing = False
        self._closed = asyncio.Event()
        self._connect()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, launcher: Launcher, env: Mapping[str, str], *request: Any, own_network: bool = False
    ) -> AsyncIterator["HostTarget"]:
        """When the block ends, so has every process that was started here."""
        target = cls(launcher, env, request, own_network)
        try:
            if refusal := await target._ready:
                raise HotlapError(refusal)
            yield target
        finally:
            target.kill()
            await target._closed.wait()

    def prepare(self, command: Command) -> None:
        before = [own_python(), *inside_arguments("terminal")] if command.on_terminal else []
        argv, folder, env = [*before, *command.argv], command.folder, dict(command.env)
        if self._view:
            folder, *argv = (word.replace(*self._view) for word in (folder, *argv))
            env = {name: text.replace(*self._view) for name, text in env.items()}
        self.send(("prepare", argv, folder, env))
        self._prepared = command

    def start(self, command: Command, output: int) -> _Process:
        if self._closing or self.lost:
            raise HotlapError("the job's processes have been killed")
        if self._prepared is not command:
            self.prepare(command)
        number, self._prepared = next(self._numbers), None
        self.send(("start", number, command.ignores_sigpipe), output)
        self._statuses[number] = status = _Answer()
        return _Process(self, number, status)

    async def has_processes(self) -> bool:
        """Whether commands have left anything running."""
        if self._closing or self.lost:
            return False
        return bool(await self._ask("count")) and not self.lost

    async def supervisor_pid(self) -> int:
        """0 if it has ended."""
        pid = 0 if self._closing or self.lost else await self._ask("pid")
        return 0 if self._closed.is_set() else int(pid)

    async def ask(self, question: str, *arguments: Any, file: int | None = None) -> Any:
        """Raises HotlapError if the supervisor has ended."""
        answer = (
            _KILLED if self._closing or self.lost else await self._ask(question, arguments, file)
        )
        if self._closing or self.lost:
            cause = answer if isinstance(answer, str) else ""
            raise HotlapError(cause or "the job's processes have been killed")
        return answer

    def keep_link(self, path: str, target: str) -> None:
        """Makes a symbolic link before each command."""
        self.send(("link", path, target))

    def use_paths(self, folder: JobFolder) -> None:
        """The tool cache is a link, which steps that free disk space remove. It comes back."""
        self._seen_paths, self._real_paths = folder.seen_paths(), folder.real_paths()
        self._view = (str(folder.work), folder.seen.work) if folder.is_stacked else None
        self._translated = {}
        self.keep_link(folder.seen.tools, f"{folder.seen.work}/{folder.tools.name}")

    def path(self, on_host: Path) -> str:
        if (text := str(on_host)) not in self._translated:  # Each step asks for the same few.
            self._translated[text] = translate(text, self._seen_paths) or text
        return self._translated[text]

    def host_path(self, path: str) -> Path:
        return Path(translate(path, self._real_paths) or path)

    async def program(self, executable: str) -> list[str]:
        return [executable]

    def kill(self) -> None:
        self.send(("end",))
        self._closing = True

    def send(self, message: tuple[Any, ...], file: int | None = None) -> None:
        if not self._closing:  # By now the channel may be another job's.
            with contextlib.suppress(OSError):  # _receive finds out if the supervisor has gone.
                messages.send(self._channel, message, file)

    async def _ask(
        self, question: str, arguments: tuple[Any, ...] = (), file: int | None = None
    ) -> int | str:
        number = next(self._numbers)
        self._statuses[number] = answer = _Answer()
        self.send((question, number, *arguments), file)
        return await answer.wait()

    def _connect(self) -> None:
        start = self._launcher.start_supervisor
        self._channel = start(*self.request, own_network=self.has_own_network)
        self._loop.add_reader(self._channel.fileno(), self._receive)

    def _receive(self) -> None:
        match messages.receive(self._channel)[0]:
            case ("ready", *refusal):
                if not self._ready.done():
                    self._ready.set_result("".join(refusal))
            case ("exited" | "failed" | "counted", number, status):
                self._statuses.pop(number).give(status)
            case ("peak", size):
                self.peak_memory = size
            case ("no network", obstacle) if not self._closing:
                self._launcher.network_obstacle, self.has_own_network = obstacle, False
                self._loop.remove_reader(self._channel.fileno())
                self._channel.close()
                self._connect()
            case ("broke", bug):
                self._last_answer = bug
            case ("free",):
                self._disconnect()
                self._launcher.release(self._channel, self.has_own_network)
            case ():
                self._disconnect()
                self._channel.close()

    def _disconnect(self) -> None:
        self._loop.remove_reader(self._channel.fileno())
        self.lost = not self._closing
        if not self._ready.done():
            self._ready.set_result(NO_SUPERVISOR)
        while self._statuses:
            self._statuses.popitem()[1].give(self._last_answer)
        self._closed.set()
