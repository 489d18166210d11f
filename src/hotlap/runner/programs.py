"""Where the machine has the programs that actions need."""

import glob
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from hotlap.runner.resources import Machine
from hotlap.sandbox.target import own_python


def find_node(path: str) -> str | None:
    """As on GitHub, a Node that a step puts on PATH is not the one that runs actions."""
    found = shutil.which("node", path=path) or shutil.which("nodejs", path=path)
    return found and os.path.realpath(found)


def own_uv() -> str:
    import uv

    return os.path.realpath(uv.find_uv_bin())


def interpreter_folders(machine: Machine) -> list[str]:
    """Folders that hold whole Python installations, one in each. The last is Hotlap's own."""
    return _installations(machine.env, machine.home)


def _installations(env: Mapping[str, str], state: Path) -> list[str]:
    home = Path(env["HOME"])
    data = Path(env.get("XDG_DATA_HOME", home / ".local/share"))
    return [
        f"{env.get('PYENV_ROOT', home / '.pyenv')}/versions",
        env.get("UV_PYTHON_INSTALL_DIR", str(data / "uv/python")),
        str(state / "pythons"),
    ]


def python_search_path(env: Mapping[str, str], state: Path, path: str) -> list[str]:
    """Patterns for all the folders in which setup-python looks."""
    on_path = [folder for folder in path.split(os.pathsep) if not folder.endswith("/shims")]
    installed = [f"{glob.escape(folder)}/*/bin" for folder in _installations(env, state)]
    return [*installed, *map(glob.escape, [*on_path, os.path.dirname(own_python())])]
