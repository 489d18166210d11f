"""Asks the job's Python about itself and its packages, in one process for each."""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hotlap.checks.environment.report import Component
from hotlap.checks.processes import ProgramOutput, last_line, one_line, run_briefly
from hotlap.common.errors import HotlapError

_SCRIPT = Path(__file__).parents[1] / "inside/probe.py"
# Without the first, JAX takes most of each GPU's memory.
_PROBE_ENV = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONDONTWRITEBYTECODE": "1"}
_CRASH_SITE = re.compile(r'most recent call first\):\n(?:.*\n)*?  File "(/.+)", line (\d+)')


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
