"""Finds Python interpreters, and makes a throwaway installation of one."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import shlex
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_NAME = re.compile(r"(python|pypy|graalpy)(\d(\.\d+)?t?)?")
_PROBE = """
import json, platform, sys, sysconfig
try:
    import _ssl
except ImportError:
    _ssl = None
print(json.dumps({
    "version": platform.python_version(),
    "implementation": platform.python_implementation().lower(),
    "freethreaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    "has_ssl": bool(_ssl),
    "executable": getattr(sys, "_base_executable", sys.executable),
    "base": getattr(sys, "base_prefix", sys.prefix),
    "paths": sysconfig.get_paths(),
}))
"""
_PIP_SCRIPT = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys
from pip._internal.cli.main import main
sys.exit(main())
"""
# pip refuses `--user` in a virtual environment that is cut off from the system's packages. So it is
# made with them, and this line of a .pth file takes them away again.
_ONLY_OWN_PACKAGES = (
    "import site, sys; site.getsitepackages = "
    "lambda prefixes=None, real=site.getsitepackages, own=sys.prefix: real([own])\n"
)

Interpreter = dict[str, Any]


def find(folders: list[str]) -> list[Interpreter]:
    """Every interpreter in the folders (which may be patterns) that starts here."""
    found = (path for folder in folders for path in sorted(glob.glob(os.path.join(folder, "*"))))
    named = (path for path in found if _NAME.fullmatch(os.path.basename(path)))
    with ThreadPoolExecutor(8) as pool:
        probed = pool.map(_probe, dict.fromkeys(map(os.path.realpath, named)))
    return [interpreter for interpreter in probed if interpreter]


def install(interpreter: Interpreter, prefix: str) -> bool:
    """Makes the installation. Says whether it has pip, which not every Python brings."""
    python = os.path.join(prefix, "bin", "python")
    try:
        _clone(interpreter, prefix)
        made = _probe(python)
    except OSError:
        made = None
    if not _is_self_contained(made, prefix):
        # Debian's and Apple's builds cannot be moved, so they get a virtual environment.
        shutil.rmtree(prefix, ignore_errors=True)
        options = ["--without-pip", "--system-site-packages"]
        venv = [interpreter["executable"], "-I", "-m", "venv", *options, prefix]
        done = subprocess.run(venv, capture_output=True, text=True, check=False)
        made = _probe(python)
        if made is None:
            raise ValueError(f"cannot make a Python environment: {done.stdout}{done.stderr}")
        with open(os.path.join(made["paths"]["purelib"], "_only_own_packages.pth"), "w") as file:
            file.write(_ONLY_OWN_PACKAGES)
    assert made
    return _add_pip(interpreter, python, made["paths"]["purelib"])


def make_user_base(prefix: str, home: str) -> str:
    """With it, `pip install --user` puts commands in ~/.local/bin, and packages in `prefix`."""
    user_base, commands = os.path.join(prefix, "user"), os.path.join(home, ".local", "bin")
    link = os.path.join(user_base, "bin")
    try:
        os.makedirs(commands, exist_ok=True)
    except OSError:  # Home is read-only.
        return prefix
    os.makedirs(user_base, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):  # A restored cache may hold another home's link.
        os.unlink(link)
    os.symlink(commands, link)
    return user_base


def _probe(executable: str) -> Interpreter | None:
    try:
        answer = subprocess.check_output(
            [executable, "-E", "-s", "-B", "-c", _PROBE], stderr=subprocess.DEVNULL, cwd="/"
        )
        interpreter: Interpreter = json.loads(answer.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.CalledProcessError):
        return None
    return interpreter


def _is_self_contained(made: Interpreter | None, prefix: str) -> bool:
    scripts = made and os.path.realpath(made["paths"]["scripts"])
    return scripts == os.path.realpath(os.path.join(prefix, "bin"))


def _clone(interpreter: Interpreter, prefix: str) -> None:
    """A real prefix, as on GitHub: `uv pip install --system` and CMake pass over a virtual one."""
    base, stdlib = interpreter["base"], interpreter["paths"]["stdlib"]
    if base in ("/usr", "/"):
        # A copy of Debian's would also refuse ensurepip, and add local/ to pip's --prefix.
        raise OSError("the system's Python shares its prefix with everything else")
    own_stdlib = os.path.join(prefix, os.path.relpath(stdlib, base))
    os.makedirs(os.path.join(own_stdlib, "site-packages"))
    _link_entries(stdlib, own_stdlib)
    # coverage.py follows those links, and leaves a module out only if it is then in the folder
    # that one of sysconfig's schemes has for the standard library. This is the "home" scheme's.
    os.makedirs(os.path.join(prefix, "lib"), exist_ok=True)
    os.symlink(stdlib, os.path.join(prefix, "lib", "python"))
    _link_entries(os.path.dirname(stdlib), os.path.dirname(own_stdlib))
    include = interpreter["paths"]["include"]
    _link_entries(include, os.path.join(prefix, os.path.relpath(include, base)))
    os.makedirs(os.path.join(prefix, "bin"))
    # A copy, because Python looks for its prefix above the real place of its executable.
    executable = os.path.realpath(interpreter["executable"])
    name = os.path.basename(executable)
    shutil.copy(executable, os.path.join(prefix, "bin", name))
    for library in glob.glob(os.path.join(glob.escape(os.path.dirname(executable)), "lib*")):
        os.symlink(library, os.path.join(prefix, "bin", os.path.basename(library)))
    for alias in _names("python", interpreter) - {name}:
        os.symlink(name, os.path.join(prefix, "bin", alias))
    for alias in _names("python", interpreter) if os.path.exists(f"{executable}-config") else ():
        os.symlink(f"{executable}-config", os.path.join(prefix, "bin", f"{alias}-config"))


def _link_entries(source: str, target: str) -> None:
    os.makedirs(target, exist_ok=True)
    for name in os.listdir(source) if os.path.isdir(source) else ():
        if name != "EXTERNALLY-MANAGED" and not os.path.lexists(os.path.join(target, name)):
            os.symlink(os.path.join(source, name), os.path.join(target, name))


def _names(program: str, interpreter: Interpreter) -> set[str]:
    major, minor = interpreter["version"].split(".")[:2]
    return {program, f"{program}{major}", f"{program}{major}.{minor}"}


def _add_pip(interpreter: Interpreter, python: str, site_packages: str) -> bool:
    """Unzips the wheels that ensurepip would take seconds to install."""
    bundled = os.path.join(glob.escape(interpreter["paths"]["stdlib"]), "ensurepip", "_bundled")
    wheels = glob.glob(f"{bundled}/*.whl") or [
        wheel
        for name in ("pip", "setuptools")
        for wheel in glob.glob(f"/usr/share/python*-wheels/{name}-*.whl")[:1]
    ]
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site_packages)
    if not os.path.isdir(os.path.join(site_packages, "pip")):
        return False
    script = _PIP_SCRIPT.format(python=shlex.quote(python))
    if not os.path.exists(os.path.join(site_packages, "pip/_internal/cli/main.py")):
        script = script.replace("pip._internal.cli.main", "pip._internal")
    for name in _names("pip", interpreter):
        path = os.path.join(os.path.dirname(python), name)
        with open(path, "w") as file:
            file.write(script)
        os.chmod(path, 0o755)
    return True
