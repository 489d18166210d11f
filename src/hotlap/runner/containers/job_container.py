"""A job's container as a target for its steps' commands."""

import contextlib
import itertools
import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from hotlap.common.errors import HotlapError
from hotlap.runner.containers.client import HANGING, WORK, DockerClient
from hotlap.sandbox import target
from hotlap.sandbox.docker import host_programs
from hotlap.sandbox.inside.paths import is_within, translate
from hotlap.sandbox.wrappers import write_container_wrapper, write_script

_MARK = "HOTLAP_COMMAND"
# Finds the command's processes by their mark, and those that dropped it by their session.
# It prints the sessions, because the last marked process may be gone by the next signal.
_SIGNAL_SCRIPT = """
sessions=" $3 "
session() { read -r stat < "$1/stat" && set -- ${stat##*) } && session=$4; }
for p in /proc/[0-9]*; do
    grep -q "$1" "$p/environ" && session "$p" && sessions="$sessions $session "
done 2> /dev/null
for p in /proc/[0-9]*; do
    session "$p" && case $sessions in *" $session "*) kill -s "$2" "${p#/proc/}";; esac
done 2> /dev/null
echo $sessions
"""


class _Process(Struct):
    """Docker passes no signal on to what `docker exec` started, so another exec sends it."""

    _docker: DockerClient
    _container: str
    _mark: str
    _client: target.RunningCommand
    _sessions: str = ""

    async def wait(self) -> int:
        return await self._client.wait()

    async def signal(self, number: int) -> None:
        name = signal.Signals(number).name.removeprefix("SIG")
        with contextlib.suppress(HotlapError):  # The container may be gone.
            script = ("sh", "-c", _SIGNAL_SCRIPT, "sh", f"{_MARK}={self._mark}", name)
            self._sessions = await self._docker.briefly(
                "exec", self._container, *script, self._sessions
            )
        if number == signal.SIGKILL or self._docker.hangs:
            await self._client.signal(number)


class _Prepared:
    """A process that starts when its preparation is over, unless it is signalled first."""

    def __init__(
        self,
        prepare: Callable[[], Awaitable[None]],
        start: Callable[[int], target.RunningCommand],
        output: int,
    ) -> None:
        self._prepare = prepare
        self._start = start
        self._output = os.fdopen(os.dup(output), "wb")
        self._process: target.RunningCommand | None = None

    async def wait(self) -> int:
        if not self._output.closed:
            with self._output:
                await self._prepare()
                self._process = self._start(self._output.fileno())
        return await self._process.wait() if self._process else 128 + signal.SIGINT

    async def signal(self, number: int) -> None:
        if self._process:
            await self._process.signal(number)


class JobContainer:
    default_shell = "sh"

    def __init__(self, docker: DockerClient, container_id: str, env: Mapping[str, str]) -> None:
        self.id = container_id
        self.env = env
        self._docker = docker
        self._work = docker.folder.work
        self._numbers = itertools.count()
        self._programs = {
            target.own_python(): host_programs.with_host_libraries(target.own_python())
        }
        self._python = self._programs[target.own_python()]
        self._wrapper_link = docker.folder.job_dir / "container-bin" / "docker"
        self._wrapper_link.parent.mkdir()
        self._wrapper_link.parent.chmod(0o755)
        if host_programs.IS_POSSIBLE:
            python = write_script(docker.folder.job_dir / "python", self._python, '"$@"')
            hotlap = host_programs.hotlap_command(self.path(python))
            write_script(self._wrapper_link.with_name("hotlap"), hotlap, '"$@"')
        self.wrappers = Path(self.path(self._wrapper_link.parent))

    def prepare(self, command: target.Command) -> None:
        """Beside the time that Docker takes, there is none to gain."""

    def start(self, command: target.Command, output: int) -> target.RunningCommand:
        if self._docker.hangs:
            raise HotlapError(HANGING)
        is_hotlaps = list(command.argv[: len(self._python)]) == self._python
        if is_hotlaps or self._wrapper_link.exists():
            return self._start(command, output)
        return _Prepared(
            lambda: self._wrap_docker(command.env.get("PATH", "")),
            lambda later: self._start(command, later),
            output,
        )

    async def _wrap_docker(self, search_path: str) -> None:
        """Scripts test for `docker`, so the wrapper waits until the image or a step brings one."""
        probe = ("sh", "-c", "PATH=$SEARCHED; command -v docker")
        try:
            await self._docker.output(
                "exec", "--env=SEARCHED", self.id, *probe, env={"SEARCHED": search_path}
            )
        except HotlapError:
            return
        if self._wrapper_link.exists():  # A background step came first.
            return
        folder, devices = self._docker.folder, self._docker.environment.devices
        start = target.inside_arguments("docker.wrapper", self.path(target.SANDBOX_PACKAGE))
        command = [*self._python, *start, self.path(folder.job_dir)]
        facts = {"real_paths": self._docker.real_paths(), "host_paths": self._docker.host_paths()}
        os.link(write_container_wrapper(folder, command, facts, devices), self._wrapper_link)

    def _start(self, command: target.Command, output: int) -> target.RunningCommand:
        mark = f"c{next(self._numbers)}e"
        changed = {name: text for name, text in command.env.items() if self.env.get(name) != text}
        seen = self._docker.folder.seen  # The job's env was set before it had a container.
        paths = {
            str(self._work): WORK,
            seen.work: WORK,
            seen.tools: self.path(self._docker.folder.tools),
        }
        changed = {name: translate(text, paths) or text for name, text in changed.items()}
        options, values = self._docker.env_options(changed | {_MARK: mark})
        options += ["--interactive", "--tty"] if command.on_terminal else []
        arguments = ("exec", f"--workdir={command.folder}", *options, self.id, *command.argv)
        outer = self._docker.command(*arguments, env=values)
        client = self._docker.target.start(replace(outer, on_terminal=command.on_terminal), output)
        return _Process(self._docker, self.id, mark, client)

    def path(self, on_host: Path) -> str:
        if on_host == target.SANDBOX_PACKAGE:
            return f"{host_programs.EXTERNALS}{on_host}"
        return f"{WORK}/{on_host.relative_to(self._work)}"

    def host_path(self, path: str) -> Path:
        return self._work / path[len(WORK) + 1 :] if is_within(path, WORK) else Path(path)

    async def program(self, executable: str) -> list[str]:
        """The image's own libraries are tried first: under a loader, Node cannot start itself."""
        if executable not in self._programs:
            mounted = host_programs.EXTERNALS + executable
            try:
                await self._docker.output("exec", self.id, mounted, "--version")
                self._programs[executable] = [mounted]
            except HotlapError:
                self._programs[executable] = host_programs.with_host_libraries(executable)
        return self._programs[executable]
