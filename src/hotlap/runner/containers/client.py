"""Runs Docker commands for one job, on the machine itself."""

import asyncio
import base64
import contextlib
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.runner.command_runner import Sink
from hotlap.runner.environment import JobEnvironment
from hotlap.runner.github_api.tokens import for_other_hosts
from hotlap.runner.logs.job_logger import StepLog
from hotlap.runner.logs.line_buffer import LineBuffer
from hotlap.runner.node import MAJORS, fetched_nodes, installed_node
from hotlap.runner.programs import find_node, interpreter_folders, own_uv
from hotlap.sandbox.docker import host_programs
from hotlap.sandbox.docker.daemon import Daemon
from hotlap.sandbox.inside.arguments import Arguments
from hotlap.sandbox.inside.docker import options as docker_options
from hotlap.sandbox.inside.docker.devices import narrow_devices
from hotlap.sandbox.inside.docker.names import DockerNames, claim_mounted_volumes
from hotlap.sandbox.inside.docker.objects import ANSWER_SECONDS
from hotlap.sandbox.inside.paths import resolve
from hotlap.sandbox.inside.wrapped_job import READ_ONLY_MOUNTS, add_record
from hotlap.sandbox.target import Command, ExecutionTarget
from hotlap.source.snapshot import Snapshot

WORK = "/__w"
HOME = "/github/home"
HANGING = f"Docker has not answered for {ANSWER_SECONDS} s; restart it"
# These may steer the docker command itself, so they pass in a file, not in its environment.
_FOR_THE_CLIENT = re.compile(
    r"PATH|HOME|DOCKER_\w*|LD_\w*|XDG_\w*|SSH_\w*|\w*_PROXY", re.IGNORECASE
)
# Those of them that are known to, for values that a line of that file cannot hold.
_STEERING = re.compile(
    r"PATH|HOME|LD_(PRELOAD|AUDIT|LIBRARY_PATH|DEBUG\w*)|(?i:(HTTPS?|ALL)_PROXY)|SSH_AUTH_SOCK"
    r"|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS(_VERIFY)?|API_VERSION|CUSTOM_HEADERS"
    r"|DEFAULT_PLATFORM|CONTENT_TRUST)"
)
_LONGEST_LINE = 60_000  # Docker reads up to 64 KiB.
_PORTABLE = re.compile(r"\w*_PROXY|(PIP|UV|HF|NPM_CONFIG)_\w+|GOPROXY", re.IGNORECASE)


