"""A real file system that is small enough to fill."""

import contextlib
import os
import subprocess

import pytest


class SmallDisk:
    def __init__(self, folder):
        self._filler = folder / "someone-elses"

    def fill(self):
        with self._filler.open("ab", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(1 << 16))

    def free(self):
        self._filler.unlink(missing_ok=True)


@contextlib.contextmanager
def small_disk(folder, size="48M"):
    folder.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "small", folder]
    if os.geteuid() or subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("needs root")
    try:
        yield SmallDisk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
