"""What a job finds first on PATH as `docker` and `sudo`."""

import os
import sys
from typing import NoReturn

from .arguments import Arguments
from .docker.options import GLOBAL_OPTIONS, LEASE_LABEL, read_run_arguments
from .wrapped_job import WrappedJob, exec_program


def main() -> None:
    folder, program, *arguments = sys.argv[1:]
    name, job = os.path.basename(program), WrappedJob(folder)
    if job.facts.get("only_lease"):
        _run_docker_in_lease(job, arguments)
    if name == "docker":
        from .docker.wrapper import run_docker

        job.record("docker-used", "")
        sys.exit(run_docker(job, arguments))
    from .sudo import run_sudo

    run_sudo(job, arguments)


def _run_docker_in_lease(job: WrappedJob, words: list[str]) -> NoReturn:
    """Under `hotlap lease`, new containers get the lease, and all else passes as it is."""
    from .docker.devices import narrow_devices

    whole = Arguments(words, valued=GLOBAL_OPTIONS, interspersed=False)
    command, *rest = whole.operands[whole.operands[:1] == ["container"] :] or [""]
    if command in ("run", "create"):
        job.record("docker-used", "")
        arguments = read_run_arguments(rest)
        narrow_devices(arguments, job.facts["lease"], job.note)
        label = f"--label={LEASE_LABEL}={job.facts['id']}"
        words = [*whole.option_words(), command, label, *arguments.words()]
    exec_program([job.facts["docker"], *words])
