"""Sets up the machine of a server or a worker, whose jobs are not its owner's own.

Its state, settings and keys are hidden from them, and so is Docker, unless that is shared.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.launcher import Launcher, SandboxProbe
from hotlap.sandbox.mounts import read_shares
from hotlap.sandbox.obstacles import with_fix
from hotlap.server.settings import ServerSettings
from hotlap.worker.executor import JobExecutor, open_executor
from hotlap.worker.machine import MachineOptions


@contextlib.contextmanager
def open_shared_executor(
    settings: ServerSettings,
    scratch: Path,
    tell: Callable[[str], None],
    *,
    needs_sandbox: bool = False,
) -> Iterator[JobExecutor]:
    machine = settings.machine
    with contextlib.closing(Launcher(host_environment(os.environ))) as launcher:
        options = MachineOptions(
            settings=machine,
            is_sandboxed=_may_sandbox(machine.isolation, launcher, scratch, needs_sandbox),
            pass_env=machine.pass_env,
            shares=read_shares(reversed(machine.share), Path()),
            platforms=settings.platforms,
            concurrent_jobs=machine.concurrent_jobs,
            shares_docker=settings.share_docker,
            refreshes_images=True,
            private_files=tuple(settings.private_files),
        )
        with open_executor(options, launcher) as executor:
            for warning in (*_exposures(options)[:1], *executor.capacity.survey.warnings):
                tell(f"Warning: {warning}")
            yield executor


def _may_sandbox(isolation: str, launcher: Launcher, scratch: Path, is_needed: bool) -> bool:
    if isolation == "none" and not is_needed:
        return False
    obstacle = SandboxProbe(launcher, scratch).obstacle
    if obstacle and is_needed:
        raise HotlapError(with_fix(f"these jobs need a sandbox, and cannot have one: {obstacle}"))
    if obstacle and isolation != "auto":
        refusal = (
            f'jobs cannot have a sandbox here: {obstacle}; set isolation = "none" to run them '
            "on the machine itself, where they can read Hotlap's secrets"
        )
        raise HotlapError(with_fix(refusal))
    return not obstacle


def _exposures(options: MachineOptions) -> list[str]:
    facts = {
        "jobs run without a sandbox": not options.is_sandboxed,
        "jobs can reach Docker": options.shares_docker,
        "jobs run as root": os.geteuid() == 0,
    }
    return [f"{one}, so a hostile one can read the state folder" for one in facts if facts[one]]
