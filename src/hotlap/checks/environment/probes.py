"""Describes each part of an environment: the machine, its compilers, and Python's packages."""

import contextlib
import math
import os
import platform
import re
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hotlap.checks.environment.report import Component
from hotlap.checks.processes import ProgramOutput, last_line, one_line, run_briefly
from hotlap.common.errors import HotlapError
from hotlap.devices.model import Device, DeviceInventory

FROM_INVENTORY = ("devices", "driver")
# For each: the variables that name its folder, its usual folder, and how it tells its version.
_TOOLKITS = {
    "nvcc": (("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda", r"release [\d.]+, V([\d.]+)"),
    "hipcc": (("ROCM_HOME", "ROCM_PATH"), "/opt/rocm", r"HIP version: *([\d.]+)"),
}
_COMPILERS = {"cc": ("cc", "gcc", "clang"), "cxx": ("c++", "g++", "clang++")}
TOOLS = (*_TOOLKITS, *_COMPILERS, "openmp")

# GCC's line has the packager's version first, in brackets.
_COMPILER_VERSION = r"(?:version|\)) (\d+(?:\.\d+)+)"
_OPENMP_PROGRAM = """
#include <omp.h>
#include <stdio.h>
int main(void) { printf("%d", _OPENMP); return omp_get_max_threads() < 1; }
"""
_OPENMP_VERSIONS = {
    "200505": "2.5",
    "200805": "3.0",
    "201107": "3.1",
    "201307": "4.0",
    "201511": "4.5",
    "201811": "5.0",
    "202011": "5.1",
    "202111": "5.2",
    "202411": "6.0",
}
_SCRIPT = Path(__file__).parents[1] / "inside/probe.py"
# Without the first, JAX takes most of each GPU's memory.
_PROBE_ENV = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONDONTWRITEBYTECODE": "1"}
_CRASH_SITE = re.compile(r'most recent call first\):\n(?:.*\n)*?  File "(/.+)", line (\d+)')


def describe_system() -> Component:
    name = platform.system()
    with contextlib.suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    libc = " ".join(platform.libc_ver()).strip()
    facts = {"name": name, "architecture": platform.machine(), "libc": libc}
    return Component("ok", platform.release(), {key: text for key, text in facts.items() if text})


def describe_shared_memory() -> Component:
    try:
        found = os.statvfs("/dev/shm")
    except OSError:
        return Component("missing")
    return Component("ok", facts={"size": f"{found.f_blocks * found.f_frsize >> 20} MiB"})


def describe_devices(inventory: DeviceInventory) -> dict[str, Component]:
    """Devices are counted by model, so that another lease of the same cards is no difference."""
    models = Counter(_model(device) for device in inventory.devices)
    facts = {"models": "; ".join(f"{count} x {name}" for name, count in sorted(models.items()))}
    count, trouble = str(len(inventory.devices)), "; ".join(inventory.warnings)
    others = dict(inventory.versions)
    driver = others.pop("nvidia", "") or others.pop("amdgpu", "")
    return {
        "devices": Component("ok", count, facts, trouble)
        if inventory.devices
        else Component("missing", remark=trouble),
        "driver": Component("ok", driver, others) if inventory.versions else Component("missing"),
    }


def _model(device: Device) -> str:
    memory = f", {device.memory / (1 << 30):.0f} GiB" if device.memory else ""
    return f"{device.model or 'unnamed'} ({device.kind}{memory})"


async def probe_tool(name: str, env: Mapping[str, str], seconds: float) -> Component:
    """`name` is one of TOOLS."""
    if name == "openmp":
        return await _probe_openmp(env, seconds)
    if name in _TOOLKITS:
        variables, usual, pattern = _TOOLKITS[name]
        return await _version_of(_in_toolkit(name, variables, usual, env), pattern, env, seconds)
    return await _version_of(_compiler(name, env), _COMPILER_VERSION, env, seconds)


async def _probe_openmp(env: Mapping[str, str], seconds: float) -> Component:
    """Builds and runs a program: a compiler may take the flag and yet lack the runtime."""
    if not (compiler := _compiler("cc", env)):
        return Component("missing", remark="there is no C compiler")
    with tempfile.TemporaryDirectory(prefix="hotlap-env-") as scratch:
        source, program = Path(scratch, "openmp.c"), f"{scratch}/openmp"
        source.write_text(_OPENMP_PROGRAM)
        built = await run_briefly([*compiler, "-fopenmp", str(source), "-o", program], env, seconds)
        if built.failure:
            return Component("missing", remark=f"`{shlex.join(compiler)} -fopenmp` {built.failure}")
        ran = await run_briefly([program], env, seconds)
    if ran.failure:
        remark = f"a test program {ran.failure}: {last_line(ran.err)}".removesuffix(": ")
        return Component("broken", remark=remark)
    return Component("ok", _OPENMP_VERSIONS.get(ran.out, one_line(ran.out)))


def _in_toolkit(
    program: str, variables: tuple[str, ...], usual: str, env: Mapping[str, str]
) -> list[str]:
    """In the order in which PyTorch looks when it builds an extension."""
    homes = [f"{env[name]}/bin" for name in variables if env.get(name)]
    found = shutil.which(program, path=":".join([*homes, env.get("PATH", ""), f"{usual}/bin"]))
    return [found] if found else []


def _compiler(name: str, env: Mapping[str, str]) -> list[str]:
    if named := env.get(name.upper(), "").strip():
        try:
            return shlex.split(named)  # such as "ccache gcc"
        except ValueError:
            return [named]
    found = (shutil.which(one, path=env.get("PATH")) for one in _COMPILERS[name])
    return [path for path in found if path][:1]


async def _version_of(
    command: list[str], pattern: str, env: Mapping[str, str], seconds: float
) -> Component:
    if not command:
        return Component("missing")
    ended = await run_briefly([*command, "--version"], {**env, "LC_ALL": "C"}, seconds)
    facts = {"path": shlex.join(command)}
    if ended.failure:
        remark = ": ".join(filter(None, (ended.failure, last_line(ended.err))))
        return Component("broken", facts=facts, remark=remark)
    if family := re.search(r"clang(?= version)|Free Software Foundation", ended.out):
        facts = {"family": "clang" if family[0] == "clang" else "gcc"} | facts
    if version := re.search(pattern, ended.out):
        return Component("ok", version[1], facts)
    return Component("ok", facts=facts, remark="it did not tell its version")


def find_python(named: str | None, env: Mapping[str, str]) -> str | None:
    """`named` is a command, a path or an environment's folder."""
    if named is not None:
        found = shutil.which(named, path=env.get("PATH")) or shutil.which(f"{named}/bin/python")
        if not found or not named:
            fix = "give --python a command, its path or the folder of an environment"
            raise HotlapError(f'there is no Python at "{named}"; {fix}')
        return found
    candidates = (
        shutil.which(name, path=folder)
        for folder in os.get_exec_path(env)
        for name in ("python", "python3")
    )
    return next(filter(None, candidates), None)


async def probe_package(
    python: str | None, name: str, env: Mapping[str, str], seconds: float
) -> Component:
    if python is None:
        return Component("missing", remark="no Python is on PATH; name one with --python")
    with tempfile.TemporaryDirectory(prefix="hotlap-env-") as scratch:
        result = Path(scratch, "result.json")
        command = [python, str(_SCRIPT), name, str(result), str(math.ceil(seconds) + 5)]
        ended = await run_briefly(command, {**env, **_PROBE_ENV}, seconds)
        try:
            finding = msgspec.json.decode(result.read_bytes(), type=Component)
        except (OSError, msgspec.DecodeError):
            finding = Component("broken")
    if finding.remark:
        return replace(finding, remark=one_line(finding.remark))
    if ended.failure or finding.status == "broken":
        return replace(finding, status="broken", remark=_why_broken(ended))
    if finding.status == "ok" and ended.out.strip():
        return replace(finding, remark=f"prints when it is loaded: {last_line(ended.out)}")
    return finding


def _why_broken(ended: ProgramOutput) -> str:
    cause = ended.failure or "ended without an answer"
    if site := _CRASH_SITE.search(ended.err):
        return f"{cause} at {site[1]}:{site[2]}"
    return ": ".join(filter(None, (cause, last_line(ended.err))))
