"""Gives containers Hotlap and the host's Python, Node and uv, whatever their images have.

They are mounted read-only under /__e with the host's libraries, and started by the host's loader.
"""

import os
import re
import site
import sys
from collections.abc import Iterable
from functools import cache

from hotlap.common.deadlines import QUESTION_SECONDS, run_within
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.target import SANDBOX_PACKAGE, own_python

EXTERNALS = "/__e"
IS_POSSIBLE = sys.platform == "linux"  # Elsewhere, the host's programs are not Linux programs.
# Debian's Node reads parts of itself from here.
_AT_THEIR_OWN_PATHS = ("/usr/share/nodejs",)


def mounts(programs: Iterable[str], under: str = EXTERNALS) -> list[str]:
    paths = {str(SANDBOX_PACKAGE.parent), *_library_folders()}
    for program in (own_python(), *programs) if IS_POSSIBLE else ():
        loader, folders = _linkage(program)
        paths |= {program, *folders, *filter(None, [loader])}
    paths |= {os.path.realpath(os.path.dirname(os.__file__))} if IS_POSSIBLE else set()
    outermost = (p for p in paths if not any(p != up and is_within(p, up) for up in paths))
    own = (path for path in _AT_THEIR_OWN_PATHS if os.path.isdir(path))
    return [*(f"{p}:{under}{p}:ro" for p in sorted(outermost)), *(f"{p}:{p}:ro" for p in own)]


def with_host_libraries(program: str, under: str = EXTERNALS) -> list[str]:
    if not IS_POSSIBLE:
        return ["python3" if program == own_python() else os.path.basename(program)]
    loader, folders = _linkage(program)
    if not loader:
        return [under + program]
    libraries = ":".join(under + folder for folder in folders)
    return [under + loader, "--library-path", libraries, under + program]


def hotlap_command(python: str, under: str = EXTERNALS) -> list[str]:
    """`python` is a script that starts the host's Python, which cannot start itself."""
    folders = [under + str(one) for one in (*_library_folders(), SANDBOX_PACKAGE.parents[1])]
    settings = f"import sys; sys.path += {folders!r}; sys.executable = {python!r}"
    return [python, "-I", "-S", "-c", f"{settings}; from hotlap.cli.main import main; main()"]


def _library_folders() -> list[str]:
    """Where Hotlap's dependencies are installed."""
    known = {*site.getsitepackages(), site.getusersitepackages()}
    return [folder for folder in sys.path if folder in known and os.path.isdir(folder)]


@cache
def _linkage(program: str) -> tuple[str, list[str]]:
    """The program's loader and the folders of its libraries. A static program has neither."""
    listed = run_within(QUESTION_SECONDS, ["ldd", program], text=True).stdout
    loaders = re.findall(r"(/\S*/ld-[^/\s]+) \(0x", listed)
    folders = (os.path.dirname(path) for path in re.findall(r"=> (/.+) \(0x", listed))
    loader = os.path.realpath(loaders[0]) if loaders else ""
    return loader, list(dict.fromkeys(map(os.path.realpath, folders)))
