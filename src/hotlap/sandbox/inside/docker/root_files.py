"""Gives a plain user the files that the job's containers wrote as root in the job's folder."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable
from functools import partial

from ..paths import is_within, translate
from ..wrapped_job import WrappedJob
from .options import LABEL

_EMPTY_TAR = bytes(10240)
_SYSTEM_FOLDERS = ("/usr", "/bin", "/lib", "/lib64", "/nix")


def reclaim_files(job: WrappedJob, paths: list[str]) -> None:
    """Paths outside the job's folder are left as they are."""
    if job.facts["docker"] and job.recorded("docker-used"):
        folder = os.path.realpath(job.facts["folder"])
        trees = {with_locked_parents(_on_host(job, path), folder) for path in paths}
        own = [tree for tree in trees if is_within(tree, folder) and os.path.lexists(tree)]
        if own:
            chown_as_root(partial(_ask, job.facts["docker"]), job.facts["id"], folder, own)


def _on_host(job: WrappedJob, path: str) -> str:
    path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    path = os.path.normpath(path)
    return translate(path, job.facts["real_paths"]) or path


def with_locked_parents(path: str, folder: str) -> str:
    """To remove a file, one must be able to write to the folder that holds it."""
    while is_within(parent := os.path.dirname(path), folder) and not os.access(parent, os.W_OK):
        path = parent
    return path


def _ask(*argv: str, data: bytes = b"") -> bool:
    return not subprocess.run(argv, input=data, capture_output=True, check=False).returncode


def chown_as_root(
    docker: Callable[..., object], job: str, folder: str, trees: list[str], *options: str
) -> None:
    """Gives the trees, which lie in `folder`, to its owner. `job` is the job's id."""
    program = os.path.realpath(shutil.which("chown", path=os.defpath) or "/bin/chown")
    inside = (f"/job/{os.path.relpath(tree, folder)}" for tree in trees)
    # Not the user's id: a rootless daemon knows the user by another.
    chown = [program, "-RhP", *options, "--reference=/job", *inside]
    run_as_root(docker, f"{job}-{os.getpid()}", folder, chown, f"--label={LABEL}={job}")


def run_as_root(
    docker: Callable[..., object], tag: str, folder: str, command: list[str], *options: str
) -> None:
    """Runs a program of the host's in an empty image, since no other image is sure to be here.

    It sees `folder` as /job. `docker` runs a Docker command, and gives something false on failure.
    """
    image = f"hotlap-clean-up:{tag}"
    mounts = [f"--volume={path}:{path}:ro" for path in _SYSTEM_FOLDERS if os.path.exists(path)]
    mounts.append(f"--volume={folder}:/job")
    if docker("import", "-", image, data=_EMPTY_TAR):
        docker("run", "--rm", "--network=none", *options, *mounts, image, *command)
        docker("rmi", image)
