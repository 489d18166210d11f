"""The versions that a job's log mentions in passing, which cost its run nothing to record."""

import re
from collections.abc import Iterable, Iterator

from hotlap.diagnosis.lines import joined_blocks, lines_with, plain

DRIVER = "driver"

_CUES = [
    re.compile(cue)
    for cue in (
        rb"successfully ",
        rb"already satisfied",
        rb"\+[ \x1b].{1,99}==",
        rb"driver version",
    )
]
_PIP_INSTALLED = "Successfully installed "
_ONE_PACKAGE = [
    re.compile(r"Requirement already satisfied: ([\w.-]+).* \((\d[^ ()]*)\)$"),
    re.compile(r"\+ ([\w.-]+)==(\d\S*)(?: \(from .*)?$"),  # uv
    re.compile(r"Successfully set up C?(Python|PyPy) \(?(\d[\w.]*)"),
]
_NVIDIA_SMI = re.compile(r"\| NVIDIA-SMI .* Driver Version: ([\d.]+)")


def logged_versions(blocks: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """Each package's name and version, in the order of the log; and the driver's, as DRIVER."""
    for block in joined_blocks(blocks):
        for _, line in lines_with(_CUES, block):
            for name, version in _versions(plain(line).strip()):
                yield re.sub(r"[-_.]+", "-", name).lower(), version


def _versions(line: str) -> Iterator[tuple[str, str]]:
    if line.startswith(_PIP_INSTALLED):
        yield from re.findall(r"(\S+)-(\d[^\s-]*)(?!\S)", line.removeprefix(_PIP_INSTALLED))
    elif found := _NVIDIA_SMI.match(line):
        yield DRIVER, found[1]
    else:
        matches = filter(None, (pattern.match(line) for pattern in _ONE_PACKAGE))
        yield from ((found[1], found[2]) for found in matches)
