"""Measures what a build made, and judges its size and its growth since the default branch."""

import glob
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import job_folder, leave_report, read_input
from hotlap.config import parse_size

_MAX_MEMBERS = 10
_ZIPS = (".whl", ".zip", ".egg", ".jar", ".aar", ".apk", ".conda")
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGED = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError)
# A local version may say what a wheel was built for, and that is no part of what changes.
_VERSION = re.compile(
    r"-v?\d+(?:\.\d+)+(?:\.?(?:a|b|rc|dev|post)\d*)*"
    r"(?:(?P<variant>\+(?:cpu|xpu|cu\d+|rocm\d+(?:\.\d+)*))?"
    r"(?:(?(variant)\.|\+)[\w.]+?(?=-|/|\.(?:tar|zip|dist-info|data|egg-info)|$))?)"
)
_KIND = "sizes"


class Measurement(Struct, frozen=True):
    path: str
    size: int
    members: dict[str, int] = {}  # unpacked sizes, by `unversioned_name`

    @property
    def name(self) -> str:
        return unversioned_name(os.path.basename(self.path))


class Growth(Struct, frozen=True):
    """The most that a file may grow by."""

    bytes: int = 0
    percent: float = 0.0


class MemberSize(Struct, frozen=True):
    name: str
    size: int
    before: int | None = None  # None if it is new, or there is no baseline


class SizeVerdict(Struct, frozen=True):
    path: str
    size: int
    baseline: int | None  # None if there is nothing to compare with
    too_large: bool
    grew_too_much: bool
    grew: list[MemberSize]  # the members that grew most
    largest: list[MemberSize]

    @property
    def holds(self) -> bool:
        return not (self.too_large or self.grew_too_much)


_Sizes = dict[str, Measurement]


def unversioned_name(name: str) -> str:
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
            members[unversioned_name(_text(name))] += size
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


def parse_growth(text: str) -> Growth:
    """A bare number is refused, since it might be meant as either."""
    if percent := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*", text):
        return Growth(percent=float(percent[1]))
    size = parse_size(text)
    if not text.strip()[-1].isalpha() and float(text):
        raise ValueError("a number needs % or a unit")
    return Growth(bytes=size)


def counterpart(one: Measurement, earlier: Sequence[Measurement]) -> Measurement:
    """Among files that the user gave: the one of the same name but for its version."""
    matching = [other for other in earlier if other.name == one.name] or earlier
    if len(matching) > 1:
        names = ", ".join(other.path for other in matching[:5])
        raise HotlapError(f"cannot tell which to compare {one.path} with: {names}; give only one")
    (other,) = matching
    if os.path.isdir(other.path) and not os.path.isdir(one.path):
        fix = f"name the file in it, as in --baseline '{other.path}/*'"
        raise HotlapError(f"{one.path} is a file, and {other.path} is a folder; {fix}")
    return other


def judge_size(
    now: Measurement, before: Measurement | None, limit: int | None, growth: Growth | None
) -> SizeVerdict:
    earlier = before.members if before else {}
    members = [MemberSize(name, size, earlier.get(name)) for name, size in now.members.items()]
    grown = [one for one in members if earlier and one.size > (one.before or 0)]
    return SizeVerdict(
        path=now.path,
        size=now.size,
        baseline=before.size if before else None,
        too_large=limit is not None and now.size > limit,
        grew_too_much=bool(before and growth and now.size > _most(before.size, growth)),
        grew=sorted(grown, key=lambda one: (one.before or 0) - one.size)[:_MAX_MEMBERS],
        largest=sorted(members, key=lambda one: -one.size)[:_MAX_MEMBERS],
    )


def _most(before: int, growth: Growth) -> float:
    return before + growth.bytes + before * growth.percent / 100


def baseline_sizes(
    measured: Sequence[Measurement], configuration: str, env: Mapping[str, str]
) -> tuple[list[Measurement | None], str]:
    """The default branch's counterpart of each, and a warning if history could not be used."""
    names = [f"{configuration}/{name}" for name in _names(measured)]
    report = msgspec.json.encode(dict(zip(names, measured, strict=True)))
    try:
        if folder := job_folder(env):
            known, warning = read_input(folder, _KIND), leave_report(folder, _KIND, report)
        else:
            known, warning = _read_and_add_locally(report, env), ""
        earlier = msgspec.json.decode(known or b"{}", type=_Sizes)
    except (HotlapError, OSError, msgspec.DecodeError) as error:
        earlier, warning = {}, f"cannot use the default branch's sizes: {error}"
    return [earlier.get(name) for name in names], warning


def masked(report: bytes, mask: Callable[[str], str]) -> bytes:
    def hidden(one: Measurement) -> Measurement:
        members = {mask(name): size for name, size in one.members.items()}
        return Measurement(mask(one.path), one.size, members)

    sizes = msgspec.json.decode(report, type=_Sizes)
    return msgspec.json.encode({mask(name): hidden(one) for name, one in sizes.items()})


def _names(measured: Sequence[Measurement]) -> list[str]:
    """Files that only their folders or versions tell apart keep their whole paths."""
    names = [one.name for one in measured]
    return [one.name if names.count(one.name) == 1 else one.path for one in measured]


def _read_and_add_locally(report: bytes, env: Mapping[str, str]) -> bytes | None:
    from hotlap.checks.local_reports import local_origin
    from hotlap.store.reports import local_history
    from hotlap.store.sizes import add_sizes, earlier_sizes

    origin = local_origin(env)
    with local_history() as database:
        known = earlier_sizes(database, origin)
        add_sizes(database, origin, msgspec.json.decode(report, type=dict[str, msgspec.Raw]))
    return known
