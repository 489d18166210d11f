"""What a job finds first on PATH as `docker`, `sudo` and the package managers."""

import os
import sys

from .wrapped_job import WrappedJob


def main() -> None:
    folder, program, *arguments = sys.argv[1:]
    name, job = os.path.basename(program), WrappedJob(folder)
    if job.facts.get("only_lease"):
        from .docker import lease_wrapper

        lease_wrapper.run_docker(job, arguments)
    if name == "docker":
        from .docker.wrapper import run_docker

        job.record("docker-used", "")
        sys.exit(run_docker(job, arguments))
    from . import sudo

    if name == "sudo":
        sudo.run_sudo(job, arguments)
    else:
        sudo.run_package_manager(job, name, arguments)
