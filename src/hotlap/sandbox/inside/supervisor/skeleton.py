"""Keeps a plain user's skeleton of the system: the same folders, empty, and owned by that user.

In a user namespace an overlay cannot copy up a folder of root's, so nothing in it can be changed.
With the skeleton as a layer above the system, the overlay copies up the skeleton's folder instead.

It describes one machine, so it is kept in /tmp and not in a state folder, which may be on NFS.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import marshal
import os
import stat
import time

from .messages import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

    Listing = tuple[int, list[str], list[str]]  # a folder's mode, subfolders and sockets
    Survey = dict[str, tuple[int, Listing]]  # by path, with the time of the folder's last change

_LOCKED = -1  # the mode of a folder that the user cannot enter
_PACKAGE_RECORDS = ("/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/pacman/local")
_SECONDS_BETWEEN_FULL_CHECKS = 600
_MOST_WATCHED = 200
_MOST_NAMES = 20


def own_store(temporary: str = "/tmp") -> str:
    """The user's folder of skeletons. Anyone may have taken its usual name first."""
    for number in range(_MOST_NAMES):
        if _claim(folder := f"{temporary}/hotlap-system-{os.geteuid()}-{number}"):
            return folder
    raise OSError(f"{temporary} cannot hold a private folder")


def _claim(folder: str) -> bool:
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    try:  # Only an owner may ask for O_NOATIME, whereas to stat all strangers look like `nobody`.
        file = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW | os.O_NOATIME)
    except OSError:
        return False
    mode = os.fstat(file).st_mode
    os.close(file)
    return not mode & 0o077


class Skeleton:
    """The skeleton of one top folder. It is never changed, nor removed until it is closed."""

    def __init__(self, store: str, top: str, most: int, skipped: Container[str]) -> None:
        """Makes it if need be, of the `most` folders nearest the top, but for `skipped` ones."""
        versions = f"{store}/{os.path.basename(top)}"
        os.makedirs(versions, exist_ok=True)
        turn = _lock(versions, fcntl.LOCK_EX)
        try:
            current = f"{versions}/current"
            if (sockets := _check(current)) is None:
                sockets = _replace(current, _survey(top, most, skipped))
            self.sockets = sockets  # An overlay shows them, but nobody can connect through it.
            self._folder = os.path.realpath(current)
            self._use = _lock(self._folder, fcntl.LOCK_SH)
        finally:
            os.close(turn)

    def layers(self, folder: str) -> list[str]:
        """What to lay over that folder of the system, from the top down."""
        layers = (f"{self._folder}/{name}{folder}" for name in ("folders", "whiteouts"))
        return list(filter(os.path.isdir, layers))

    def close(self) -> None:
        os.close(self._use)


# Looking at the system


def _survey(top: str, most: int, skipped: Container[str]) -> Survey:
    survey, waiting = {}, [top]
    for folder in itertools.islice(waiting, most):
        with contextlib.suppress(OSError):
            survey[folder] = _, (_, names, _) = os.lstat(folder).st_ctime_ns, _list(folder)
            waiting += (path for name in names if (path := f"{folder}/{name}") not in skipped)
    return survey


def _list(folder: str) -> Listing:
    if not os.access(folder, os.X_OK):
        return _LOCKED, [], []
    folders, sockets = [], []
    with contextlib.suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            elif not entry.is_symlink() and not entry.is_file():
                sockets.append(entry.path)
    return stat.S_IMODE(os.lstat(folder).st_mode), sorted(folders), sorted(sockets)


def _check(skeleton: str) -> list[str] | None:
    """The system's sockets, or None if the skeleton is missing or out of date.

    A look at every folder costs more than a sandbox does, so most jobs look only at a few.
    """
    try:
        checked_at, packages, sockets, watched = _load(f"{skeleton}/watched")
        is_recent = 0 <= time.time() - checked_at < _SECONDS_BETWEEN_FULL_CHECKS
        if is_recent and packages == _package_times():
            return sockets if _is_unchanged(watched) else None
        (survey,) = _load(f"{skeleton}/survey")
        # Cleaners of /tmp remove empty folders, one by one.
        is_whole = all(os.path.isdir(f"{skeleton}/folders{folder}") for folder in survey)
        return _record(skeleton, survey) if is_whole and _is_unchanged(survey) else None
    except (OSError, EOFError, ValueError, TypeError):
        return None


def _is_unchanged(survey: Survey) -> bool:
    """Notes the new times of folders in which only files have come and gone."""
    for folder, (changed_at, listing) in survey.items():
        if (facts := os.lstat(folder)).st_ctime_ns != changed_at:
            if not stat.S_ISDIR(facts.st_mode) or _list(folder) != listing:
                return False
            survey[folder] = facts.st_ctime_ns, listing
    return True


def _package_times() -> list[int]:
    return [os.stat(path).st_ctime_ns for path in _PACKAGE_RECORDS if os.path.exists(path)]


def _watched(folders: Survey) -> list[str]:
    """Where software comes and goes without the system's package manager."""
    near_top = (one for one in folders if one.removeprefix("/usr/local").count("/") <= 2)
    pythons = (one for one in folders if one.endswith(("/site-packages", "/dist-packages")))
    return [*itertools.islice(near_top, _MOST_WATCHED), *itertools.islice(pythons, _MOST_WATCHED)]


# Making it


def _replace(current: str, survey: Survey) -> list[str]:
    """`current` is a link, made last, so the work of a process that is killed is never used."""
    versions = os.path.dirname(current)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(current)
    _remove_unused(versions)
    skeleton = f"{versions}/{os.urandom(4).hex()}"
    for folder, (_, (mode, _, _)) in survey.items():
        os.makedirs(own := f"{skeleton}/folders{folder}")
        os.chmod(own, 0o700 if mode == _LOCKED else mode | 0o700)
        if mode == _LOCKED:  # Such as apt's `partial`. Cut off from the real one, it can be used.
            os.makedirs(os.path.dirname(mark := f"{skeleton}/whiteouts{folder}"), exist_ok=True)
            os.mknod(mark, stat.S_IFCHR, 0)
    sockets = _record(skeleton, survey)
    os.symlink(os.path.basename(skeleton), current)
    return sockets


def _record(skeleton: str, survey: Survey) -> list[str]:
    sockets = [path for _, listing in survey.values() for path in listing[2]]
    watched = {folder: survey[folder] for folder in _watched(survey)}
    _save(f"{skeleton}/survey", survey)
    _save(f"{skeleton}/watched", time.time(), _package_times(), sockets, watched)
    return sockets


def _remove_unused(versions: str) -> None:
    import shutil

    for name in os.listdir(versions):
        with contextlib.suppress(OSError):  # A running job has it.
            os.close(_lock(f"{versions}/{name}", fcntl.LOCK_EX | fcntl.LOCK_NB))
            shutil.rmtree(f"{versions}/{name}")


def _lock(folder: str, how: int) -> int:
    file = os.open(folder, os.O_DIRECTORY)
    try:
        fcntl.flock(file, how)
    except OSError:
        os.close(file)
        raise
    return file


def _save(path: str, *values: Any) -> None:
    with open(path, "wb") as file:
        file.write(marshal.dumps(values))


def _load(path: str) -> Any:
    with open(path, "rb") as file:
        return marshal.loads(file.read())
