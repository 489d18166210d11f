"""`docker` under `hotlap lease`: new containers get the lease, and all else passes as it is."""

from __future__ import annotations

from typing import NoReturn

from .arguments import Arguments
from .docker_devices import LEASE_LABEL, narrow
from .docker_options import GLOBAL_OPTIONS, read_run_arguments
from .wrapper import Job, become


def run_docker(job: Job, words: list[str]) -> NoReturn:
    whole = Arguments(words, valued=GLOBAL_OPTIONS, interspersed=False)
    command, *rest = whole.operands[whole.operands[:1] == ["container"] :] or [""]
    if command in ("run", "create"):
        job.record("docker-used", "")
        arguments = read_run_arguments(rest)
        narrow(arguments, job.facts["lease"], job.note)
        label = f"--label={LEASE_LABEL}={job.facts['id']}"
        words = [*whole.option_words(), command, label, *arguments.words()]
    become([job.facts["docker"], *words])
