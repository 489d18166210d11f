"""What a repository's jobs download, kept for its next run: tools' caches, and the tool cache."""

import contextlib
import glob
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.removal import remove_tree

# Where jobs see them. It is always the same, as pre-commit stores real paths in what gets cached.
DOWNLOADS = "/hotlap-downloads"
KEPT_TOOLS = "tools"
TOOLS_VIEW = f"{DOWNLOADS}/tool-cache"  # copy-on-write, so that `npm install -g` does not last

# Where each tool downloads to, under the user's cache folder, and the variable that moves it.
_IN_CACHE_HOME = {
    "pip": "PIP_CACHE_DIR",
    "uv": "UV_CACHE_DIR",
    "huggingface/hub": "HF_HOME",
    "huggingface/datasets": "HF_HOME",
    "torch": "TORCH_HOME",
    "ccache": "CCACHE_DIR",
    "pre-commit": "PRE_COMMIT_HOME",
}
CONDA_VARIABLE = "CONDA_PKGS_DIRS"
CACHE_VARIABLES = {
    *_IN_CACHE_HOME.values(),
    *("HF_HUB_CACHE", "HF_DATASETS_CACHE", "XDG_CACHE_HOME", "NPM_CONFIG_CACHE", CONDA_VARIABLE),
}
# Unpacked sources stay the job's own. The lock makes jobs take turns at the rest.
_CARGO = ("registry/index", "registry/cache", "git/db", ".package-cache")
# Built-in actions make these afresh, and jobs install packages into them.
_BUILT_IN_TOOLS = ("Python", "pypy", "graalpy", "uv")
_LOCAL_WHEEL_SECONDS = 24 * 60 * 60


def cache_paths(env: Mapping[str, str], moved: set[str]) -> dict[str, str]:
    """Where tools look for each cache, by its name. `moved` variables lead to a shared path."""
    home = env["HOME"]
    paths = {
        name: f"{home}/.cache/{name}"
        for name, variable in _IN_CACHE_HOME.items()
        if moved.isdisjoint((variable, "XDG_CACHE_HOME"))
    }
    paths |= {} if "NPM_CONFIG_CACHE" in moved else {"npm": f"{home}/.npm/_cacache"}
    paths |= {} if CONDA_VARIABLE in moved else {"conda": f"{home}/.conda/pkgs"}
    cargo = env.get("CARGO_HOME") or f"{home}/.cargo"
    paths |= {f"cargo/{name}": f"{cargo}/{name}" for name in _CARGO}
    return {name: os.path.realpath(path) for name, path in paths.items()}


def kept_models(downloads: str) -> list[str]:
    """The names of models and data sets, which later steps may use without fetching them."""
    patterns = ("huggingface/*/*", "torch/hub/checkpoints/*")
    return [name for one in patterns for name in glob.glob(one, root_dir=downloads)]


def local_wheels(downloads: str) -> Iterator[str]:
    """Where jobs would see the wheels that pip has built from files, as from the project's sdist.

    pip knows them only by the file's path, which is the same in every run. They are to be hidden,
    since a running job may be about to install one. Old ones are removed.
    """
    if not os.path.isdir(f"{downloads}/pip/wheels"):
        return
    for origin in Path(downloads).glob("pip/wheels/*/*/*/*/origin.json"):
        with contextlib.suppress(OSError):
            if origin.is_file() and b'"url": "file:' in origin.read_bytes():
                # A job may have left a link that leads elsewhere.
                is_own = origin.resolve().is_relative_to(os.path.realpath(downloads))
                if is_own and origin.stat().st_mtime < time.time() - _LOCAL_WHEEL_SECONDS:
                    remove_tree(origin.parent)
                else:
                    yield f"{DOWNLOADS}/{origin.parent.relative_to(downloads)}"


def make_cache(path: Path) -> None:
    is_lock = path.name == _CARGO[-1]
    (path.parent if is_lock else path).mkdir(parents=True, exist_ok=True)
    if is_lock:
        path.touch()


def link_kept_tools(downloads: str, folder: JobFolder) -> bool:
    """Lays them out as @actions/tool-cache does. Says whether there are any."""
    if not os.path.isdir(f"{downloads}/{KEPT_TOOLS}"):
        return False
    kept = Path(downloads, KEPT_TOOLS)
    names = [path.relative_to(kept) for path in kept.glob("*/*/*")]
    if not os.listdir(folder.tools):  # A resumed job has its own.
        for name in names:
            (folder.tools / name).parent.mkdir(parents=True, exist_ok=True)
            (folder.tools / name).symlink_to(Path(TOOLS_VIEW, name))
            (folder.tools / f"{name}.complete").touch()
    return bool(names)


def complete_tools(folder: JobFolder) -> set[str]:
    """Those that actions have put in the job's tool cache, each as TOOL/VERSION/ARCHITECTURE."""
    with contextlib.suppress(OSError):
        marks = (mark.relative_to(folder.tools) for mark in folder.tools.glob("*/*/*.complete"))
        return {str(one.with_suffix("")) for one in marks if one.parts[0] not in _BUILT_IN_TOOLS}
    return set()
