"""Where the machine has the programs that actions need."""

import os
import shutil
from pathlib import Path

from hotlap.runner.resources import Machine


def find_node(path: str) -> str | None:
    """As on GitHub, a Node that a step puts on PATH is not the one that runs actions."""
    found = shutil.which("node", path=path) or shutil.which("nodejs", path=path)
    return found and os.path.realpath(found)


def own_uv() -> str:
    import uv

    return os.path.realpath(uv.find_uv_bin())


def interpreter_folders(machine: Machine) -> list[str]:
    """Folders that hold whole Python installations, one in each. The last is Hotlap's own."""
    home = Path(machine.env["HOME"])
    data = Path(machine.env.get("XDG_DATA_HOME", home / ".local/share"))
    return [
        f"{machine.env.get('PYENV_ROOT', home / '.pyenv')}/versions",
        machine.env.get("UV_PYTHON_INSTALL_DIR", str(data / "uv/python")),
        str(machine.home / "pythons"),
    ]
