"""Measures what a build made, and the members of it."""

import glob
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from hotlap.common.errors import HotlapError

_ZIPS = (".whl", ".zip", ".egg", ".jar", ".aar", ".apk", ".conda")
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGED = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError)
# A local version may say what a wheel was built for, and that is no part of what changes.
_VERSION = re.compile(
    r"-v?\d+(?:\.\d+)+(?:\.?(?:a|b|rc|dev|post)\d*)*"
    r"(?:(?P<variant>\+(?:cpu|xpu|cu\d+|rocm\d+(?:\.\d+)*))?"
    r"(?:(?(variant)\.|\+)[\w.]+?(?=-|/|\.(?:tar|zip|dist-info|data|egg-info)|$))?)"
)


class Measurement(Struct, frozen=True):
    path: str
    size: int
    members: dict[str, int] = {}  # unpacked sizes, by `lasting_name`

    @property
    def name(self) -> str:
        return lasting_name(os.path.basename(self.path))


def lasting_name(name: str) -> str:
    """Without its version, so that one release is compared with the next."""
    return _VERSION.sub(lambda found: "-*" + (found["variant"] or ""), name)


def measure_all(patterns: Sequence[str]) -> list[Measurement]:
    """Every pattern must match: a gate that measured nothing has not held."""
    paths: list[str] = []
    for pattern in patterns:
        found = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not found:
            raise HotlapError(f'nothing matches "{pattern}"; build it first, or correct the path')
        paths += found
    return [_measure(Path(path)) for path in dict.fromkeys(paths)]


def _measure(path: Path) -> Measurement:
    members: Counter[str] = Counter()
    try:
        for name, size in _members(path):
            members[lasting_name(_text(name))] += size
        size = members.total() if path.is_dir() else path.stat().st_size
    except (OSError, *_DAMAGED) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise HotlapError(f"cannot measure {path}: {cause}; build it again") from None
    return Measurement(_text(str(path)), size, dict(members))


def _members(path: Path) -> Iterator[tuple[str, int]]:
    if path.is_dir():
        files = (one for one in path.rglob("*") if one.is_file())
        yield from ((one.relative_to(path).as_posix(), one.lstat().st_size) for one in files)
    elif path.name.lower().endswith(_ZIPS):
        with zipfile.ZipFile(path) as zipped:
            yield from ((one.filename, one.file_size) for one in zipped.infolist())
    elif path.name.lower().endswith(_TARS):
        with tarfile.open(path) as tar:
            yield from ((one.name, one.size) for one in tar if one.isfile())


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
