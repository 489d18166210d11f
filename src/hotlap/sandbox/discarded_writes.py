"""Finds the large writes that go away with a sandbox."""

import asyncio
import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.mounts import written_folders

LARGE = 50 << 20
_ENTRIES_BETWEEN_YIELDS = 200
# Sharing one of these would let a job change the machine's packages.
_SYSTEM = "/usr /etc /lib /bin /boot /run /dev /var/cache /var/lib/apt /var/lib/dpkg /var/lib/rpm"


async def discarded_writes(layer: Path) -> list[str]:
    """One message for each place, with the setting that would keep it."""
    messages = []
    for mounted_at, upper in written_folders(layer).items():
        sizes = await _sizes(upper)
        for folder in _heaviest(upper, sizes):
            path = Path(mounted_at, os.path.relpath(folder, upper))
            message = f"discarded {sizes[folder] >> 20} MiB that the job wrote to {path}"
            if _is_safe_to_share(str(path)):
                message += f'; to keep it, put share = ["{path}"] in hotlap.toml'
            messages.append(message)
    return messages


def _is_safe_to_share(path: str) -> bool:
    home = os.path.realpath(os.path.expanduser("~"))
    if home != "/" and is_within(path, home):
        return True
    return not any(is_within(path, one) or is_within(one, path) for one in _SYSTEM.split())


async def _sizes(upper: str) -> Counter[str]:
    """It takes turns with the other jobs. A thread would cost more than most layers do."""
    sizes: Counter[str] = Counter()
    folders, seen = [upper], 0
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    sizes[folder] += entry.stat().st_blocks * 512
                if (seen := seen + 1) % _ENTRIES_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
    for folder in reversed(folders[1:]):
        sizes[os.path.dirname(folder)] += sizes[folder]
    return sizes


def _heaviest(upper: str, sizes: Counter[str]) -> Iterator[str]:
    """The deepest folders that hold a large write each."""
    all_large = [folder for folder, size in sizes.items() if size >= LARGE]
    waiting = [upper] if upper in all_large else []
    for folder in waiting:
        large = sorted(one for one in all_large if os.path.dirname(one) == folder)
        is_spread = len(large) > 3 or sizes[folder] - sum(sizes[one] for one in large) >= LARGE
        if not large or (is_spread and folder != upper):
            yield folder
        else:
            waiting += large