class DockerClient:
    def __init__(
        self,
        environment: JobEnvironment,
        snapshot: Snapshot,
        daemon: Daemon,
        target: ExecutionTarget,
    ) -> None:
        self.environment = environment
        self.folder = environment.folder
        self.daemon = daemon
        self.target = target
        self.hangs = False
        self._machine = environment.machine
        self._log = environment.log
        self._snapshot = snapshot

    @classmethod
    async def connect(cls, environment: JobEnvironment, snapshot: Snapshot) -> "DockerClient":
        daemon = environment.machine.docker
        if environment.machine.is_sealed:
            raise HotlapError("this job needs Docker, and its machine does not set share-docker")
        if daemon is None:
            raise HotlapError("this job needs Docker, and there is no docker command on PATH")
        docker = cls(environment, snapshot, daemon, await environment.outside())
        environment.folder.docker_marker.touch()
        if environment.folder.is_stacked:
            raise HotlapError("a container cannot see the files in this job's layers")
        try:
            await docker.briefly("version", "--format", "{{.Server.Version}}")
        except HotlapError as error:
            fix = "start it, or set DOCKER_HOST"
            raise HotlapError(
                f"this job needs Docker, and its daemon does not answer; {fix}\n{error}"
            ) from None
        return docker

    @property
    def label(self) -> str:
        return f"--label={docker_options.LABEL}={self.folder.id}"

    def command(self, *arguments: str, env: Mapping[str, str] | None = None) -> Command:
        return Command([*self.daemon.argv, *arguments], "/", {**os.environ, **(env or {})})

    async def output(self, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        """Only the job's own time limit ends the wait, since making a container can take long."""
        command = self.command(*arguments, env=env)
        return await self.environment.commands.output_of(self.target, command)

    async def briefly(self, *arguments: str) -> str:
        """For what must not outlast the job's limit. After one deadline is missed, all fail."""
        if not self.hangs:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    return await self.output(*arguments)
            self.hangs = True
            self._log.note(HANGING)
        raise HotlapError(HANGING)

    async def execute(self, sink: Sink, *arguments: str) -> int:
        return await self.environment.commands.execute(self.target, self.command(*arguments), sink)

    async def logged(self, log: StepLog, *arguments: str) -> int:
        lines = LineBuffer(self._log.masker)
        return await self.execute(lambda data: log.write(lines.feed(data)), *arguments)

    def env_options(self, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Options that pass the variables and show no secret, and what the client then needs."""
        file = self.environment.scratch_file(".env")
        options, lines, passed = [f"--env-file={file}"], [], {}
        for name, value in env.items():
            if _FOR_THE_CLIENT.fullmatch(name) and _fits_a_line(value):
                lines.append(f"{name}={value}\n")
            elif not _STEERING.fullmatch(name):
                options.append(f"--env={name}")
                passed[name] = value
            elif self._log.masker.text(value) == value:
                options.append(f"--env={name}={value}")
            else:
                raise HotlapError(
                    f"{name} holds a secret, and Docker cannot pass it to a container unseen; "
                    "make its value one short line"
                )
        file.write_text("".join(lines))
        return options, passed

    def user_options(self, text: str, volumes: Sequence[str], *, is_job: bool) -> Arguments:
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise HotlapError(f"cannot read the container's options ({error}): {text}") from None
        arguments = docker_options.read_run_arguments([*(f"--volume={v}" for v in volumes), *words])
        lease = self.environment.devices.for_containers()
        narrow_devices(arguments, lease, self._log.note, by_default=is_job)
        arguments.options += self.environment.limits.container_options(arguments)
        paths = self.real_paths()
        docker_options.place_mounts(arguments, paths, self._log.note, lambda p: resolve(p, paths))
        for path in docker_options.read_only_sources(arguments):
            add_record(str(self.folder.job_dir), READ_ONLY_MOUNTS, path)
        return arguments

    async def claim_volumes(self, arguments: Arguments) -> None:
        names = DockerNames(self.daemon.argv, self.folder.id, str(self.folder.root))
        notes: list[str] = []
        await asyncio.to_thread(claim_mounted_volumes, names, arguments, notes.append)
        for text in notes:
            self._log.note(text)

    def real_paths(self) -> dict[str, str]:
        sandbox = self._machine.sandbox
        return sandbox.real_paths(self.folder) if sandbox else {}

    def host_paths(self) -> dict[str, str]:
        """Where the host has what the job's containers see at GitHub's paths."""
        folder = self.folder
        paths = {WORK: folder.work, HOME: self._home, "/github/workflow": folder.event_file.parent}
        if socket := self.daemon.socket:
            paths["/var/run/docker.sock"] = (
                folder.docker_socket if folder.proxied_socket else socket
            )
        return {seen: str(path) for seen, path in paths.items()}

    @property
    def _home(self) -> Path:
        return self.folder.temp / "_github_home"

    def job_mounts(self) -> list[str]:
        """GitHub's paths, and the job's folder where the host has it, for `docker run -v $PWD`."""
        folder, home, snapshot = self.folder, self._home, self._snapshot
        home.mkdir(parents=True, exist_ok=True)
        # Git drops GIT_CONFIG_* when it serves a fetch from a folder, such as the snapshot.
        with contextlib.suppress(FileExistsError), (home / ".gitconfig").open("x") as config:
            config.write("[safe]\n\tdirectory = *\n")
            os.fchmod(config.fileno(), 0o666)
        # The image's user may be anyone. The state folder keeps the machine's other users out.
        for path in (folder.workspace, folder.temp, folder.tools, folder.job_dir, home):
            path.chmod(0o777)
        mounts = [f"{folder.root}:{folder.root}"]
        mounts += [f"{path}:{seen}" for seen, path in self.host_paths().items()]
        sources = [snapshot.origin, *([f"{snapshot.git_dir}/objects"] if snapshot.git_dir else [])]
        pythons = interpreter_folders(self._machine) if host_programs.IS_POSSIBLE else []
        mounts += [f"{path}:{path}:ro" for path in (*sources, *pythons) if os.path.isdir(path)]
        env, fetched = self._machine.env, fetched_nodes(self._machine.home)
        nodes = (installed_node(env, major) for major in MAJORS)
        programs = (find_node(env["PATH"]), *nodes, own_uv())
        mounts.append(f"{fetched}:{host_programs.EXTERNALS}{fetched}:ro")
        mounts += host_programs.mounts(filter(None, programs))
        return [f"--volume={mount}" for mount in mounts]

    def base_env(self) -> dict[str, str]:
        """Of the host's settings, only proxies and indexes mean anything in an image."""
        settings = self._machine.env.items()
        portable = {
            k: v for k, v in settings if _PORTABLE.fullmatch(k) and not v.startswith(("/", "file:"))
        }
        # The workspace belongs to the host's user, and git would distrust it.
        trust = {
            "GIT_CONFIG_COUNT": "2",
            "GIT_CONFIG_KEY_1": "safe.directory",
            "GIT_CONFIG_VALUE_1": "*",
        }
        return portable | self.environment.env | trust | {"HOME": HOME}

    async def ensure_image(
        self, image: str, log: StepLog, credentials: Mapping[str, str] | None = None
    ) -> None:
        if image.startswith("-"):
            raise HotlapError(f'"{image}" is not the name of an image')
        try:
            digests = await self.output("image", "inspect", "--format", "{{.RepoDigests}}", image)
        except HotlapError:
            if self._machine.offline:
                raise HotlapError(f"the image {image} is not here; run without --offline") from None
            if not await self._pull(image, log, credentials):
                raise HotlapError(f"the image {image} is not here, and cannot be pulled") from None
            return
        # One that was built here has no digest, and a registry's of that name may be a stranger's.
        may_have_moved = "@" not in image and f"{_repository_of(image)}@" in digests
        is_wanted = may_have_moved and self._machine.refreshes_images
        if is_wanted and not await self._pull(image, log, credentials):
            self._log.note(f"could not pull {image} again, and used the copy that is here")

    async def _pull(self, image: str, log: StepLog, credentials: Mapping[str, str] | None) -> bool:
        log.line(f"Pulling {image}")
        config = []
        if credentials and (password := for_other_hosts(credentials.get("password", ""))):
            user = credentials.get("username", "")
            config = ["--config", str(self._login(image, user, password))]
        return not await self.logged(log, *config, "pull", image)

    def _login(self, image: str, user: str, password: str) -> Path:
        """A Docker config of the job's own, so that the user's stays as it is."""
        first, slash, _ = image.partition("/")
        is_host = slash and (first == "localhost" or "." in first or ":" in first)
        registry = first if is_host and first != "docker.io" else "https://index.docker.io/v1/"
        auth = base64.b64encode(f"{user}:{password}".encode()).decode()
        self._log.masker.add(auth)
        folder = self.environment.scratch_file(".docker")
        folder.mkdir(mode=0o700)
        (folder / "config.json").write_text(json.dumps({"auths": {registry: {"auth": auth}}}))
        return folder


def _repository_of(image: str) -> str:
    """Without its tag, and as short as Docker writes it."""
    return re.sub(r"^(docker\.io/)?(library/)?|:[^:/]*$", "", image)


def _fits_a_line(value: str) -> bool:
    return value.isprintable() and len(value.encode()) < _LONGEST_LINE
