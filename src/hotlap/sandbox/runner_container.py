"""Tells a job's `docker` wrapper how to treat the containers that GitHub's runner makes."""

import os
from collections.abc import Iterable
from pathlib import Path

from hotlap.devices.leases.folder import FOLDER_VARIABLE
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.docker import host_programs
from hotlap.sandbox.folder import JOB_DIR_VARIABLE, JobFolder
from hotlap.sandbox.inside.arguments import Arguments
from hotlap.sandbox.inside.docker.runner_container import WORK
from hotlap.sandbox.target import own_python
from hotlap.sandbox.wrappers import add_wrapper_facts, write_script

_PROGRAMS = "/__hotlap"  # The runner has its own programs at /__e.
_COMMAND = "/usr/local/sbin/hotlap"  # on Docker's usual PATH, and not where pip would install it
_USUAL_SOCKET = "/var/run/docker.sock"


def prepare_containers(
    folder: JobFolder, devices: JobDevices, inherited: Iterable[str], externals: Path
) -> None:
    """`inherited` names variables. The runner mounts `externals` and Docker's usual socket."""
    job_dir = f"{WORK}/{folder.job_dir.name}"
    python = host_programs.with_host_libraries(own_python(), _PROGRAMS)
    write_script(folder.job_dir / "python", python, '"$@"')
    hotlap = host_programs.hotlap_command(f"{job_dir}/python", _PROGRAMS)
    command = write_script(folder.job_dir / "container-hotlap", hotlap, '"$@"')
    container = {
        "env": {JOB_DIR_VARIABLE: job_dir, FOLDER_VARIABLE: f"{job_dir}/leases"},
        "inherited": list(inherited),
        "lease": devices.container_env(Arguments([])),
        "privileged_lease": devices.container_env(),
        "volumes": [*host_programs.mounts((), _PROGRAMS), f"{command}:{_COMMAND}:ro"],
    }
    real_paths = {str(externals): str(externals)}
    if folder.proxied_socket:
        real_paths[os.path.realpath(_USUAL_SOCKET)] = str(folder.docker_socket)
    add_wrapper_facts(folder, real_paths=real_paths, runner_container=container)
