"""Makes uv's records of what it has installed from the checkout agree with a warm job's files.

They hold times and inodes, which differ in each checkout and each view of it. Left alone, a later
`uv run` would build the package again, without the variables of the step that had built it.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from urllib.parse import unquote, urlsplit

from ..paths import is_within

RECORD = "uv_cache.json"
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SECOND = 10**9


def main() -> None:
    """`reused` has the files' times of the records that uv wrote in the job's reused steps."""
    workspace, job_began, reused, records = json.loads(sys.argv[1])
    for record in records:
        # A later step may have removed it, and in another format it is uv's to judge.
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            _update(record, workspace, job_began, reused)


def is_from_job(path: str, job_began: float) -> bool:
    """One that a cache has brought is about another checkout, and uv must see that."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError), open(path) as file:
        built = json.load(file)["timestamp"]
        return bool(built["secs_since_epoch"] + built["nanos_since_epoch"] / _SECOND > job_began)
    return False


def _update(path: str, workspace: str, job_began: float, reused: list[int]) -> None:
    modified = os.stat(path).st_mtime_ns
    if not (modified in reused or is_from_job(path, job_began)):
        return
    with open(os.path.join(os.path.dirname(path), "direct_url.json")) as file:
        project = unquote(urlsplit(json.load(file)["url"]).path)
    if not (is_within(project, workspace) and os.path.isdir(project)):
        return
    with open(path) as file:
        record = json.load(file)
    if modified in reused:
        files = filter(os.path.exists, (os.path.join(project, one) for one in PROJECT_FILES))
        record["timestamp"] = _timestamp(max(os.stat(one).st_ctime_ns for one in files))
    for name, identity in record.get("directories", {}).items():
        record["directories"][name] = identity and _identity(os.path.join(project, name))
    with open(path, "w") as file:
        json.dump(record, file)
    os.utime(path, ns=(modified, modified))


def _identity(folder: str) -> object:
    from ..linux import birth_time

    # The first write beneath it would have the overlay copy it, and so give it another.
    os.chmod(folder, os.stat(folder).st_mode)
    born = birth_time(folder)
    return os.stat(folder).st_ino if born is None else _timestamp(born)


def _timestamp(nanoseconds: int) -> dict[str, int]:
    return {"secs_since_epoch": nanoseconds // _SECOND, "nanos_since_epoch": nanoseconds % _SECOND}
