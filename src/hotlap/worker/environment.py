"""Sets up a folder, a sandbox and a lease's devices around any program, and clears them away."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any

from msgspec import Struct, field

from hotlap import events
from hotlap.common.job_dir import INPUTS
from hotlap.config import Runner
from hotlap.devices import unified_memory
from hotlap.devices.leases.pool import Lease
from hotlap.devices.matching import find_runner
from hotlap.devices.usage import measured
from hotlap.runner.command_runner import CommandRunner
from hotlap.runner.environment import (
    CancelledBeforeStart,
    EarlierPlace,
    EnvironmentRequest,
    JobEnvironment,
)
from hotlap.runner.resources import Machine
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.discarded_writes import discarded_writes
from hotlap.sandbox.docker_socket import serve_docker
from hotlap.sandbox.folder import (
    JobFolder,
    claim_folder,
    hold_lock,
    kill_processes,
)
from hotlap.sandbox.host import HostTarget
from hotlap.sandbox.host_environment import passwords_in
from hotlap.sandbox.limits import JobLimits
from hotlap.sandbox.network import free_master_port, shared_network_note, wants_own_network
from hotlap.sandbox.wrappers import recorded_lines, write_wrappers


@asynccontextmanager
async def open_environment(
    machine: Machine, lease: Lease, request: EnvironmentRequest
) -> AsyncIterator[JobEnvironment]:
    """When the block ends, the job's reports are kept, and its processes and folder are gone."""
    log, faults = request.log, []

    def abort(fault: Exception) -> None:
        faults.append(fault)
        request.interrupts.kill()

    def report_use(devices: list[events.DeviceUse]) -> None:
        log.emit(events.DevicesUsed(*log.key, devices))

    log.allowance.set_limit(machine.max_log_size)
    for password in passwords_in(machine.env):
        log.masker.add(password)
    async with AsyncExitStack() as cleanup:
        folder = await _claim_folder(machine, request, cleanup)
        await cleanup.enter_async_context(request.around_processes(folder))
        await request.storage.fetch_inputs(folder.job_dir / INPUTS)
        commands = CommandRunner(abort)
        cleanup.callback(commands.close)
        runner = find_runner(machine.runners, request.labels, request.group) or Runner()
        limits = JobLimits(runner, log.note)
        cleanup.push_async_callback(limits.release)
        hosts = _Hosts(
            machine, folder, wants_own_network(runner.network), request.interrupts.killed, cleanup
        )
        found, is_sandboxed = machine.hardware.found, machine.sandbox is not None
        devices = JobDevices(lease.devices, found, folder.job_dir, is_sandboxed, machine.cpu)
        needs_module = is_sandboxed and unified_memory.is_needed(lease.devices)
        if needs_module and (why := await asyncio.to_thread(unified_memory.load, lease.devices)):
            log.note(why)
        deny_devices = _device_cgroup(devices, cleanup)
        await cleanup.enter_async_context(_docker_proxy(machine, folder, devices, limits, log.note))
        env = limits.env() | _runner_env(runner, lease) | request.env
        environment = JobEnvironment(
            machine=machine,
            folder=folder,
            devices=devices,
            limits=limits,
            env=env,
            host=await hosts.open(env, devices, lease, (*request.labels, request.group)[0]),
            outside=hosts.outside,
            commands=commands,
            log=log,
            interrupts=request.interrupts,
            cleanup=cleanup,
        )
        hosts.allow_for_shared_ports(environment.host, log.note)
        await limits.hold(environment.host)
        if deny_devices:
            await asyncio.to_thread(deny_devices, await environment.host.supervisor_pid())
        if not request.is_recorded:
            yield environment
            return
        async with measured(machine.hardware, lease.devices, report_use):
            yield environment
        if folder.docker_marker.exists():
            limits.note_containers(is_proxied=bool(folder.proxied_socket))
        await request.storage.collect_reports(log.job, folder.job_dir, log.masker, log.note)
        discarded = await discarded_writes(folder.layer, folder.real_paths())
        for note in (*recorded_lines(folder, "notes"), *discarded):
            log.note(note)
    if faults:
        raise faults[0]


async def _claim_folder(
    machine: Machine, request: EnvironmentRequest, cleanup: AsyncExitStack
) -> JobFolder:
    """A sandbox shows any slot at a kept job's paths. Without one, the job needs its own slot."""
    sandbox, earlier, log = machine.sandbox, request.earlier, request.log
    where = (machine.home, request.repository_name, machine.remover)

    def waiting_for(what: str) -> Callable[[], None]:
        return lambda: log.emit(events.JobWaiting(*log.key, f"waiting for {what}"))

    async def claim_again(earlier: EarlierPlace) -> JobFolder:
        in_use = waiting_for("its folder, which another shell or run has")
        await cleanup.enter_async_context(hold_lock(earlier.lock, in_use))
        slot = None if sandbox or earlier.paths else earlier.slot
        taken = waiting_for("its earlier path, which a job or shell has")
        folder = await cleanup.enter_async_context(claim_folder(*where, slot, taken))
        if sandbox:
            own = JobFolder(folder.slot.with_name(str(earlier.slot))).seen
            folder.seen = earlier.paths or own
        return folder

    if earlier is None:
        fresh = await cleanup.enter_async_context(claim_folder(*where))
        fresh.seen = sandbox.paths_for(request.repository_name) if sandbox else fresh.seen
        return fresh
    folder = await request.interrupts.unless_cancelled(claim_again(earlier))
    if folder is None:
        raise CancelledBeforeStart
    return folder


