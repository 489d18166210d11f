"""Names some of a job's untracked files in a message, as briefly as can be."""

import os
import re
from collections.abc import Collection, Iterable

from hotlap.runner.checkpoints.untracked_tree import UntrackedPath, UntrackedTree

# Caches, reports, locks and devices, which tools write by merely running.
_NOT_WORTH_NAMING = re.compile(
    r"/(__pycache__|[\w.-]*cache|\.coverage|\.hypothesis|htmlcov|pytest-of-[^/]*)(/|$)"
    r"|(\.xml|\.log|\.lock|/coverage\.json)$|^/dev/"
)


def brief_names(
    chosen: Iterable[UntrackedPath], found: Collection[UntrackedPath], tree: UntrackedTree
) -> list[str]:
    """A folder stands for the `chosen` in it, unless it holds another file that was `found`."""
    names = {one.name for one in chosen if not _NOT_WORTH_NAMING.search(one.name)}
    files = {one.name for one in found if not one.is_folder}
    others = (name for name in files - names if not _NOT_WORTH_NAMING.search(name))
    on_machine = (f"{one.name}/" for one in found if one.original)
    mixed = {"", "/", *(one.name for one in tree.tops)}
    for name in (*others, *on_machine, *tree.left_out) if names else ():
        while (name := os.path.dirname(name)) not in mixed:
            mixed.add(name)

    def outermost(name: str) -> str:
        return name if (above := os.path.dirname(name)) in mixed else outermost(above)

    return sorted({tree.as_seen(outermost(name)) for name in names})
