"""Has the kernel kill a job's commands first when memory runs out, and Hotlap last."""

from __future__ import annotations

import contextlib
import os

# The supervisor comes second, since its end frees what a job has left in /dev/shm.
_COMMAND_SCORE, _SUPERVISOR_SCORE = b"1000", b"800"


class OomScore:
    """A command inherits the score that the supervisor has within a `with` block."""

    def __init__(self) -> None:
        try:
            self._file = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        except OSError:  # It is not Linux.
            self._file = -1
        self._set(_SUPERVISOR_SCORE)

    def __enter__(self) -> None:
        self._set(_COMMAND_SCORE)

    def __exit__(self, *_: object) -> None:
        self._set(_SUPERVISOR_SCORE)

    def _set(self, score: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self._file, score)


def shared_memory_used() -> int:
    """Bytes in a sandbox's own /dev/shm. The first process of a sandbox has the id 1."""
    if os.getpid() != 1 or not os.path.ismount("/dev/shm"):
        return 0
    facts = os.statvfs("/dev/shm")
    return (facts.f_blocks - facts.f_bfree) * facts.f_frsize
