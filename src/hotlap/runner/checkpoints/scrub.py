"""Takes the secrets out of a failed job's folder before that is kept."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hotlap.runner.steps.state import CheckoutRecord
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.host_environment import passwords_in
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.mounts import Sandbox, written_folders
from hotlap.sandbox.removal import remove_tree

_LOGIN_LINE = re.compile(rb'^\s*extraheader = "?AUTHORIZATION: basic .*\n', re.MULTILINE)


def scrub(folder: JobFolder, sandbox: Sandbox | None, checkouts: Iterable[CheckoutRecord]) -> None:
    """Removes every file of Hotlap's own that may hold a secret. The job's processes are gone."""
    own = (folder.job_dir, folder.transfers, folder.command_files, folder.event_file.parent)
    for path in (*own, *folder.temp.glob("script-[0-9]*"), *_logins(sandbox, folder)):
        if _lies_in(path.parent, folder):
            _remove(path)
    for checkout in checkouts:
        _remove_credentials(checkout, folder)


def _logins(sandbox: Sandbox | None, folder: JobFolder) -> Iterator[Path]:
    """The sandbox's copies of git's settings keep the password of a proxy."""
    texts = (mount for mount in (sandbox.mounts if sandbox else ()) if mount.kind == "text")
    for mount in (one for one in texts if passwords_in({one.path: one.source})):
        yield from folder.layer.glob("text-*")
        for top, upper in written_folders(folder.layer).items():
            if is_within(mount.path, top):
                yield Path(upper, os.path.relpath(mount.path, top))


def _remove_credentials(checkout: CheckoutRecord, folder: JobFolder) -> None:
    config = folder.workspace / checkout.path / ".git/config"
    if _lies_in(config, folder) and config.is_file():
        public, count = _LOGIN_LINE.subn(b"", config.read_bytes())
        if count:
            config.write_bytes(public)


def _lies_in(path: Path, folder: JobFolder) -> bool:
    """The job may have left a link that leads elsewhere."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder.slot))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    if os.path.lexists(path):
        path.unlink()  # This raises for a folder that would not go, and then nothing is kept.
