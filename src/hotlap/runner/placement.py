"""Opens the place that a job's steps run in."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from hotlap.config import Runner
from hotlap.devices.leases.pool import Lease
from hotlap.devices.matching import find_runner
from hotlap.engine.spec import JobSpec
from hotlap.runner.resources import Machine, RunResources
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.discarded_writes import discarded_writes
from hotlap.sandbox.docker.cleanup import remember_daemon
from hotlap.sandbox.folder import JobFolder, kill_processes
from hotlap.sandbox.host import HostTarget
from hotlap.sandbox.target import ExecutionTarget
from hotlap.sandbox.wrappers import reported_notes, write_wrappers


class Placement:
    """A job's keepers: one in its sandbox, and one on the machine itself for git and Docker."""

    def __init__(
        self,
        spec: JobSpec,
        run: RunResources,
        machine: Machine,
        folder: JobFolder,
        lease: Lease,
        cleanup: AsyncExitStack,
        killed: asyncio.Future[None],
    ) -> None:
        self._spec = spec
        self._machine = machine
        self._folder = folder
        self._lease = lease
        self._cleanup = cleanup
        self._killed = killed
        self._own: HostTarget | None = None
        self._outside: ExecutionTarget | None = None
        self._opening = asyncio.Lock()
        found, is_sandboxed = machine.hardware.found, machine.sandbox is not None
        self.view = JobDevices(lease.devices, found, folder.job_dir, is_sandboxed, machine.cpu)
        runner = find_runner(machine.runners, spec.runs_on.labels, spec.runs_on.group) or Runner()
        self.env = {  # what the job gets in any place
            **{name: text.replace("{slot}", str(lease.slot)) for name, text in runner.env.items()},
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "include.path",
            "GIT_CONFIG_VALUE_0": str(run.git_config),
        }

    async def open(self) -> ExecutionTarget:
        machine, folder, sandbox = self._machine, self._folder, self._machine.sandbox
        env = {**(sandbox.env if sandbox else machine.env), **self.env, **self.view.env()}
        if machine.docker:
            remember_daemon(folder.docker_record, machine.docker, folder.id)
            env |= {"DOCKER_HOST": machine.docker.host} if machine.docker.host else {}
            env.pop("DOCKER_CONTEXT", None)
        hidden = self.view.hidden_nodes()
        place = await self._keep(env, sandbox.arguments(folder, hidden) if sandbox else ())
        if self._lease.need.count or self._lease.need.exclusive:
            docker = machine.docker.argv if machine.docker else []
            containers = (str(folder.docker_marker), docker, folder.id, str(folder.root))
            place.send(("hold", *containers), self._lease.lock)
        place.wrappers = write_wrappers(
            folder,
            machine.docker.command if machine.docker else None,
            sandbox.real_paths(folder) if sandbox else {},
            (*self._spec.runs_on.labels, self._spec.runs_on.group)[0],
            self.view,
        )
        self._own, self._outside = place, None if sandbox else place
        return place

    async def outside(self) -> ExecutionTarget:
        async with self._opening:
            self._outside = self._outside or await self._keep(self._machine.env, ())
        return self._outside

    async def has_processes(self) -> bool:
        return self._own is not None and await self._own.has_processes()

    async def notes(self) -> list[str]:
        """What the wrappers and the sandbox have to say, once the steps are over."""
        return [*reported_notes(self._folder), *await discarded_writes(self._folder.layer)]

    async def _keep(self, env: Mapping[str, str], sandbox_arguments: tuple[Any, ...]) -> HostTarget:
        opening = HostTarget.open(self._machine.launcher, env, *sandbox_arguments)
        host = await self._cleanup.enter_async_context(opening)
        self._killed.add_done_callback(lambda _: host.kill())
        self._cleanup.push_async_callback(self._sweep_without_keeper, host)
        return host

    async def _sweep_without_keeper(self, host: HostTarget) -> None:
        """Only on Linux do a job's orphans become its keeper's children."""
        if host.lost or sys.platform != "linux":
            await asyncio.to_thread(kill_processes, self._folder.job_dir)
