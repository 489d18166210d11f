"""Finds what a failed step has left that pip or setuptools would take in place of an edit."""

import contextlib
import os
import re
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

_HEADER = re.compile(r".*\.(h|H|hh|hpp|hxx|h\+\+|cuh|def|inc|inl|ipp|tcc|tpp|txx|pxd|pxi)")
# In the workspace or RUNNER_TEMP, less the folders in which tools keep theirs.
_BUILT_WHEEL = re.compile(r"(?!.*(/\.|/site-packages/|/setup-uv-cache/))work/(?!_tool/).*\.whl")
_SETUPTOOLS_OBJECT = re.compile(r"(.*/build/temp\.[^/]*)/.*\.o")


def stale_build(files: Mapping[str, str], edited: Collection[str], work: str) -> str:
    """What kind it is, if there is any. Some file has been `edited`.

    `files` has the machine's path of each, by its name. `work` is as the job sees it.
    """
    if any(_BUILT_WHEEL.fullmatch(n) or _installs_wheel(n, files[n], work) for n in files):
        return "a wheel"  # pip passes over one whose version is installed.
    builds = {found[1] for name in files if (found := _SETUPTOOLS_OBJECT.fullmatch(name))}
    ignores_headers = any(f"{folder}/.ninja_deps" not in files for folder in builds)
    if ignores_headers and any(map(_HEADER.fullmatch, edited)):
        return "a build of your old headers"
    return ""


def _installs_wheel(name: str, path: str, work: str) -> bool:
    """Whether it is the record of one from the job's folder. tox installs its own in any case."""
    if name.endswith(".dist-info/direct_url.json") and "/.tox/" not in name:
        with contextlib.suppress(OSError):
            record = Path(path).read_bytes() if stat.S_ISREG(os.lstat(path).st_mode) else b""
            return os.fsencode(f'"file://{work}/') in record and b'.whl"' in record
    return False
