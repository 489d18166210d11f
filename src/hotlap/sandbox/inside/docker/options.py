"""The options of `docker run`, wherever they come from: a script, or a workflow's container."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from ..arguments import Arguments
from ..paths import translate

LABEL = "hotlap.job"
LEASE_LABEL = "hotlap.lease"
GLOBAL_OPTIONS = "--config -c --context -H --host -l --log-level --tlscacert --tlscert --tlskey"
_PLAIN = """-d --detach -i --interactive -t --tty -P --publish-all -q --quiet --rm --init
    --privileged --read-only --no-healthcheck --oom-kill-disable --sig-proxy --help
    --disable-content-trust --use-api-socket"""
MOUNT_SOURCE = re.compile(r"(?<![^,])((?:source|src)=)([^,]*)")
_WITHOUT_ALIASES = re.compile(r"(host|none|bridge|default|container:.*)")
# These are the same in a sandbox as on the host, and hold nothing of the user's.
_EMPTY_DEVICES = re.compile(r"/dev/(null|zero|full|u?random)")
_PUBLIC_FILES = re.compile(r"/etc/(passwd|group|localtime|timezone)")
_HOSTED_HOME = "/home/runner"
_SYSTEM = re.compile(r"/(dev|proc|sys|etc)(/|$)")

Note = Callable[[str], None]


def read_run_arguments(words: list[str]) -> Arguments:
    return Arguments(words, plain=_PLAIN, interspersed=False)


def has_aliases(network: str) -> bool:
    return not _WITHOUT_ALIASES.fullmatch(network)


def make_name_unique(arguments: Arguments, suffix: str) -> None:
    """The plain name stays as an alias on each of the container's networks."""
    names = arguments.values("--name")
    arguments.change("--name", lambda name: name + suffix)
    joined = [i for i, (name, _) in enumerate(arguments.options) if name in ("--network", "--net")]
    for index in joined if names else ():
        option, value = arguments.options[index]
        text = value or ""
        fields = text if "=" in text else f"name={text}"
        if not all(map(has_aliases, re.findall(r"(?<![^,])name=([^,]*)", fields))):
            continue
        # --network-alias serves only the first network, and cannot be mixed with its alias field.
        if index == joined[0] and "alias=" not in text:
            arguments.options.append(("--network-alias", names[-1]))
        else:
            arguments.options[index] = (option, f"{fields},alias={names[-1]}")


def move_mounts(arguments: Arguments, host_paths: dict[str, str]) -> None:
    """The daemon mounts the host's paths, not those of the job's container."""
    _change_host_paths(arguments, lambda path, _: translate(path, host_paths) or path)


def place_mounts(
    arguments: Arguments,
    real_paths: dict[str, str],
    note: Note,
    resolve: Callable[[str], str] = os.path.realpath,
) -> None:
    """The daemon mounts the host's paths, not the sandbox's. No paths means no sandbox."""

    def on_host(path: str, is_read_only: bool) -> str:
        return mount_source(path, resolve(path), is_read_only, real_paths, note)

    if real_paths:
        _change_host_paths(arguments, on_host)


def read_only_sources(arguments: Arguments) -> list[str]:
    found = []

    def collect(path: str, is_read_only: bool) -> str:
        if is_read_only:
            found.append(path)
        return path

    _change_host_paths(arguments, collect)
    return found


def mount_source(
    path: str, whole: str, is_read_only: bool, real_paths: dict[str, str], note: Note
) -> str:
    """Where the host has a path of the sandbox's. `whole` is that path with its links followed."""
    if real := translate(whole, real_paths):
        return real
    if whole == _HOSTED_HOME and (work := real_paths.get(f"{whole}/work")):
        return os.path.dirname(work)  # as in `workspace/../../..`, which never means a real home
    if _EMPTY_DEVICES.fullmatch(whole) or (is_read_only and _PUBLIC_FILES.fullmatch(path)):
        return path
    advice = "" if _SYSTEM.match(whole) else f'; share = ["{whole}"]'
    effect = "sees the real one" if is_read_only else "can change the real one"
    note(f"a container mounts {whole}, which is not shared, and {effect}{advice}")
    return path


def _change_host_paths(arguments: Arguments, change: Callable[[str, bool], str]) -> None:
    """`change` is also told whether the mount is read-only."""

    def on_host(source: str, is_read_only: bool) -> str:
        return change(source, is_read_only) if source.startswith(("/", ".")) else source

    def volume(text: str) -> str:
        source, colon, rest = text.partition(":")
        return on_host(source, bool(re.search(r"[:,]ro\b", rest))) + colon + rest if colon else text

    def mount(text: str) -> str:
        is_read_only = bool(re.search(r"\b(readonly|ro)(=true|=1)?(,|$)", text))
        return MOUNT_SOURCE.sub(lambda found: found[1] + on_host(found[2], is_read_only), text)

    arguments.change("-v --volume", volume)
    arguments.change("--mount", mount)
