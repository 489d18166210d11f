"""Runs ordered jobs on this machine, for the server itself or for a worker.

The machine's state, settings and keys are hidden from them, and so is Docker, unless it is shared.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.devices.hardware import Hardware, capacity
from hotlap.devices.health import why_unusable
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.pool import Pool
from hotlap.engine.messages import JobEnded
from hotlap.local.admission import USUAL_LIMIT
from hotlap.planning import platforms
from hotlap.planning.commit_tree import CommitTree
from hotlap.planning.overrides import Overrides
from hotlap.planning.plan import JobRequest
from hotlap.runner.job import JobRunner
from hotlap.runner.resources import Machine, RunResources
from hotlap.runner.storage import Storage
from hotlap.sandbox.docker.daemon import Daemon, find_daemon
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.launcher import Launcher, SandboxProbe
from hotlap.sandbox.mounts import Mount, Sandbox, plan_sandbox, read_shares
from hotlap.sandbox.removal import BackgroundRemover, remove_tree
from hotlap.server.settings import ServerSettings
from hotlap.source.redirects import write_redirects
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot, publish, take_snapshot
from hotlap.store.files.layout import use_downloads, use_pythons
from hotlap.worker.capacity import WorkerCapacity


class Stop:
    """Cancels or kills one job, before it has started too."""

    def __init__(self) -> None:
        self.asked = asyncio.Event()
        self.runner: JobRunner | None = None

    def __call__(self, *, kill: bool) -> None:
        self.asked.set()
        if self.runner:
            (self.runner.kill if kill else self.runner.cancel)()


@contextlib.contextmanager
def open_station(settings: ServerSettings, scratch: Path) -> Iterator["Station"]:
    """`scratch` lies in the state folder, and is cleared away when this process ends."""
    hardware = Hardware(settings.machine.devices)
    with (
        contextlib.closing(Launcher(host_environment(os.environ))) as launcher,
        contextlib.closing(Pool(hardware, LeaseFolder())) as pool,
        contextlib.closing(BackgroundRemover()) as bin_,
    ):
        yield Station(settings, scratch, launcher, pool, bin_)


class Station:
    def __init__(
        self,
        settings: ServerSettings,
        scratch: Path,
        launcher: Launcher,
        pool: Pool,
        bin_: BackgroundRemover,
    ) -> None:
        self._settings = settings
        self._scratch = scratch
        self._launcher = launcher
        self._pool = pool
        self._bin = bin_
        self._env = host_environment(os.environ, settings.machine.pass_env)
        self._shares = read_shares(reversed(settings.machine.share), Path())
        self._docker = find_daemon(self._env)
        self._is_sandboxed = self._may_sandbox()
        self._sandboxes: dict[Path, Sandbox] = {}
        self._own_devices: set[str] = set()
        self._merging_artifact = asyncio.Lock()

    @property
    def warnings(self) -> list[str]:
        exposures = {
            "jobs run without a sandbox": not self._is_sandboxed,
            "jobs can reach Docker": self._settings.share_docker,
            "jobs run as root": os.geteuid() == 0,
        }
        found = [
            f"{one}, so a hostile one can read the state folder"
            for one in exposures
            if exposures[one]
        ]
        return [*found[:1], *self._pool.hardware.found.warnings]

    async def offer(self, name: str) -> WorkerCapacity:
        """As the machine is now. Devices that are unwell or leased by others are marked taken."""
        machine, hardware = self._settings.machine, self._pool.hardware
        devices, now = hardware.found.devices, await hardware.look(max_age=5)
        leased = self._pool.leased() if devices else set()
        others = (one.key for one in devices if one.key not in self._own_devices)
        return WorkerCapacity(
            name=name,
            system=platforms.OS,
            arch=platforms.ARCH,
            capacity=capacity(),
            survey=hardware.found,
            slots=machine.concurrent_jobs or USUAL_LIMIT,
            counts_all=machine.concurrent_jobs is not None,
            runners=tuple(structs.replace(one, env={}) for one in machine.runners),
            platforms=self._settings.platforms,
            taken=tuple(key for key in others if key in leased or why_unusable(now.get(key))),
        )

    async def carry_out(
        self, order: JobRequest, emit: events.Emit, storage: Storage, stop: Stop
    ) -> JobEnded:
        """The order's commit must be in this machine's mirror."""
        job = asyncio.create_task(self._lease_and_run(order, emit, storage, stop))
        asked = asyncio.create_task(stop.asked.wait())
        try:
            await asyncio.wait([job, asked], return_when=asyncio.FIRST_COMPLETED)
            if not job.done() and not stop.runner:
                return JobEnded(order.spec.number, "cancelled")
            return await asyncio.shield(job)
        except (HotlapError, OSError) as error:
            return JobEnded(order.spec.number, "failure", reason=str(error))
        finally:
            asked.cancel()
            if not job.done():
                stop(kill=True) if stop.runner else job.cancel()
                await asyncio.wait([job])

    async def _lease_and_run(
        self, order: JobRequest, emit: events.Emit, storage: Storage, stop: Stop
    ) -> JobEnded:
        def tell(reason: str) -> None:
            emit(events.JobWaiting(order.run, order.spec.number, reason))

        async with self._pool.lease(order.need, f"run {order.run}", tell) as lease:
            keys = {device.key for device in lease.devices}
            self._own_devices |= keys
            try:
                run = self._run(order, emit, storage)
                stop.runner = JobRunner(order.spec, run, self._machine(order, run.snapshot), lease)
                return await stop.runner.run()
            finally:
                self._own_devices -= keys
                remove_tree(self._scratch / str(order.attempt))

    def _run(self, order: JobRequest, emit: events.Emit, storage: Storage) -> RunResources:
        """Each attempt has an origin of its own, since a job may write to it."""
        source, options, machine = order.source, order.options, self._settings.machine
        tree = CommitTree(source, source.mirror(machine.home), order.refs)
        snapshot = take_snapshot(tree, self._scratch / str(order.attempt) / source.name)
        publish(tree, snapshot, source.pushed)
        replacements = {
            name: Path(path).expanduser() for name, path in machine.replace_actions.items()
        }
        skipped = (*options.skip_actions, *machine.skip_actions)
        return RunResources(
            id=order.run,
            emit=emit,
            storage=storage,
            snapshot=structs.replace(snapshot, git_dir=""),
            git_config=write_redirects(tree, snapshot),
            secrets=order.secrets,
            env=options.env,
            overrides=Overrides(options.skip_steps, skipped, replacements),
            merging_artifact=self._merging_artifact,
        )

    def _machine(self, order: JobRequest, snapshot: Snapshot) -> Machine:
        settings, sandbox = self._settings, None
        if self._is_sandboxed:
            shared = self._sandbox(order)
            origin = Mount("share", snapshot.origin, snapshot.origin)
            sandbox = structs.replace(shared, mounts=(*shared.mounts, origin))
        return Machine(
            home=settings.home,
            launcher=self._launcher,
            bin=self._bin,
            env=self._env,
            remotes=Remotes(settings.home, order.source.server_url, offline=False),
            sandbox=sandbox,
            docker=self._docker if settings.share_docker else None,
            hardware=self._pool.hardware,
            runners=settings.machine.runners,
            platforms=settings.platforms,
            is_sealed=self._is_sandboxed and not settings.share_docker,
        )

    def _sandbox(self, order: JobRequest) -> Sandbox:
        """Forks have download caches of their own, or they could plant a package for others."""
        settings, home = self._settings, self._settings.home
        owner = order.source.identity + " forks" * (order.trust == "fork")
        downloads = use_downloads(home, owner)
        if downloads not in self._sandboxes or not any(downloads.iterdir()):  # as after a clean-up
            daemons = (Daemon("docker", ""), *filter(None, [self._docker]))
            sockets = [one.socket for one in daemons if one.socket]
            planned = plan_sandbox(
                self._env,
                self._shares,
                home,
                downloads,
                visible=[order.source.mirror(home), use_pythons(home)],
                writable=sockets if settings.share_docker else [],
            )
            barred = [] if settings.share_docker else [os.path.realpath(one) for one in sockets]
            hidden = (*planned.hidden, *settings.private_files, *barred)
            self._sandboxes[downloads] = structs.replace(planned, hidden=hidden)
        return self._sandboxes[downloads]

    def _may_sandbox(self) -> bool:
        isolation = self._settings.machine.isolation
        if isolation == "none":
            return False
        obstacle = SandboxProbe(self._launcher, self._scratch).obstacle
        if obstacle and isolation != "auto":
            raise HotlapError(
                f'jobs cannot have a sandbox here: {obstacle}; set isolation = "none" to run them '
                "on the machine itself, where they can read Hotlap's secrets"
            )
        return not obstacle
