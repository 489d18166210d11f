"""Packs and unpacks the tar file of a cache entry, laid out as @actions/cache lays it out."""

from __future__ import annotations

import os
import re
import shutil
import tarfile

from ..paths import is_within, translate
from .globs import Globber

# A job's folder has other paths in a container and without a sandbox. These are the files in
# which a Python environment writes its own location.
_SELF_LOCATING = re.compile(r"/bin/[^/]+$|/pyvenv\.cfg$|\.(pth|egg-link)$|/__editable__[^/]*\.py$")
_MAX_SCRIPT_BYTES = 1 << 20


def pack(patterns: list[str], workspace: str, job_folder: str, archive: str, downloads: str) -> int:
    """The number of entries packed. A sandbox's links into `downloads` pass for folders."""
    seen: set[str] = set()

    def once(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if entry.issym() and is_within(entry.linkname, downloads):
            tar.add(entry.linkname, entry.name, filter=once)
            return None
        is_new = entry.name not in seen
        seen.add(entry.name)
        return entry if is_new else None

    with tarfile.open(archive, "w", pax_headers={"comment": job_folder}) as tar:
        for path in _globber(patterns, workspace).paths():
            if (name := os.path.relpath(path, workspace)) not in seen:
                tar.add(path, name, filter=once)
    return len(seen)


def unpack(
    patterns: list[str], workspace: str, job_folder: str, archive: str, older_by: float = 0
) -> None:
    """Refuses an entry that would land outside the cache's own paths, through a link too."""
    roots = {root: os.path.realpath(root) for root in _globber(patterns, workspace).roots}

    def destination(name: str) -> str:
        """A name leads from the workspace that was, which may have lain at another depth."""
        path = os.path.normpath(os.path.join(workspace.replace(job_folder, packed_in, 1), name))
        path = translate(path, {packed_in: job_folder}) or path
        parent = os.path.realpath(os.path.dirname(path))
        if path not in roots and not any(is_within(parent, real) for real in roots.values()):
            raise ValueError(f'the cache holds "{name}", which is outside its paths')
        return path

    with tarfile.open(archive, "r:*") as tar:
        packed_in = tar.pax_headers.get("comment", job_folder)
        move = (packed_in + "/", job_folder + "/")
        folders = []
        for entry in tar:
            path = destination(entry.name)
            if entry.isdir():
                _make_folder(path, roots)
                folders.append((os.path.realpath(path), entry))
                continue
            _make_room(path)
            if entry.issym():
                os.symlink(entry.linkname.replace(*move), path)
            elif entry.islnk():
                os.link(destination(entry.linkname), path, follow_symlinks=False)
            elif entry.isfile():
                entry.mtime = max(entry.mtime - older_by, 0)
                _write_file(tar, entry, path, move)
        for path, entry in reversed(folders):
            os.chmod(path, entry.mode & 0o777)


def _globber(patterns: list[str], workspace: str) -> Globber:
    return Globber(patterns, workspace, os.path.expanduser("~"), descendants=False)


def _make_folder(path: str, roots: dict[str, str]) -> None:
    was_a_link_before = roots.get(path) == os.path.realpath(path)
    if not os.path.isdir(path) or (os.path.islink(path) and not was_a_link_before):
        _make_room(path)
        os.mkdir(path)


def _make_room(path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)


def _write_file(
    tar: tarfile.TarFile, entry: tarfile.TarInfo, path: str, move: tuple[str, str]
) -> None:
    source = tar.extractfile(entry)
    assert source
    with source, open(path, "xb") as target:
        if move[0] != move[1] and entry.size < _MAX_SCRIPT_BYTES and _SELF_LOCATING.search(path):
            data, (old, new) = source.read(), map(os.fsencode, move)
            target.write(data if b"\0" in data else data.replace(old, new))
        else:
            shutil.copyfileobj(source, target, 1 << 20)
    os.chmod(path, entry.mode & 0o777)
    os.utime(path, (entry.mtime, entry.mtime))
