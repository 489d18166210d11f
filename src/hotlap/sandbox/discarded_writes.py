"""Finds the large writes that go away with a sandbox."""

import asyncio
import contextlib
import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.mounts import written_folders

LARGE = 50 << 20
_ENTRIES_BETWEEN_YIELDS = 200
# Sharing one of these would let a job change the machine's packages.
_SYSTEM = "/usr /etc /lib /lib64 /bin /sbin /boot /run /dev /opt /nix /snap /var/cache /var/lib"
# And one with such a name in or beneath it, the programs that the user runs.
_SOFTWARE = {"bin", "lib", "lib64", "site-packages", "dist-packages", "node_modules", "conda-meta"}
# Of home's hidden folders, which hold settings and tools, only these hold nothing but downloads.
_HIDDEN_DATA = (".cache", ".ccache", ".keras", ".npm")
_TEMPORARY = ("/tmp", "/var/tmp")  # Whole, they hold other programs' sockets.


async def discarded_writes(layer: Path, own: Container[str] = ()) -> list[str]:
    """One message for each place, with the setting that would keep it if that is safe.

    What lies in the job's `own` folders is expected to go.
    """
    messages = []
    for mounted_at, upper in written_folders(layer).items():
        sizes = Counter[str]() if mounted_at in own else await _sizes(upper)
        for folder in _heaviest(upper, sizes):
            path = Path(mounted_at, os.path.relpath(folder, upper))
            message = f"discarded {sizes[folder] >> 20} MiB that the job wrote to {path}"
            if _is_safe_to_share(path, folder, sizes):
                message += f'; to keep it, put share = ["{path}"] in hotlap.toml'
            messages.append(message)
    return messages


def _is_safe_to_share(path: Path, written: str, folders: Iterable[str]) -> bool:
    """Only a folder of data is. `written` is the job's part of it, and is among `folders`."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    if home.is_relative_to(path) or str(path) in _TEMPORARY:
        return False
    if home.parent != home and path.is_relative_to(home):
        names = path.relative_to(home).parts
        if names[0].startswith(".") and (names == (".cache",) or names[0] not in _HIDDEN_DATA):
            return False
    elif any(is_within(str(path), one) or is_within(one, str(path)) for one in _SYSTEM.split()):
        return False
    else:
        names = path.parts
    inside = (os.path.basename(folder) for folder in folders if is_within(folder, written))
    return _SOFTWARE.isdisjoint((*names, *inside)) and not _is_in_installation(path)


def _is_in_installation(path: Path) -> bool:
    """A repository counts too: its hooks and sources are run."""
    marks = ("pyvenv.cfg", "conda-meta")
    is_in_environment = any(os.path.exists(up / m) for up in (path, *path.parents) for m in marks)
    return is_in_environment or any(os.path.exists(path / name) for name in ("bin", ".git"))


async def _sizes(upper: str) -> Counter[str]:
    """It takes turns with the other jobs. A thread would cost more than most layers do."""
    sizes: Counter[str] = Counter()
    folders, seen = [upper], 0
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                    sizes[entry.path] = 0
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
