"""Probes the GPU toolkits, the compilers and OpenMP."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from hotlap.checks.environment.report import Component
from hotlap.checks.processes import last_line, one_line, run_briefly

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


async def probe_nvcc(env: Mapping[str, str], seconds: float) -> Component:
    command = _in_toolkit("nvcc", ("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda", env)
    return await _version_of(command, r"release [\d.]+, V([\d.]+)", env, seconds)


async def probe_hipcc(env: Mapping[str, str], seconds: float) -> Component:
    command = _in_toolkit("hipcc", ("ROCM_HOME", "ROCM_PATH"), "/opt/rocm", env)
    return await _version_of(command, r"HIP version: *([\d.]+)", env, seconds)


async def probe_cc(env: Mapping[str, str], seconds: float) -> Component:
    return await _probe_compiler(_c_compiler(env), env, seconds)


async def probe_cxx(env: Mapping[str, str], seconds: float) -> Component:
    return await _probe_compiler(_compiler("CXX", ("c++", "g++", "clang++"), env), env, seconds)


async def probe_openmp(env: Mapping[str, str], seconds: float) -> Component:
    """Builds and runs a program: a compiler may take the flag and yet lack the runtime."""
    if not (compiler := _c_compiler(env)):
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


def _c_compiler(env: Mapping[str, str]) -> list[str]:
    return _compiler("CC", ("cc", "gcc", "clang"), env)


def _compiler(variable: str, usual: tuple[str, ...], env: Mapping[str, str]) -> list[str]:
    if named := env.get(variable, "").strip():
        try:
            return shlex.split(named)  # such as "ccache gcc"
        except ValueError:
            return [named]
    found = (shutil.which(name, path=env.get("PATH")) for name in usual)
    return [path for path in found if path][:1]


async def _probe_compiler(command: list[str], env: Mapping[str, str], seconds: float) -> Component:
    # GCC's line has the packager's version first, in brackets.
    return await _version_of(command, r"(?:version|\)) (\d+(?:\.\d+)+)", env, seconds)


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
