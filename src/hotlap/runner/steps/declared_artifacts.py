"""The files and images that steps declare in GITHUB_ARTIFACTS, as attestations read them."""

import os
import re
from collections.abc import Awaitable, Callable

from hotlap.common.errors import HotlapError

Subjects = dict[str, dict[str, str]]  # by name, each as GITHUB_ARTIFACTS_LIST shows it

_MAX_SUBJECTS = 500
_IMAGE = re.compile(r"(.+)@(sha(256|384|512)):([0-9a-fA-F]+)")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)")


async def declare(text: str, subjects: Subjects, digest: Callable[[str], Awaitable[str]]) -> None:
    """Adds to the job's subjects. A line that cannot be read keeps the others out too."""
    found = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        try:
            if line and not line.startswith("#"):
                found.append(await _subject(line, digest))
        except HotlapError as error:
            raise HotlapError(f"line {number}: {error}") from None
    for subject in found:
        name = subject["name"]
        if name not in subjects and len(subjects) == _MAX_SUBJECTS:
            raise HotlapError(f"a job can declare at most {_MAX_SUBJECTS} artifacts")
        if subjects.setdefault(name, subject)["digest"] != subject["digest"]:
            raise HotlapError(f"{name} is declared already, with another digest")


async def _subject(line: str, digest: Callable[[str], Awaitable[str]]) -> dict[str, str]:
    if "=" in line:
        raise HotlapError('an entry cannot hold "="')
    scheme, rest = (match[1].lower(), match[2]) if (match := _SCHEME.match(line)) else ("", line)
    image = _IMAGE.fullmatch(rest)
    if scheme in ("", "oci") and image and len(image[4]) * 4 == int(image[3]):
        return {"name": image[1], "digest": f"{image[2]}:{image[4].lower()}", "kind": "oci"}
    if scheme not in ("", "file") or not rest:
        raise HotlapError("give a file's path, or an image as oci://NAME@sha256:DIGEST")
    name = os.path.basename(rest)
    return {"name": name, "digest": f"sha256:{await digest(rest)}", "kind": "file"}
