"""Packs and unpacks an artifact's zip file. As on GitHub, it keeps neither modes nor links."""

from __future__ import annotations

import os
import re
import shutil
import zipfile

from ..paths import is_within
from .globs import Globber, digest_of

_FORBIDDEN = re.compile(r'["<>|*?:\r\n\udc80-\udcff]')  # The last are bytes that are not UTF-8.


def is_valid_name(name: str) -> bool:
    return (
        name not in ("", ".", "..") and not _FORBIDDEN.search(name) and not set(name) & set("/\\")
    )


def pack(patterns: str, workspace: str, hidden: bool, level: int | None, archive: str) -> list[str]:
    """The names of the files packed. Without a level, the only file is copied as it is."""
    globber = Globber([patterns], workspace, os.path.expanduser("~"), hidden=hidden)
    files = list(globber.files())
    if not files:
        return []
    root = os.path.dirname(files[0]) if globber.roots == files[:1] else None
    names = [os.path.relpath(file, root or os.path.commonpath(globber.roots)) for file in files]
    for name in filter(_FORBIDDEN.search, names):
        raise ValueError(
            f'GitHub refuses the file name {name!r}; use UTF-8, and avoid " < > | * ? and :'
        )
    if level is None:
        shutil.copyfile(files[0], archive)
        return names
    method = zipfile.ZIP_DEFLATED if level else zipfile.ZIP_STORED
    with zipfile.ZipFile(archive, "w", method, True, level, strict_timestamps=False) as target:
        for file, name in zip(files, names):
            target.write(file, name)
    return names


def unpack(archive: str, folder: str, single_name: str | None) -> str:
    """Unzips into the folder, or copies the archive there as `single_name`. Gives the folder."""
    folder = os.path.abspath(os.path.expanduser(folder))
    os.makedirs(folder, exist_ok=True)
    if single_name:
        shutil.copyfile(archive, _destination(folder, single_name))
        return folder
    try:
        with zipfile.ZipFile(archive) as source:
            for entry in source.infolist():
                if not entry.is_dir():
                    path = _destination(folder, entry.filename)
                    with source.open(entry) as data, open(path, "xb") as target:
                        shutil.copyfileobj(data, target, 1 << 20)
    except zipfile.BadZipFile as error:
        raise ValueError(f"the artifact is damaged: {error}") from None
    return folder


def sha256(archive: str) -> str:
    return digest_of(archive).hex()


def merge(parts: list[str], archive: str) -> None:
    """Joins zips. Of two files with one name, the later stays."""
    seen = set()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as target:
        for part in reversed(parts):
            with zipfile.ZipFile(part) as source:
                for entry in source.infolist():
                    if (name := entry.filename) not in seen and not entry.is_dir():
                        seen.add(name)
                        copy = target.open(name, "w", force_zip64=True)
                        with source.open(entry) as data, copy:
                            shutil.copyfileobj(data, copy, 1 << 20)


def _destination(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    parent = os.path.realpath(os.path.dirname(path))
    if not is_within(parent, os.path.realpath(folder)) or os.path.basename(path) in ("", ".", ".."):
        raise ValueError(f'the artifact holds "{name}", which would land outside {folder}')
    path = os.path.join(parent, os.path.basename(path))
    os.makedirs(parent, exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)
    return path
