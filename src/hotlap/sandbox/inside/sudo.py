"""`sudo` in a sandbox. For a plain user it gives root's powers over the job's own system only."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys

from .arguments import Arguments
from .docker.root_files import reclaim_files
from .wrapped_job import WrappedJob, exec_program

_SUDO_VALUED = """-u --user -g --group -C --close-from -D --chdir -h --host -p --prompt -R --chroot
    -T --command-timeout -U --other-user"""
_ON_FILES = ("rm", "rmdir", "mv", "chown", "chgrp", "chmod")
_PACKAGE_MANAGERS = ("apt", "apt-get", "aptitude", "dpkg", "yum", "dnf", "rpm", "zypper")
_ADMIN_PATH = ("/usr/local/sbin", "/usr/sbin", "/sbin")
_SYSTEM_SETTINGS = {
    # apt checks that it has really become `_apt`.
    "/etc/apt/apt.conf.d/00hotlap": (0o644, 'APT::Sandbox::User "root";\n'),
    # A package must not ask the machine's service manager to start anything.
    "/usr/sbin/policy-rc.d": (0o755, "#!/bin/sh\nexit 101\n"),
}
# Packages' scripts read these, which only the real root may. The job gets empty ones.
_UNREADABLE = ("/etc/shadow", "/etc/gshadow", "/var/cache/debconf/passwords.dat")


def run_sudo(job: WrappedJob, words: list[str]) -> None:
    """Unlike the real one, it keeps PATH, so that `sudo docker` still finds the job's wrapper."""
    arguments = Arguments(words, valued=_SUDO_VALUED, interspersed=False)
    command = arguments.operands
    while command and re.match(r"\w+=", command[0]):
        name, _, value = command.pop(0).partition("=")
        os.environ[name] = value
    if arguments.values("-s", "--shell", "-i", "--login"):
        command = ["bash", "-c", shlex.join(command)] if command else ["bash"]
    if not command:
        return  # such as `sudo -v`, which only checks that sudo may be used
    for folder in arguments.values("-D", "--chdir"):
        os.chdir(folder)
    path = os.environ.get("PATH", os.defpath).split(":")
    os.environ["PATH"] = ":".join([*path, *(one for one in _ADMIN_PATH if one not in path)])
    users = [user for user in arguments.values("-u", "--user") if user not in ("root", "#0")]
    if job.facts["is_root"]:
        exec_program(["runuser", "-u", users[-1], "--", *command] if users else command)
    name = os.path.basename(command[0])
    if name in _ON_FILES and os.geteuid():
        reclaim_files(job, Arguments(command[1:]).operands)
    if name != "docker":  # The daemon has the power, and its wrapper must know the real user.
        _switch_user(job, users[-1] if users else "")
    if name in (*_ON_FILES, *_PACKAGE_MANAGERS) and shutil.which(command[0]):
        sys.exit(_run_and_explain(job, command))
    exec_program(command)


def _switch_user(job: WrappedJob, user: str) -> None:
    from . import fake_root

    try:
        if user:
            fake_root.become(*_ids(user))
        elif os.geteuid():
            is_filtered = os.environ.get("HOTLAP_SUDO") == job.facts["id"]  # by an outer `sudo`
            fake_root.become(0, 0)
            if not is_filtered:
                _prepare_system(job)
                fake_root.act_as_root(job.facts["real_paths"])
                os.environ["HOTLAP_SUDO"] = job.facts["id"]
    except OSError as error:
        job.note(f"`sudo` cannot fully act as {user or 'root'} on this machine ({error})")


def _ids(user: str) -> tuple[int, int]:
    try:
        entry = pwd.getpwuid(int(user[1:])) if re.fullmatch(r"#\d+", user) else pwd.getpwnam(user)
    except KeyError:
        sys.exit(f"sudo: unknown user {user}")
    return entry.pw_uid, entry.pw_gid


def _prepare_system(job: WrappedJob) -> None:
    from .fake_root import take_over
    from .paths import is_within

    real_paths = job.facts["real_paths"]
    for path, (mode, text) in _SYSTEM_SETTINGS.items():
        if not any(is_within(path, real) for real in real_paths):
            with contextlib.suppress(OSError), open(path, "x") as file:
                os.chmod(path, mode)
                file.write(text)
    for path in _UNREADABLE:
        with contextlib.suppress(OSError):
            take_over(path, real_paths)


def _run_and_explain(job: WrappedJob, command: list[str]) -> int:
    name = os.path.basename(command[0])
    if name in _PACKAGE_MANAGERS and all(os.access(one, os.W_OK) for one in _system_folders()):
        exec_program(command)
    status = subprocess.call(command, close_fds=False)
    if status and name in _PACKAGE_MANAGERS:
        fix = f"run the job in a container with -P {job.facts['label']}=IMAGE"
        job.note(f"`sudo {name}` failed, and part of this machine's system is read-only; {fix}")
    elif status:
        job.note(
            f"`sudo {name}` failed, and ran without privilege over the machine: it can change the "
            "job's copy of the system, your own files and what containers wrote in the job's folder"
        )
    return status if status >= 0 else 128 - status


def _system_folders() -> list[str]:
    libraries = f"/usr/lib/{os.uname().machine}-linux-gnu"
    usual = ("/etc", "/usr/bin", "/usr/lib64", libraries, "/var/lib/dpkg", "/var/lib/rpm")
    return list(filter(os.path.isdir, usual))
