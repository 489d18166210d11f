"""Says how to get a sandbox on a machine that has refused one."""

import os
import re
import sys
from pathlib import Path

from hotlap.sandbox.target import own_python

_OLDEST_KERNEL = (5, 12)
_APPARMOR = """\
AppArmor keeps programs without a profile from using user namespaces. Have root install this one,
which allows them to all that runs on this Python:

sudo tee /etc/apparmor.d/hotlap <<'END'
abi <abi/4.0>,
include <tunables/global>
profile hotlap "{python}" flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser -r /etc/apparmor.d/hotlap"""
_CONTAINER = """\
Hotlap is in a container, which must let it mount. Start that with `--privileged`, or with
`--cap-add SYS_ADMIN --security-opt seccomp=unconfined --security-opt apparmor=unconfined
--security-opt systempaths=unconfined`. In a disposable container, `--isolation none` will do."""
# By sysctl: a value that allows user namespaces, where 0 forbids them.
_SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}


def sandbox_fix(root: Path = Path("/")) -> str:
    """Nothing if the cause is not a known one. `root` is where the machine's files are read."""

    def setting(name: str) -> str:
        file = root / "proc/sys" / name.replace(".", "/")
        return file.read_text().strip() if os.access(file, os.R_OK) else ""

    if sys.platform != "linux":
        return ""
    release = setting("kernel.osrelease")
    if release and tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        return f"Linux {release} is too old. Have root install 5.12 or newer."
    if any(
        (root / mark).exists()
        for mark in (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
    ):
        return _CONTAINER
    if not os.geteuid():
        return ""
    for name, value in _SWITCHES.items():
        if setting(name) == "0":
            command = f"echo {name}={value} | sudo tee /etc/sysctl.d/60-hotlap.conf"
            return f"User namespaces are off. Have root run:\n\n{command} && sudo sysctl --system"
    if setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR.format(python=own_python())
    return ""


def with_fix(message: str) -> str:
    return f"{message}\n{sandbox_fix()}".rstrip()
