"""The doctor's checks, each with what its failure costs and how to mend it."""

import asyncio
import os
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError
from hotlap.config import Runner, Settings
from hotlap.devices.leases.queue import Need
from hotlap.devices.model import Device
from hotlap.local.doctor.trial_job import TrialJob, TrialMachine, WouldWait, open_trial_machine
from hotlap.runner.node import MAJORS, installed_node, kept_node, major_version
from hotlap.runner.programs import find_node
from hotlap.sandbox.launcher import Launcher, SandboxProbe
from hotlap.sandbox.obstacles import sandbox_fix
from hotlap.sandbox.target import inside_arguments, own_python
from hotlap.store.database import Database
from hotlap.store.safety import check_sqlite, network_file_system

# A failure stops jobs that a user would expect to run. A warning concerns only some workflows.
CheckStatus = Literal["ok", "warning", "failed", "skipped"]

_SPARSE_CHECKOUT = """
git init -q . && mkdir in out && touch in/file out/file && git add .
git -c user.name=a -c user.email=a@localhost commit -qn --no-gpg-sign -m trial
git sparse-checkout init --cone && git sparse-checkout set -- in
[ -e in/file ] && [ ! -e out ] || { echo "$(git --version) has no sparse checkout"; exit 1; }
git --version
"""
_CHANGE_THE_SYSTEM = """
for folder in /usr/local/bin /etc /opt /var/lib; do mkdir -p $folder/hotlap-doctor; done
echo >> /etc/hosts
"""
_LISTEN_AND_CONNECT = """
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname(), 10).close()
"""
_LIMITED = Runner(cpus=1, memory=1 << 30, enforce=True, network="private")
# By a word of the driver's complaint; the last of each kind fits any.
_GPU_FIXES = {
    "cuda": {
        "libcuda": "Have root install the driver's libraries, or name them in LD_LIBRARY_PATH.",
        "OUT_OF_MEMORY": "End what holds its memory; `nvidia-smi` lists that.",
        "NOT_READY": "Have root run `systemctl start nvidia-fabricmanager`.",
        "MISMATCH": "The driver was updated while it was loaded. Have root reboot.",
        "": "See whether `hotlap lease nvidia-smi` works, and look for Xid errors in dmesg.",
    },
    "rocm": {
        "libamdhip64": "Install ROCm's HIP runtime, or set ROCM_PATH to where it is.",
        "": "Have root run `usermod -aG render,video $USER`, log in again, and try `rocminfo`.",
    },
}


class CheckResult(Struct, frozen=True):
    name: str
    status: CheckStatus
    found: str
    consequence: str = ""
    fix: str = ""


def examine(settings: Settings, report: Callable[[CheckResult], None]) -> None:
    """Reports each check as it ends."""
    with tempfile.TemporaryDirectory(prefix="hotlap-") as name, closing(Launcher()) as launcher:
        scratch = Path(name).resolve()
        report(store := _sqlite())
        if store.status == "ok":
            report(store := _state_folder(settings.home))
        if store.status != "ok":
            settings = structs.replace(settings, home=scratch / "state")
            settings.home.mkdir()
        obstacle = SandboxProbe(launcher, scratch).obstacle
        report(_sandbox(obstacle, settings.isolation))
        is_sandboxed = not obstacle and settings.isolation != "none"
        if is_sandboxed:
            report(_fuse())
        with open_trial_machine(settings, launcher, scratch, is_sandboxed=is_sandboxed) as trials:
            asyncio.run(_try_jobs(trials, report))


async def _try_jobs(trials: TrialMachine, report: Callable[[CheckResult], None]) -> None:
    try:
        async with trials.job(Need(), _LIMITED) as job:
            report(_limits(job))
            if trials.machine.sandbox:  # Without one, the trial would change the machine.
                report(await _writable_system(job))
                report(await _network(job))
            for check in (_git, _node, _docker):
                report(await check(job))
    except WouldWait as reason:
        report(CheckResult("a job", "skipped", str(reason)))
    except HotlapError as error:
        report(_refusal("a job", error, "No job can start."))
    found = trials.machine.hardware.found
    for warning in found.warnings:
        report(_refusal("GPUs", warning, "Jobs cannot have those devices."))
    if not found.devices:
        report(CheckResult("GPUs", "skipped", "none was found"))
    for device in found.devices:
        report(await _device(trials, device))


def _refusal(name: str, error: object, consequence: str) -> CheckResult:
    """From the words that `hotlap run` has for the same fault: the cause, and then the fix."""
    found, _, fix = str(error).partition("; ")
    return CheckResult(name, "failed", found, consequence, fix and f"{fix[0].upper()}{fix[1:]}.")


def _sqlite() -> CheckResult:
    try:
        return CheckResult("SQLite", "ok", check_sqlite())
    except HotlapError as error:
        return _refusal("SQLite", error, "No run can start.")


def _state_folder(home: Path) -> CheckResult:
    try:
        Database(home).close()
    except HotlapError as error:
        return _refusal("state folder", error, "No run can start on this machine.")
    kind = network_file_system(home)
    found = f"{home}, on {kind}, and so for this machine alone" if kind else str(home)
    return CheckResult("state folder", "ok", found)


def _sandbox(obstacle: str | None, isolation: str) -> CheckResult:
    if not obstacle:
        unused = ', but isolation is "none"' if isolation == "none" else ""
        return CheckResult("sandbox", "ok", f"namespaces and overlays work{unused}")
    if isolation == "sandbox":
        consequence = "Jobs run only with --isolation none, and can then change your files."
        return CheckResult("sandbox", "failed", obstacle, consequence, sandbox_fix())
    return CheckResult("sandbox", "warning", obstacle, "Jobs can change your files.", sandbox_fix())


