"""`docker` under `hotlap lease`: new containers get the lease, and all else passes as it is."""

from __future__ import annotations

from typing import NoReturn

from ..arguments import Arguments
from ..wrapped_job import WrappedJob, exec_program
from .devices import narrow_devices
from .options import GLOBAL_OPTIONS, LEASE_LABEL, read_run_arguments


def run_docker(job: WrappedJob, words: list[str]) -> NoReturn:
    whole = Arguments(words, valued=GLOBAL_OPTIONS, interspersed=False)
    command, *rest = whole.operands[whole.operands[:1] == ["container"] :] or [""]
    if command in ("run", "create"):
        job.record("docker-used", "")
        arguments = read_run_arguments(rest)
        narrow_devices(arguments, job.facts["lease"], job.note)
        label = f"--label={LEASE_LABEL}={job.facts['id']}"
        words = [*whole.option_words(), command, label, *arguments.words()]
    exec_program([job.facts["docker"], *words])
