"""`docker` in a job's container: the image's own command, behind the same wrapper as outside."""

from __future__ import annotations

import os
import shutil
import sys

from ..wrapped_job import CONTAINER_FACTS, WrappedJob
from .options import translate
from .wrapper import run_docker


def main() -> None:
    folder, program, *arguments = sys.argv[1:]
    job = WrappedJob(folder, CONTAINER_FACTS)
    others = [one for one in os.get_exec_path() if one != os.path.dirname(program)]
    docker = shutil.which("docker", path=os.pathsep.join(others))
    if docker is None:
        print("docker: not found", file=sys.stderr)
        sys.exit(127)
    job.facts["docker"] = os.path.abspath(docker)
    if not (os.environ.get("DOCKER_HOST") or "unix:").startswith("unix:"):
        job.facts.update(host_paths={}, real_paths={})  # A service's daemon has its own files.
    # Compose reads mounts from its folder, and marks its containers with it.
    on_host = translate(os.getcwd(), job.facts["host_paths"])
    if on_host and os.path.isdir(on_host):
        os.chdir(on_host)
        os.environ["PWD"] = on_host
    sys.exit(run_docker(job, arguments))
