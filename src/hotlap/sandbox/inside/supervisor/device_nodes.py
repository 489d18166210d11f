"""Takes other jobs' device nodes out of a sandbox's /dev, for good.

They must be missing, and not covered: ROCr skips a GPU only if opening it gives ENOENT or EPERM.
And /dev must be read-only, since NVIDIA's libraries make missing nodes again when they can.
"""

from __future__ import annotations

import contextlib
import os

from .. import linux


def is_node(path: str) -> bool:
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")


def remove(root: str, nodes: list[str], *, is_copy: bool) -> None:
    """`is_copy`: /dev is an overlay, in which the nodes may be marked as deleted already."""
    paths = {root + node for node in nodes}
    if not is_copy or any(map(os.path.lexists, paths)):
        _remake(f"{root}/dev", paths)
    linux.make_read_only(f"{root}/dev", recursive=False)


def _remake(folder: str, left_out: set[str]) -> None:
    old = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        linux.mount("tmpfs", folder, "tmpfs", options="mode=755")
        _fill(folder, f"/proc/self/fd/{old}", left_out)
    finally:
        os.close(old)
    # The machine's ptmx works only beside its own pts, so the job gets terminals of its own.
    os.makedirs(f"{folder}/pts", exist_ok=True)
    linux.mount("devpts", f"{folder}/pts", "devpts", options="newinstance,ptmxmode=0666,mode=620")
    os.symlink("pts/ptmx", f"{folder}/ptmx")


def _fill(folder: str, old: str, left_out: set[str]) -> None:
    for entry in os.scandir(old):
        path = f"{folder}/{entry.name}"
        if path in left_out or entry.name in ("pts", "ptmx"):
            continue
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), path)
            elif any(one.startswith(f"{path}/") for one in left_out):
                os.mkdir(path)
                _fill(path, entry.path, left_out)
            else:
                os.mkdir(path) if entry.is_dir() else os.mknod(path)
                linux.mount(entry.path, path, flags=linux.BIND_ALL)