def _device_cgroup(devices: JobDevices, cleanup: AsyncExitStack) -> Callable[[int], None] | None:
    """What puts a supervisor in it, if the job is to have one."""
    if os.geteuid() or not devices.is_sandboxed or not (hidden := devices.hidden_nodes()):
        return None
    from hotlap.sandbox.device_cgroup import DeviceCgroup

    group = DeviceCgroup(hidden, (node for device in devices.devices for node in device.nodes))
    cleanup.push_async_callback(asyncio.to_thread, group.release)
    return group.hold


def _docker_proxy(
    machine: Machine,
    folder: JobFolder,
    devices: JobDevices,
    limits: JobLimits,
    note: Callable[[str], None],
) -> AbstractAsyncContextManager[None]:
    if machine.sandbox and machine.docker and (daemon := machine.docker.socket):
        return serve_docker(daemon, folder, machine.sandbox, devices, limits, note)
    return nullcontext()


def _runner_env(runner: Runner, lease: Lease) -> dict[str, str]:
    return {name: text.replace("{slot}", str(lease.slot)) for name, text in runner.env.items()}


class _Hosts(Struct):
    """A job's two ways to run commands: in its sandbox, and on the machine itself."""

    _machine: Machine
    _folder: JobFolder
    _wants_own_network: bool
    _killed: asyncio.Future[None]
    _cleanup: AsyncExitStack
    _outside: HostTarget | None = None
    _opening: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def open(
        self, job_env: Mapping[str, str], devices: JobDevices, lease: Lease, label: str
    ) -> HostTarget:
        machine, folder, sandbox = self._machine, self._folder, self._machine.sandbox
        env = devices.env({**(sandbox.env if sandbox else machine.env), **job_env})
        if machine.docker:
            folder.remember_daemon(machine.docker)
            env |= {"DOCKER_HOST": machine.docker.host} if machine.docker.host else {}
            env.pop("DOCKER_CONTEXT", None)
        is_leased = lease.need.count or lease.need.exclusive
        docker = machine.docker.argv if machine.docker else []
        containers = (str(folder.docker_marker), docker, folder.id, str(folder.root))
        if is_leased and folder.proxied_socket:  # The proxy would not outlive a killed Hotlap.
            (await self.outside()).send(("hold", *containers), lease.lock)
            containers = (containers[0], [], *containers[2:])
        hidden = devices.hidden_nodes()
        host = await self._start(env, sandbox.arguments(folder, hidden) if sandbox else ())
        host.use_paths(folder)
        if is_leased:
            host.send(("hold", *containers), lease.lock)
        real_paths = sandbox.real_paths(folder) if sandbox else {}
        docker_command = machine.docker.command if machine.docker else None
        host.wrappers = write_wrappers(folder, docker_command, real_paths, label, devices)
        self._outside = self._outside if sandbox else host
        return host

    def allow_for_shared_ports(self, host: HostTarget, note: Callable[[str], None]) -> None:
        """Not where the machine's network was chosen: a job's machines must agree on a port."""
        if self._wants_own_network and not host.has_own_network:
            host.env = {**free_master_port(), **host.env}
            launcher = self._machine.launcher
            if self._machine.sandbox and not launcher.has_told_of_network:
                launcher.has_told_of_network = True
                note(shared_network_note(launcher.network_obstacle))

    async def outside(self) -> HostTarget:
        async with self._opening:
            self._outside = self._outside or await self._start(self._machine.env, ())
        return self._outside

    async def _start(self, env: Mapping[str, str], sandbox: tuple[Any, ...]) -> HostTarget:
        own_network = bool(sandbox) and self._wants_own_network
        opening = HostTarget.open(self._machine.launcher, env, *sandbox, own_network=own_network)
        host = await self._cleanup.enter_async_context(opening)
        self._killed.add_done_callback(lambda _: host.kill())
        self._cleanup.push_async_callback(self._kill_orphans, host)
        return host

    async def _kill_orphans(self, host: HostTarget) -> None:
        """Only on Linux do a job's orphans become its supervisor's children."""
        if host.lost or sys.platform != "linux":
            await asyncio.to_thread(kill_processes, self._folder.job_dir)
