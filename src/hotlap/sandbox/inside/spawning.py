"""Starts a command in a session of its own. Whoever calls this must wait for the process."""

from __future__ import annotations

import os


def _can_spawn_a_session() -> bool:
    """The Pythons of conda and uv cannot, as they are built for old C libraries."""
    try:
        os.posix_spawn("", ["nothing"], {}, setsid=True)
    except NotImplementedError:
        return False
    except OSError:
        pass
    return True


_IS_DIRECT = _can_spawn_a_session()
if not _IS_DIRECT:
    import subprocess  # It would add a third to the start of every other launcher.


def spawn(argv: list[str], env: dict[str, str], output: int) -> int:
    """The process id. Both its output streams go to that file descriptor."""
    # With its whole path as its name, as on GitHub.
    argv = [_locate(argv[0], env.get("PATH", os.defpath)), *argv[1:]]
    if _IS_DIRECT:
        streams = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
        return os.posix_spawn(argv[0], argv, env, file_actions=streams, setsid=True)
    process = subprocess.Popen(
        argv,
        env=env,
        stdout=output,
        stderr=output,
        close_fds=False,
        start_new_session=True,
    )
    process.returncode = 0  # or subprocess would wait for it, and take its status from the caller
    return process.pid


def _locate(program: str, path: str) -> str:
    if "/" in program:
        return program
    for folder in path.split(os.pathsep):
        candidate = f"{folder or '.'}/{program}"
        if os.access(candidate, os.X_OK) and not os.path.isdir(candidate):
            return candidate
    raise FileNotFoundError(2, "it is not on PATH; install it, or add its folder to GITHUB_PATH")
