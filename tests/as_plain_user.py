"""as_plain_user.py SCRATCH COMMAND...: gives SCRATCH to a plain user, and runs COMMAND as that user.

Root's Python and pytest's folders lie under folders that only root may enter. In a mount namespace
of its own, each such folder is replaced by an open one that holds just what is needed.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hotlap.sandbox.inside import linux

NOBODY = 65534
FUSE = "/dev/fuse"


def open_the_way_to(paths):
    linux.unshare(linux.NEW_MOUNTS)
    linux.mount("none", "/", flags=linux.SLAVE_ALL)
    for path in paths:
        for folder in reversed(path.parents):
            if not folder.stat().st_mode & 0o001:
                names = {one.relative_to(folder).parts[0] for one in paths if folder in one.parents}
                kept = {name: os.open(folder / name, os.O_PATH) for name in names}
                linux.mount("tmpfs", str(folder), "tmpfs", options="mode=755")
                for name, file in kept.items():
                    (folder / name).mkdir()
                    linux.mount(f"/proc/self/fd/{file}", str(folder / name), flags=linux.BIND_ALL)


def open_fuse():
    """As udev does on an ordinary machine. A container or a bare virtual machine has no udev."""
    if os.path.exists(FUSE) and not (device := os.stat(FUSE)).st_mode & 0o002:
        with tempfile.TemporaryDirectory() as folder:
            linux.mount("tmpfs", folder, "tmpfs")
            os.mknod(node := f"{folder}/fuse", device.st_mode, device.st_rdev)
            os.chmod(node, 0o666)
            linux.mount(node, FUSE, flags=linux.BIND_ALL)
            subprocess.run(["/bin/umount", folder], check=True)


def main():
    scratch, here = Path(sys.argv[1]), os.getcwd()
    for folder, _, files in os.walk(scratch):
        for path in (folder, *(os.path.join(folder, name) for name in files)):
            # A job may be running there, and a kept one has what its containers wrote as root.
            if "/state/work/" not in path and "/remains-" not in path:
                with contextlib.suppress(FileNotFoundError):
                    os.lchown(path, NOBODY, NOBODY)
    wanted = [scratch, sys.prefix, sys.base_prefix, Path(__file__).parent, os.environ["PYENV_ROOT"]]
    wanted += os.environ.get("PLAIN_USER_REACHES", "").split(":")
    open_the_way_to([Path(path).resolve() for path in wanted if path and os.path.isdir(path)])
    open_fuse()
    os.chdir(here)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execvpe(sys.argv[2], sys.argv[2:], os.environ | {"USER": "nobody", "LOGNAME": "nobody"})


if __name__ == "__main__":
    main()
