"""Tells the files that show a Python package to have been built or installed from a job's source.

pip passes over a wheel whose version is installed, and setuptools over an edited header.
"""

import contextlib
import os
import re
import stat
from pathlib import Path

_EDITABLE = re.compile(rb'"editable": ?true')


def is_own_package(name: str, path: str, work: str) -> bool:
    """`name` is the file's path without the state folder's. `work` is as the job sees it."""
    if name.endswith(".whl"):  # Tools keep their own in hidden folders and among their modules.
        return "/." not in name and "/site-packages/" not in name
    if name.endswith(".dist-info/direct_url.json") and "/.tox/" not in name:  # tox always installs.
        with contextlib.suppress(OSError):
            record = Path(path).read_bytes() if stat.S_ISREG(os.lstat(path).st_mode) else b""
            return os.fsencode(f'"file://{work}/') in record and not _EDITABLE.search(record)
    return False
