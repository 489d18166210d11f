"""`sudo` in a sandbox: it runs its command as the job's user, whoever that is."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys

from .arguments import Arguments
from .package_queries import only_reads
from .root_files import take_back
from .wrapper import Job, become

_VALUED = """-u --user -g --group -C --close-from -D --chdir -h --host -p --prompt -R --chroot
    -T --command-timeout -U --other-user"""
_ON_FILES = ("rm", "rmdir", "mv", "chown", "chgrp", "chmod")


def run_sudo(job: Job, words: list[str]) -> None:
    """Unlike the real one, it keeps PATH, so that `sudo docker` still finds the job's wrapper."""
    arguments = Arguments(words, valued=_VALUED, interspersed=False)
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
    users = [user for user in arguments.values("-u", "--user") if user not in ("root", "#0")]
    if os.geteuid() == 0:
        become(["runuser", "-u", users[-1], "--", *command] if users else command)
    managers = job.facts["package_managers"]
    os.environ["PATH"] = f"{managers}:{os.environ.get('PATH', os.defpath)}"
    name = os.path.basename(command[0])
    if name in _ON_FILES and shutil.which(command[0]):
        sys.exit(_run_on_files(job, command))
    become([name, *command[1:]] if os.path.lexists(f"{managers}/{name}") else command)


def _run_on_files(job: Job, command: list[str]) -> int:
    take_back(job, Arguments(command[1:]).operands)
    if status := subprocess.call(command):
        job.note(
            f"`sudo {os.path.basename(command[0])}` failed, and ran without privilege: it can "
            "change only your own files and what containers wrote in the job's folder"
        )
    return status


def run_package_manager(job: Job, name: str, words: list[str]) -> None:
    """For a plain user the system is read-only, so only questions are passed on."""
    folders = os.environ["PATH"].split(":")
    real = shutil.which(
        name, path=":".join(f for f in folders if f != job.facts["package_managers"])
    )
    if real and only_reads(name, words):
        become([real, *words])
    fix = (
        f"to install system packages, run the job in a container with -P {job.facts['label']}=IMAGE"
    )
    job.note(f"skipped `{shlex.join([name, *words])}`, which needs root; {fix}")
    if "-" in words:  # as in `curl ... | sudo apt-key add -`, whose writer must not be cut off
        while os.read(0, 1 << 16):
            pass
