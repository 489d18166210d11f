"""Chooses where a sandboxed job sees its folder: at GitHub's hosted paths, whatever its slot."""

import itertools
import os
from collections.abc import Collection
from functools import cache

from msgspec import Struct

from hotlap.sandbox.inside.paths import is_within

HOSTED_WORK = "/home/runner/work"
HOSTED_TOOLS = "/opt/hostedtoolcache"


class JobPaths(Struct, frozen=True):
    work: str  # holds the workspace and RUNNER_TEMP
    tools: str
    has_parent: bool = True  # whether the folder above `work` is the job's too

    @classmethod
    def under(cls, root: object) -> "JobPaths":
        return cls(f"{root}/work", f"{root}/work/_tool")


def choose_paths(
    repository_name: str, mounted: Collection[str], shared: Collection[str]
) -> JobPaths:
    """GitHub's, unless they would cover what the job needs of the machine.

    That happens where Hotlap itself runs in a GitHub job. The other paths are as steady.
    """

    def is_free(folder: str, *own: str) -> bool:
        covers = any(is_within(path, one) for path in (*mounted, *shared) for one in own)
        reaches_host = any(is_within(folder, path) for path in shared)
        is_elsewhere = os.path.realpath(folder) != folder
        return not (covers or reaches_host or is_elsewhere or folder in mounted)

    names = (repository_name, "_temp", "_actions", "_tool", "_hotlap")
    if (
        is_free(HOSTED_WORK, *(f"{HOSTED_WORK}/{name}" for name in names))
        and not _automounts_homes()
    ):
        work = HOSTED_WORK
    else:
        roots = (f"/hotlap-{number}" for number in itertools.count(1))
        work = next(f"{root}/work" for root in roots if not os.path.lexists(root))
    tools = HOSTED_TOOLS if is_free(HOSTED_TOOLS, HOSTED_TOOLS) else f"{work}/_tool"
    # A real /home/runner may be the user's home, or hold the repository.
    return JobPaths(work, tools, has_parent=not os.access(os.path.dirname(work), os.X_OK))


@cache
def _automounts_homes() -> bool:
    """Nothing can be added to such a /home without hiding the homes that are not mounted yet."""
    with open("/proc/self/mounts", "rb") as table:
        return b" /home autofs " in table.read() and not os.path.isdir(os.path.dirname(HOSTED_WORK))
