"""Sums up the machine beneath a job's layers, as far as that is quick to look at."""

import contextlib
import glob
import os
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from hotlap.runner.environment import JobEnvironment
from hotlap.runner.programs import interpreter_folders
from hotlap.runner.warm.layer import digest

_SYSTEM = """/var/lib/dpkg/status /var/lib/rpm/rpmdb.sqlite /var/lib/pacman/local /etc/ld.so.cache
    /etc/pip.conf /etc/uv/uv.toml /usr/local/cuda /opt/rocm"""
_IN_HOME = """.config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml .condarc .npmrc .gitconfig
    .pyenv/version .profile .bash_profile .bashrc"""


def machine_facts(environment: JobEnvironment) -> dict[str, str]:
    """Layers are not synced to disk, so none outlasts the boot in which it was made."""
    machine, sandbox = environment.machine, environment.machine.sandbox
    assert sandbox
    home = sandbox.env["HOME"]
    settings = [*_SYSTEM.split(), *(f"{home}/{name}" for name in _IN_HOME.split())]
    settings += filter(os.path.isfile, sandbox.env.values())  # such as PIP_CONSTRAINT
    folders = [*_software_folders(sandbox.env["PATH"]), *interpreter_folders(machine)]
    devices = [(one.kind, one.model) for one in environment.devices.devices]
    paths = (environment.folder.seen, environment.folder.workspace.name, os.geteuid())
    return {
        "Hotlap's version": version("hotlap"),
        "the machine's boot": Path("/proc/sys/kernel/random/boot_id").read_text(),
        "the machine's software": digest([*map(_status, settings), *map(_listing, folders)]),
        "the job's devices": digest((devices, machine.cpu)),
        "the job's memory limit": str(environment.limits.memory),
        "the job's sandbox": digest((paths, sorted(sandbox.shares.items()), machine.offline)),
    }


def _software_folders(path: str) -> Iterator[str]:
    """Those on PATH, and the package folders of the Pythons there."""
    programs = list(dict.fromkeys(map(os.path.realpath, path.split(os.pathsep))))
    yield from programs
    for folder in programs:
        above = glob.escape(os.path.dirname(folder))
        libraries = "versions/*/lib" if folder.endswith("/shims") else "lib"
        yield from sorted(glob.glob(f"{above}/{libraries}/python3*/*-packages"))


def _listing(folder: str) -> list[object]:
    """pyenv rewrites its shims at every login, and Python adds __pycache__ by merely running."""
    with contextlib.suppress(OSError):
        names = sorted(set(os.listdir(folder)) - {"__pycache__"})
        has_times = not folder.endswith(("/shims", "-packages", "/versions", "/pythons"))
        return [(name, has_times and _status(f"{folder}/{name}")) for name in names]
    return []


def _status(path: str) -> object:
    with contextlib.suppress(OSError):
        found = os.lstat(path)
        return found.st_size, found.st_mtime_ns
    return None
