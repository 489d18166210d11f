"""Tells the commands of package managers that only read from those that change the system."""

from __future__ import annotations

from .arguments import Arguments

_VALUED = "-o --option -c --config-file -t --target-release"
_VERBS = """list show search info policy depends rdepends showsrc showauto showhold showmanual
    changelog provides repolist repoquery check-update finger fingerprint version help"""
_APT = "-s --simulate --dry-run --just-print --no-act --recon -v -h"
# One letter means different things to each: -q is "query" to rpm, and "quiet" to apt.
_OPTIONS = {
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


def only_reads(name: str, words: list[str]) -> bool:
    arguments = Arguments(words, valued=_VALUED)
    reading = ["--version", "--help", *_OPTIONS.get(name, "").split()]
    if any(option in reading or option.startswith("--print") for option, _ in arguments.options):
        return True
    return bool(arguments.operands) and arguments.operands[0] in _VERBS.split()