def _fuse() -> CheckResult:
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        fix = (
            "Have root run `modprobe fuse` and `chmod 666 /dev/fuse`, as most systems do at boot. "
            "A Docker container needs `--device /dev/fuse`."
        )
        found = f"{error.filename}: {error.strerror}"
        return CheckResult("FUSE", "warning", found, "Warm runs reuse no step.", fix)
    return CheckResult("FUSE", "ok", "/dev/fuse opens, as warm runs need")


async def _writable_system(job: TrialJob) -> CheckResult:
    works, said = await job.attempt("sudo", "sh", "-ec", _CHANGE_THE_SYSTEM)
    if works:
        return CheckResult("writable system", "ok", "sudo can change /usr, /etc, /opt and /var")
    consequence = "Steps that install system packages, or write outside home, fail."
    fix = "Set HOTLAP_HOME to a local disk with free space, or use a container: -P LABEL=IMAGE."
    return CheckResult("writable system", "failed", said, consequence, fix)


def _limits(job: TrialJob) -> CheckResult:
    if not (notes := [note for note in job.notes if "is not enforced" in note]):
        return CheckResult("cgroups", "ok", "they hold a job's memory and cores")
    consequence = "A job can take more than its runner's share of the machine."
    fix = (
        "With cgroups v2 and systemd, run `loginctl enable-linger`, and have root put "
        "`Delegate=cpu memory pids` in `systemctl edit user@.service`. "
        "Version 1 takes root, and a container needs a writable /sys/fs/cgroup."
    )
    return CheckResult("cgroups", "warning", "; ".join(notes), consequence, fix)


async def _network(job: TrialJob) -> CheckResult:
    if not job.environment.host.has_own_network:
        obstacle = job.environment.machine.launcher.network_obstacle
        consequence = "Jobs share the machine's ports, and can reach each other's servers."
        fix = (
            "Have root run `modprobe -a tcp_diag udp_diag`, and allow network namespaces and "
            'seccomp notifications. To accept the sharing, set network = "host" on a runner.'
        )
        return CheckResult("network", "warning", obstacle, consequence, fix)
    works, said = await job.attempt(own_python(), "-I", "-S", "-c", _LISTEN_AND_CONNECT)
    if works:
        return CheckResult("network", "ok", "each job can have its own ports")
    fix = 'Set network = "host" on the runners in hotlap.toml.'
    return CheckResult("network", "failed", said, "Jobs cannot reach their own servers.", fix)


async def _git(job: TrialJob) -> CheckResult:
    works, said = await job.attempt("sh", "-ec", _SPARSE_CHECKOUT)
    if works:
        return CheckResult("git", "ok", said)
    fix = "Put git 2.34 or newer on PATH; without root, `conda install -c conda-forge git`."
    return CheckResult("git", "failed", said, "Checkouts fail, at least sparse ones.", fix)


async def _node(job: TrialJob) -> CheckResult:
    """Tries those that actions would get, and fetches none."""
    machine = job.environment.machine
    known = (
        installed_node(machine.env, major) or kept_node(machine.home, major) for major in MAJORS
    )
    nodes = [str(node) for node in known if os.path.exists(node)]
    nodes = nodes or list(filter(None, [find_node(machine.env["PATH"])]))
    tried = [await job.attempt(node, "--version") for node in nodes]
    said = ", ".join(text for _, text in tried) or "none is installed"
    if tried and all(works for works, _ in tried) and min(map(major_version, nodes)) >= MAJORS[0]:
        return CheckResult("Node.js", "ok", said)
    consequence = "JavaScript actions fail unless Hotlap can fetch Node.js from nodejs.org."
    fix = f"Put Node.js {MAJORS[0]} or newer on PATH: `conda install -c conda-forge nodejs`."
    return CheckResult("Node.js", "warning", said, consequence, fix)


async def _docker(job: TrialJob) -> CheckResult:
    said, fix = "it is not on PATH", "Install Docker Engine; its rootless mode will do."
    if job.environment.machine.docker:
        works, said = await job.attempt("docker", "version", "--format", "{{.Server.Version}}")
        if works:
            return CheckResult("Docker", "ok", said)
        fix = "Have root run `systemctl start docker`, or set DOCKER_HOST to a daemon that runs."
        if "permission denied" in said.lower():
            fix = "Have root run `usermod -aG docker $USER`, and log in again."
    consequence = "Containers, services and Docker actions cannot run."
    return CheckResult("Docker", "warning", said, consequence, fix)


async def _device(trials: TrialMachine, device: Device) -> CheckResult:
    name, consequence = f"{device.kind} {device.id}", "Jobs that get this device fail."
    if not (fixes := _GPU_FIXES.get(device.kind)):
        return CheckResult(name, "skipped", "Hotlap has no trial for this kind of device")
    need = Need(1, (device.key,), aliases={device.key: f"{device.kind}:{device.id}"})
    try:
        async with trials.job(need, Runner()) as job:
            argv = (own_python(), *inside_arguments("gpu_trial"), device.kind)
            works, said = await job.attempt(*argv)
    except WouldWait as reason:
        if device.reading and device.reading.fault:
            return _refusal(name, device.reading.fault, "Jobs wait, or take another device.")
        return CheckResult(name, "skipped", f"it is not free ({reason})")
    except HotlapError as error:
        return _refusal(name, error, consequence)
    if works:
        return CheckResult(name, "ok", f"allocated memory on {said}")
    if module := next((note for note in job.notes if "nvidia-uvm" in note), None):
        return _refusal(name, module, consequence)
    fix = next(text for word, text in fixes.items() if word in said)
    return CheckResult(name, "failed", said, consequence, fix)
