"""Tells from a job's labels whether it is meant for this operating system and architecture."""

import os
import re
import sys
from collections.abc import Mapping

from hotlap.engine.spec import RunsOn
from hotlap.expressions import lookup

THIS_MACHINE = "-self-hosted"
OS = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, "Linux")
ARCH = {"x86_64": "X64", "amd64": "X64", "aarch64": "ARM64", "arm64": "ARM64"}.get(
    os.uname().machine, os.uname().machine.upper()
)

_SYSTEMS = {
    "Windows": r"win(dows)?\d*",
    "macOS": r"mac(os)?\d*|osx|darwin|apple",
    "Linux": r"linux|ubuntu\d*|debian|centos|rhel",
}
_ARCHITECTURES = {
    "ARM64": r"arm(64)?|aarch64|graviton\d?|m[1-4]",
    "X64": r"x64|x86\w*|amd64",
    "S390X": r"s390x",
    "PPC64LE": r"ppc64(le)?",
}


def mapped_platform(runs_on: RunsOn, platforms: Mapping[str, str]) -> str | None:
    """What -P says of the first of the job's labels that it names: an image, or THIS_MACHINE."""
    names = (*runs_on.labels, runs_on.group)
    return next(filter(None, (lookup(platforms, name) for name in names)), None)


def why_unavailable(
    runs_on: RunsOn, platforms: Mapping[str, str], system: str = OS, arch: str = ARCH
) -> str | None:
    """Labels that name no system or architecture fit any machine."""
    if mapped_platform(runs_on, platforms):
        return None
    words = re.findall(r"[a-z0-9]+", " ".join(runs_on.names).lower())
    wanted_system = _named(_SYSTEMS, words)
    wanted_arch = _named(_ARCHITECTURES, words)
    if wanted_system != "macOS":
        wanted_arch = _named(_ARCHITECTURES, [w for w in words if not re.fullmatch(r"m\d", w)])
    elif "intel" in words:
        wanted_arch = "X64"
    for wanted, here in ((wanted_system, system), (wanted_arch, arch)):
        if wanted and wanted != here:
            return f"{', '.join(runs_on.names)} needs {wanted}, and this machine is {here}"
    return None


def _named(patterns: dict[str, str], words: list[str]) -> str | None:
    named = (name for name, sign in patterns.items() for word in words if re.fullmatch(sign, word))
    return next(named, None)
