"""`sudo` in a sandbox: it runs its command as the job's user, and skips what only root can do."""

from __future__ import annotations

import os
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

_MANAGER_VALUED = "-o --option -c --config-file -t --target-release"
_READING_VERBS = """list show search info policy depends rdepends showsrc showauto showhold
    showmanual changelog provides repolist repoquery check-update finger fingerprint version help"""
_APT = "-s --simulate --dry-run --just-print --no-act --recon -v -h"
# One letter means different things to each: -q is "query" to rpm, and "quiet" to apt.
_READING_OPTIONS = {
    "apt": _APT,
    "apt-get": _APT,
    "aptitude": "-s --simulate",
    "add-apt-repository": "-L --list",
    "apt-add-repository": "-L --list",
    "dpkg": """-l --list -L --listfiles -s --status -S --search -p -I --info -c --contents -f
        --field -C --audit -V --verify --get-selections --compare-versions""",
    "rpm": "-q --query -V --verify",
    "pacman": "-Q --query",
    "apk": "-s --simulate",
    "ldconfig": "-p",
    "update-alternatives": "--list --display --query --get-selections",
}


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
    users = [user for user in arguments.values("-u", "--user") if user not in ("root", "#0")]
    if os.geteuid() == 0:
        exec_program(["runuser", "-u", users[-1], "--", *command] if users else command)
    managers = job.facts["package_managers"]
    os.environ["PATH"] = f"{managers}:{os.environ.get('PATH', os.defpath)}"
    name = os.path.basename(command[0])
    if name in _ON_FILES and shutil.which(command[0]):
        sys.exit(_run_on_files(job, command))
    exec_program([name, *command[1:]] if os.path.lexists(f"{managers}/{name}") else command)


def _run_on_files(job: WrappedJob, command: list[str]) -> int:
    reclaim_files(job, Arguments(command[1:]).operands)
    if status := subprocess.call(command):
        job.note(
            f"`sudo {os.path.basename(command[0])}` failed, and ran without privilege: it can "
            "change only your own files and what containers wrote in the job's folder"
        )
    return status


def run_package_manager(job: WrappedJob, name: str, words: list[str]) -> None:
    """For a plain user the system is read-only, so only questions are passed on."""
    folders = (one for one in os.environ["PATH"].split(":") if one != job.facts["package_managers"])
    real = shutil.which(name, path=":".join(folders))
    if real and _only_reads(name, words):
        exec_program([real, *words])
    label = job.facts["label"]
    fix = f"to install system packages, run the job in a container with -P {label}=IMAGE"
    job.note(f"skipped `{shlex.join([name, *words])}`, which needs root; {fix}")
    if "-" in words:  # as in `curl ... | sudo apt-key add -`, whose writer must not be cut off
        while os.read(0, 1 << 16):
            pass


def _only_reads(name: str, words: list[str]) -> bool:
    arguments = Arguments(words, valued=_MANAGER_VALUED)
    reading = ["--version", "--help", *_READING_OPTIONS.get(name, "").split()]
    if any(option in reading or option.startswith("--print") for option, _ in arguments.options):
        return True
    return bool(arguments.operands) and arguments.operands[0] in _READING_VERBS.split()
