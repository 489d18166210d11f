"""Describes what steps saw of the source, and finds where a new checkout differs from that."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hotlap.runner.checkpoints.tracked_files import Sightings
from hotlap.runner.warm.layer import SeenPath
from hotlap.sandbox.inside.observer.accesses import FOUND, MEASURED, READ

# These differ between two clones of one commit. To read one is to depend on the commit and refs.
_HISTORY = re.compile(
    rb"(.*/\.git(?:/modules/.+)?)/(?:objects|index|logs|FETCH_HEAD)(?:/.*)?", re.S
)
_READ_HISTORY = READ + 1
_MAX_TEXT = 16 << 20


class SourceFolder:
    """Paths are from `top`. It must not change while this is in use."""

    def __init__(self, top: Path, workspace: Path) -> None:
        self.workspace = workspace
        self._top = bytes(top) + b"/"
        self._workspace = bytes(workspace.relative_to(top)) + b"/"

    def describe(self, accesses: Mapping[bytes, int]) -> list[SeenPath]:
        counted: dict[bytes, int] = {}
        for path, access in accesses.items():
            if not (history := _HISTORY.fullmatch(path)):
                counted[path] = max(access, counted.get(path, access))
            elif access == READ and not os.path.isdir(self._top + path):
                counted[history[1] + b"/objects"] = _READ_HISTORY
        # A file is named before its folder, since that says more.
        ordered = sorted(counted.items(), key=lambda one: os.path.isdir(self._top + one[0]))
        return [SeenPath(*one, self._state(*one)) for one in ordered]

    def texts(self, accesses: Mapping[bytes, int]) -> Iterator[bytes]:
        """Of the files that were read, and of the links that were found."""
        for path, access in accesses.items():
            if os.path.islink(whole := self._top + path):
                yield os.readlink(whole)
            elif (
                access == READ
                and b"/.git/" not in path
                and os.path.isfile(whole)
                and os.path.getsize(whole) < _MAX_TEXT
            ):
                with open(whole, "rb") as file:
                    yield file.read()

    def first_change(self, seen: Iterable[SeenPath]) -> str:
        """Nothing if all is as it was seen."""
        for one in seen:
            if (now := self._state(one.path, one.access)) != one.state:
                return self._change(one, now)
        return ""

    def in_workspace(self, seen: Iterable[SeenPath]) -> set[str]:
        return {name for one in seen if (name := self._in_workspace(one.path))}

    def sightings(self, accesses: Mapping[bytes, int]) -> Sightings:
        """Those in the workspace, as a resumed job needs them."""
        if reads_history(accesses) or _READ_HISTORY in accesses.values():  # Git has every file.
            return {"": True}
        found: Sightings = {}
        for path, access in accesses.items():
            if (name := self._in_workspace(path)) is not None and b"/.git/" not in path:
                status = _status(self._top + path)
                found[name] = access >= MEASURED or status is None
                if access == READ and status and stat.S_ISDIR(status.st_mode):
                    for entry in os.listdir(self._top + path):
                        found.setdefault(os.path.join(name, os.fsdecode(entry)), False)
        return found

    def _in_workspace(self, path: bytes) -> str | None:
        whole = path + b"/"
        return (
            os.fsdecode(path[len(self._workspace) :]) if whole.startswith(self._workspace) else None
        )

    def _state(self, path: bytes, access: int) -> bytes:
        """A folder's entries are the last of its parts."""
        whole = self._top + path
        if access == _READ_HISTORY:
            return _history(os.path.dirname(whole))
        if (found := _status(whole)) is None:
            return b""
        parts = [b"%o" % found.st_mode]
        if stat.S_ISLNK(found.st_mode):
            parts.append(os.readlink(whole))
        elif stat.S_ISDIR(found.st_mode):
            parts += sorted(map(_with_type, os.scandir(whole))) if access == READ else []
        elif access >= MEASURED:
            parts.append(_content(whole) if access == READ else b"%d" % found.st_size)
        return b"\0".join(parts)

    def _change(self, seen: SeenPath, now: bytes) -> str:
        if seen.access == _READ_HISTORY or b"/.git/" in seen.path:
            return "it reads .git, and the commit or its refs changed"
        if seen.path.endswith(b"_github_workflow/event.json"):
            return "it reads the event's payload"
        if not now or not seen.state:
            return f"{self._shown(seen.path)} was {'added' if now else 'removed'}"
        (old_mode, *old), (mode, *new) = seen.state.split(b"\0"), now.split(b"\0")
        if mode != old_mode or not stat.S_ISDIR(int(mode, 8)):
            return f"{self._shown(seen.path)} changed"
        entry = min(set(old) ^ set(new))
        name = self._shown(os.path.join(seen.path, entry[:-1]))
        return f"{name} was {'added' if entry in new else 'removed'}"

    def _shown(self, path: bytes) -> str:
        return self._in_workspace(path) or os.fsdecode(path.removeprefix(b"work/"))


def reads_history(accesses: Mapping[bytes, int]) -> bool:
    """As a push does, and a walk through the folders does not."""
    read = (path for path, access in accesses.items() if access == READ)
    return any(_HISTORY.fullmatch(path) and path.endswith(b".idx") for path in read)


def counting_sizes(accesses: Mapping[bytes, int]) -> dict[bytes, int]:
    """The same, where a build backend may have used the sizes of the files that it found."""
    return {path: how if how == FOUND else max(how, MEASURED) for path, how in accesses.items()}


def _status(path: bytes) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _with_type(entry: os.DirEntry[bytes]) -> bytes:
    return entry.name + (b"@" if entry.is_symlink() else b"/" if entry.is_dir() else b" ")


def _content(path: bytes) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _history(git_dir: bytes) -> bytes:
    """These decide which objects a clone has, and what its index holds."""
    names = (b"HEAD", b"packed-refs", b"shallow", b"info/sparse-checkout")
    files = [os.path.join(git_dir, name) for name in names]
    for folder, _, refs in os.walk(git_dir + b"/refs"):
        files += [os.path.join(folder, ref) for ref in refs]
    whole = hashlib.sha256()
    for file in sorted(files):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            whole.update(_content(file) + file.removeprefix(git_dir))
    return whole.digest()
