"""Sets this machine up for a request's jobs: their environment, their sandbox and Docker."""

import os
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.devices.hardware import Hardware
from hotlap.local.user import Ask, agrees
from hotlap.planning.project import Project
from hotlap.runner.resources import Machine
from hotlap.sandbox.docker.daemon import Daemon, find_daemon
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.launcher import Launcher, SandboxProbe
from hotlap.sandbox.mounts import Sandbox, plan_sandbox, read_shares
from hotlap.sandbox.removal import BackgroundRemover
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot
from hotlap.store.files.layout import use_downloads, use_pythons


class MachineSetUp:
    def __init__(
        self, project: Project, launcher: Launcher, scratch: Path, ask: Ask | None
    ) -> None:
        self.notes: list[str] = []
        self._project = project
        self._settings = project.settings
        self._launcher = launcher
        self._ask = ask
        self._isolation = project.request.isolation or project.settings.isolation
        self._probe = None if self._isolation == "none" else SandboxProbe(launcher, scratch)

    def machine(self, remotes: Remotes, snapshot: Snapshot) -> Machine:
        request, settings = self._project.request, self._settings
        asked = self._agreed("pass-env", settings.asked_pass_env, "HOTLAP_PASS_ENV")
        env = host_environment(os.environ, (*settings.pass_env, *asked))
        docker = find_daemon(env)
        is_isolated = self._is_isolated()
        hardware = Hardware(settings.devices)
        self.notes += hardware.found.warnings
        return Machine(
            home=settings.home,
            launcher=self._launcher,
            bin=BackgroundRemover(),
            env=env,
            remotes=remotes,
            sandbox=self._sandbox(env, docker, snapshot) if is_isolated else None,
            docker=docker,
            hardware=hardware,
            runners=settings.runners,
            platforms=request.platforms,
            offline=request.offline,
            cpu=request.cpu,
        )

    def _is_isolated(self) -> bool:
        obstacle = self._probe.obstacle if self._probe else None
        if self._probe and obstacle is None:
            return True
        if obstacle:
            problem = f"jobs cannot have a sandbox here: {obstacle}"
            question = (
                f"The {problem}.\nThey could change your files. Run them anyway, from now on?"
            )
            if self._isolation != "auto" and not agrees(
                self._settings.home, "no sandbox", question, self._ask
            ):
                raise HotlapError(
                    f"{problem}; to run them on the machine itself, use --isolation none"
                )
            self.notes.append(f"the jobs ran without a sandbox: {obstacle}")
        entries = (*self._project.request.share, *self._settings.share, *self._settings.asked_share)
        self.notes += [
            f"without a sandbox, the share {one} has no effect" for one in entries if "=" in one
        ]
        return False

    def _sandbox(self, env: dict[str, str], docker: Daemon | None, snapshot: Snapshot) -> Sandbox:
        request, settings, tree = self._project.request, self._settings, self._project.tree
        own = (*request.share, *settings.share)
        asked = [entry for entry in settings.asked_share if entry not in own]
        shares = read_shares(self._agreed("share", tuple(asked), "--share"), tree.root)
        shares |= read_shares(reversed(own), Path(request.directory))
        downloads = use_downloads(settings.home, tree.identity)
        visible = [tree.root, *filter(None, [tree.common_dir]), use_pythons(settings.home)]
        writable = [Path(snapshot.origin), *filter(None, [docker.socket if docker else None])]
        return plan_sandbox(
            env, shares, settings.home, downloads, visible=visible, writable=writable
        )

    def _agreed(self, key: str, entries: tuple[str, ...], instead: str) -> tuple[str, ...]:
        """A repository's own file cannot open the machine to its jobs unasked."""
        root = self._project.tree.root
        for entry in entries:
            wish = f'{root}/hotlap.toml asks for {key} = ["{entry}"]'
            if not agrees(self._settings.home, wish, f"{wish}.\nAllow it, from now on?", self._ask):
                fix = f"allow it once on a terminal, or give it yourself with {instead}"
                raise HotlapError(f"{wish}, which needs your consent; {fix}")
        return entries
