"""Puts the wrappers of `inside/wrapper.py` in a job's folder, and reads what they report."""

import json
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from hotlap.common.files import write_file
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.inside.wrapped_job import CONTAINER_FACTS
from hotlap.sandbox.target import inside_arguments, own_python


def write_wrappers(
    folder: JobFolder,
    docker: str | None,
    real_paths: Mapping[str, str],
    label: str,
    devices: JobDevices,
) -> Path:
    """The folder to put first on PATH. `real_paths` is empty without a sandbox."""
    programs = folder.job_dir / "bin"
    facts = {"id": folder.id, "folder": str(folder.root), "docker": docker}
    facts["is_proxied"] = folder.proxied_socket
    more = {"real_paths": real_paths, "label": label, "is_root": os.geteuid() == 0}
    script = _write_wrapper(devices, facts | more)
    wanted = {"docker": docker, "sudo": real_paths}
    _link(script, programs, [name for name in wanted if wanted[name]])
    write_script(programs / "hotlap", [sys.executable, "-E", "-P", "-m", "hotlap"], '"$@"')
    return programs


def add_wrapper_facts(folder: JobFolder, **tables: Mapping[str, object]) -> None:
    """Before the job's first command."""
    facts = json.loads((file := folder.job_dir / "wrappers.json").read_bytes())
    facts |= {name: {**facts.get(name, {}), **table} for name, table in tables.items()}
    write_file(file, json.dumps(facts).encode())


def write_lease_wrapper(devices: JobDevices, docker: str | None) -> Path | None:
    """The same for `hotlap lease`, which only narrows what containers get."""
    facts = {"id": os.urandom(4).hex(), "docker": docker, "only_lease": True}
    script = _write_wrapper(devices, facts)
    if docker is None:
        return None
    _link(script, devices.job_dir / "bin", ["docker"])
    return devices.job_dir / "bin"


def write_container_wrapper(
    folder: JobFolder, command: list[str], facts: Mapping[str, object], devices: JobDevices
) -> Path:
    """The script that stands for `docker` in the job's container, where `command` starts it."""
    lease = devices.for_containers()
    lease["outside"] = lease["inside"]  # The job itself has a container's lists.
    whole = {**facts, "id": folder.id, "folder": str(folder.root), "lease": lease}
    write_file(folder.job_dir / CONTAINER_FACTS, json.dumps(whole).encode(), 0o644)
    for record in ("notes", "images"):  # The container's users may be anyone.
        (folder.job_dir / record).touch()
        (folder.job_dir / record).chmod(0o666)
    return write_script(folder.job_dir / "container-wrapper", command, '"$0" "$@"')


def recorded_lines(folder: JobFolder, name: str) -> list[str]:
    """The lines that the wrappers have added under that name."""
    try:
        file = os.open(folder.job_dir / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(file, errors="replace") as lines:
            return lines.read().splitlines()
    except OSError:
        return []


def _write_wrapper(devices: JobDevices, facts: Mapping[str, object]) -> Path:
    whole = {**facts, "lease": devices.for_containers()}
    write_file(f"{devices.job_dir}/wrappers.json", json.dumps(whole).encode())
    command = [own_python(), *inside_arguments("wrapper"), str(devices.job_dir)]
    return write_script(devices.job_dir / "wrapper", command, '"$0" "$@"')


def write_script(path: Path, command: list[str], arguments: str, *, before: str = "") -> Path:
    """`arguments` and `before`, which may set variables, are shell text."""
    text = f"#!/bin/sh\n{before}exec {shlex.join(command)} {arguments}\n"
    write_file(path, os.fsencode(text), 0o755)
    return path


def _link(script: Path, folder: Path, names: list[str]) -> None:
    folder.mkdir()
    for name in names:
        os.link(script, f"{folder}/{name}")
