"""The project's files as they are now: the repository's, and whatever else tests have used."""

import hashlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePath

from hotlap.source.git import null_separated
from hotlap.source.working_tree import WorkingTree
from hotlap.testing.affected.outline import Outline, digest, outline_of

LINK = "link "  # starts the version of a symbolic link
MISSING = "missing"

_LEFT_BY_TOOLS = re.compile(
    r"(^|/)(\.git|__pycache__|\.pytest_cache|\.hypothesis|\.benchmarks|\.coverage(\..*)?)(/|$)"
)
_REPORTS = (".xml", ".log", ".pyc")
_CLOCK_TICK = 0.02  # The times of files lag behind the clock by up to this.


class ProjectFiles:
    """A path is relative to the repository's root, or absolute if it is outside."""

    def __init__(self, tree: WorkingTree) -> None:
        self.root = tree.root
        self._since = time.time() - _CLOCK_TICK
        self.versions = dict(_versions(tree, ""))  # of those that git does not ignore
        self._digests: dict[str, str] = {}
        self._outlines: dict[tuple[str, str], Outline | None] = {}

    @cached_property
    def packages(self) -> set[str]:
        """The names under which a copy of the project may be installed."""
        folders = {PurePath(one).parent for one in self.versions if one.endswith("/__init__.py")}
        return {one.name for one in folders if one.parent not in folders}

    @property
    def data_folders(self) -> list[str]:
        folders = {os.path.dirname(path) for path in self.versions if not path.endswith(".py")}
        return [str(self.root / folder) for folder in folders]

    def name_of(self, absolute: str) -> str:
        """Empty for what tools keep for themselves."""
        name = os.path.realpath(absolute).removeprefix(f"{self.root}/")
        return "" if _LEFT_BY_TOOLS.search(name) else "." if name == str(self.root) else name

    def was_written(self, path: str) -> bool:
        """Since the run began. It may be gone, too."""
        try:
            return (self.root / path).stat().st_ctime >= self._since
        except OSError:
            return True

    def digest(self, path: str) -> str:
        """Of a file's content, or of the names in a folder."""
        if path not in self._digests:
            self._digests[path] = self._read_digest(path)
        return self._digests[path]

    def _read_digest(self, path: str) -> str:
        place = self.root / path
        if place.is_dir():
            return digest("/".join(sorted(self._names.get(path) or _listing(place))))
        return _object_id(place)

    @cached_property
    def _names(self) -> Mapping[str, set[str]]:
        """By folder, without what git ignores."""
        names = defaultdict(set)
        for path in self.versions:
            parts = path.split("/")
            for depth, name in enumerate(parts):
                names["/".join(parts[:depth]) or "."].add(name)
        return names

    def outline(self, path: str) -> Outline | None:
        key = path, self.digest(path)
        if key not in self._outlines:
            is_python = path.endswith(".py") and os.path.isfile(self.root / path)
            source = (self.root / path).read_bytes() if is_python else None
            self._outlines[key] = None if source is None else outline_of(source, path)
        return self._outlines[key]

    def lines_that_keep(self) -> dict[str, list[tuple[int, int]]]:
        """Of functions that may keep a result, by the whole paths of the files already outlined."""
        return {
            str(self.root / path): [s for f in one.functions.values() if f.keeps for s in f.lines]
            for (path, its_digest), one in self._outlines.items()
            if one and its_digest == self.digest(path)
        }

    def reuse(self, path: str, its_digest: str, outline: Outline | None) -> None:
        """Parsing is most of what learning would cost."""
        if outline:
            self._outlines.setdefault((path, its_digest), outline)


def _versions(tree: WorkingTree, prefix: str) -> Iterator[tuple[str, str]]:
    """Git's ids, which it has at hand for the files that are as committed."""
    submodules = tree.submodules()
    edited = {*tree.status.changed, *(p for p in tree.status.untracked if not p.endswith(_REPORTS))}
    for entry in null_separated(tree.git("ls-files", "-sz")):
        facts, _, path = entry.partition("\t")
        mode, version, _ = facts.split()
        if path not in edited and path not in submodules:
            yield prefix + path, LINK * (mode == "120000") + version[:16]
    for path in edited.difference(submodules):
        place = tree.root / path
        if place.is_symlink():
            yield prefix + path, LINK + digest(os.readlink(place))
        elif place.is_file() and not _LEFT_BY_TOOLS.search(path):
            yield prefix + path, _object_id(place)
    for path, submodule in submodules.items():
        yield from _versions(submodule, f"{prefix}{path}/")


def _object_id(file: Path) -> str:
    try:
        if not file.is_file():
            return MISSING
        with file.open("rb") as content:
            header = b"blob %d\0" % os.fstat(content.fileno()).st_size
            return hashlib.file_digest(content, lambda: hashlib.sha1(header)).hexdigest()[:16]
    except OSError:
        return MISSING


def _listing(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not _LEFT_BY_TOOLS.search(name)]
    except OSError:
        return []
