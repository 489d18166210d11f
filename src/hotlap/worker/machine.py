"""Sets this machine up for jobs: their environment, their sandbox and Docker."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from hotlap.config import Settings
from hotlap.devices.hardware import Hardware
from hotlap.planning.plan import RunSource, Trust
from hotlap.runner.node import fetched_nodes
from hotlap.runner.resources import Machine, WarmOptions
from hotlap.sandbox.docker.daemon import Daemon, find_daemon
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.launcher import Launcher
from hotlap.sandbox.mounts import Mount, Sandbox, plan_sandbox
from hotlap.sandbox.removal import BackgroundRemover
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot
from hotlap.store.baselines import ON_BEHALF_OF_OTHERS
from hotlap.store.files.folders import using_downloads
from hotlap.store.files.layout import layers_folder, use_pythons


class MachineOptions(Struct, frozen=True):
    """What the machine's owner lets jobs use."""

    settings: Settings
    is_sandboxed: bool
    pass_env: tuple[str, ...]
    shares: Mapping[str, str]  # the host's path, by the path that jobs see
    platforms: Mapping[str, str]
    concurrent_jobs: int | None
    shares_docker: bool = True
    private_files: tuple[str, ...] = ()  # hidden from jobs, as the state folder always is
    offline: bool = False
    refreshes_images: bool = False
    cpu: bool | None = None  # `--cpu`, where the user can give that
    working_tree: Path | None = None  # the user's, in a local run


class MachineSetup:
    def __init__(
        self, options: MachineOptions, launcher: Launcher, remover: BackgroundRemover | None = None
    ) -> None:
        """A `remover` of the caller's may still be at work when this has been closed."""
        self.options = options
        self.hardware = Hardware(options.settings.devices)
        self._launcher = launcher
        self._env = host_environment(os.environ, options.pass_env, options.working_tree)
        self._docker = find_daemon(self._env)
        if self._docker and options.shares_docker:
            module = ("-E", "-P", "-m", "hotlap.sandbox.docker.leftovers")
            launcher.run_if_killed(sys.executable, *module, str(options.settings.home))
        self._sandboxes: dict[Path, Sandbox] = {}  # by the folder of their download caches
        self._in_use = ExitStack()
        self._remover = remover or self._in_use.enter_context(closing(BackgroundRemover()))

    def close(self) -> None:
        self._in_use.close()

    def for_source(
        self,
        snapshot: Snapshot,
        borrowed: Iterable[Path],
        remotes: Remotes,
        owner: str,
        in_use: ExitStack | None = None,
    ) -> Machine:
        """As the jobs of one snapshot see it. That has its git objects in `borrowed` folders."""
        sandbox = None
        if not self.options.is_sandboxed:
            self._downloads(owner, in_use)  # Its actions and interpreters must stay all the same.
        else:
            common = self.sandbox(owner, borrowed, in_use)
            origin = os.path.realpath(snapshot.origin)
            mounts = (*common.mounts, Mount("share", origin, origin))
            sandbox = structs.replace(common, mounts=mounts)
        return self.with_sandbox(sandbox, remotes)

    def with_sandbox(self, sandbox: Sandbox | None, remotes: Remotes) -> Machine:
        options = self.options
        return Machine(
            home=options.settings.home,
            launcher=self._launcher,
            remover=self._remover,
            env=self._env,
            remotes=remotes,
            sandbox=sandbox,
            docker=self._docker if options.shares_docker else None,
            hardware=self.hardware,
            runners=options.settings.runners,
            platforms=options.platforms,
            offline=options.offline,
            refreshes_images=options.refreshes_images,
            cpu=bool(options.cpu),
            max_log_size=options.settings.max_log_size,
            max_artifacts_size=options.settings.max_artifacts_size,
            is_sealed=options.is_sandboxed and not options.shares_docker,
        )

    def _downloads(self, owner: str, in_use: ExitStack | None) -> Path:
        using = using_downloads(self.options.settings.home, owner)
        return (in_use or self._in_use).enter_context(using)

    def sandbox(
        self, owner: str, visible: Iterable[Path] = (), in_use: ExitStack | None = None
    ) -> Sandbox:
        """For the jobs that use this owner's download caches.

        Those are not dropped until `in_use` is closed, or else this set-up.
        """
        options, home = self.options, self.options.settings.home
        downloads = self._downloads(owner, in_use)
        if downloads not in self._sandboxes or not any(downloads.iterdir()):  # as after a clean-up
            self._sandboxes = {path: one for path, one in self._sandboxes.items() if path.exists()}
            usual = Daemon("docker", "")
            planned = plan_sandbox(
                self._env,
                options.shares,
                home,
                downloads,
                visible=[*visible, use_pythons(home), fetched_nodes(home)],
                writable=_sockets(self._docker) if options.shares_docker else [],
            )
            barred = [] if options.shares_docker else _sockets(usual, self._docker)
            hidden = (*planned.hidden, *options.private_files, *map(os.path.realpath, barred))
            self._sandboxes[downloads] = structs.replace(planned, hidden=hidden)
        return self._sandboxes[downloads]


def downloads_owner(source: RunSource, trust: Trust, github: Mapping[str, Any]) -> str:
    """Runs share downloads only with runs that are as trusted, since a job can plant a package."""
    if trust == "fork":
        kind = "forks"
    elif trust == "remote":
        kind = "working trees"
    elif github["event_name"] in ON_BEHALF_OF_OTHERS:
        kind = "on behalf of others"
    elif github["ref"] == f"refs/heads/{source.default_branch}":
        return source.identity
    else:
        kind = "tags" if github["ref"].startswith("refs/tags/") else "branches"
    return f"{source.identity} {kind}"


def warm_options(
    settings: Settings,
    identity: str,
    refs: Sequence[str],
    *,
    wanted: bool | None,
    not_before: float,
    is_fork: bool,
    retries_docker_jobs: bool = False,
) -> WarmOptions | None:
    """`refs` are the run's cache scopes. Where nothing else is `wanted`, the settings decide."""
    for_all = settings.warm if wanted is None else wanted
    if (
        wanted is False
        or not refs
        or not (for_all or any(runner.warm for runner in settings.runners))
    ):
        return None
    return WarmOptions(
        folder=layers_folder(settings.home),
        scopes=tuple(f"{identity} {ref}" for ref in dict.fromkeys(refs)),
        docker_scope=f"{identity} forks" if is_fork else identity,
        lifetime=settings.warm_expiry,
        threshold=settings.warm_threshold,
        not_before=not_before,
        retries_docker_jobs=retries_docker_jobs,
        only_by_runner=not for_all,
    )


def _sockets(*daemons: Daemon | None) -> list[Path]:
    return [one.socket for one in daemons if one and one.socket]
