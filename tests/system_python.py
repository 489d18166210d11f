"""The distribution's Python with the tests' packages, on which a plain user's Hotlap runs."""

import fcntl
import os
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import uv


@cache
def system_python():
    """The tests' own Python if the system has none of its version, since wheels are built for one."""
    name = f"python{sysconfig.get_python_version()}"
    if not os.path.exists(system := f"/usr/bin/{name}") or sys.prefix == sys.base_prefix:
        return sys.executable
    venv = Path(sys.prefix, "system")
    with open(f"{venv}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (packages := venv / "lib" / name / "site-packages").is_symlink():
            subprocess.run([system, "-m", "venv", "--clear", "--without-pip", venv], check=True)
            (venv / "bin/uv").symlink_to(uv.find_uv_bin())
            packages.rmdir()
            packages.symlink_to(sysconfig.get_path("purelib"))
    return str(venv / "bin/python")


def without_own_pythons(search_path):
    """Without pyenv's and those of virtual environments, so that `python3` is the system's."""

    def is_own(folder):
        is_base = folder == f"{sys.base_prefix}/bin" != "/usr/bin"
        return is_base or folder.endswith("/shims") or os.path.exists(f"{folder}/../pyvenv.cfg")

    return os.pathsep.join(one for one in search_path.split(os.pathsep) if not is_own(one))
