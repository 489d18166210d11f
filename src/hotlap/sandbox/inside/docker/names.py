"""Turns the names that a job uses into those that Docker knows, which end in the job's id."""

from __future__ import annotations

import csv
import re

from ..arguments import Arguments
from .client import output_of
from .objects import DockerObject, NoAnswer, list_objects
from .options import LABEL, MOUNT_SOURCE, Note

_NETWORK_FIELD = re.compile(r"((?:\$\w*)?(?:\.\w+)*\.Networks)\.(\w+)")
_NETWORK_KEY = re.compile(r"""(Networks["`]?\)?\s+["`])([^"`]+)""")
_NETWORK_IN_FIELDS = re.compile(r"((?<![^,])name=)([^,]*)")
_FILTERED_KINDS = {
    **dict.fromkeys(["before", "since", "container"], "container"),
    "network": "network",
    "volume": "volume",
}
_VOLUME_NAME = re.compile(r"[a-zA-Z0-9][\w.-]+")
_CREATE_OPTIONS = {"volume-driver": "--driver", "volume-opt": "--opt", "volume-label": "--label"}


class DockerNames:
    def __init__(self, docker: list[str], job: str, job_folder: str) -> None:
        self.docker = docker
        self.job = job
        self.suffix = f"-{job}"
        self.label = f"{LABEL}={job}"
        self._job_folder = job_folder
        self._items: dict[str, list[DockerObject]] = {}

    def items(self, kind: str) -> list[DockerObject]:
        if kind not in self._items:
            try:
                self._items[kind] = list_objects(self.docker, kind, self.job, self._job_folder)
            except NoAnswer:  # The job's own command then fails, with Docker's message.
                return []
        return self._items[kind]

    def own(self, kind: str) -> list[DockerObject]:
        return [item for item in self.items(kind) if item.is_own]

    def find(self, kind: str, word: str, *, foreign: bool = False) -> str:
        """The name that Docker knows. Another's is turned into one that does not exist."""
        items = self.items(kind)
        if any(item.name == word.lstrip("/") + self.suffix for item in items):
            return word + self.suffix
        owners = {item.is_own for item in items if item.answers_to(word)}
        return word + self.suffix if owners == {False} and not foreign else word

    def plain(self, name: str) -> str:
        return name.removesuffix(self.suffix)

    def before_colon(self, text: str) -> str:
        name, colon, rest = text.partition(":")
        return self.find("container", name) + colon + rest if colon and "/" not in name else text

    def after_container_colon(self, text: str) -> str:
        name = text.removeprefix("container:")
        return text if name == text else f"container:{self.find('container', name)}"

    def network(self, text: str) -> str:
        """A value of --network: a name, `container:NAME`, or fields with `name=NAME` among them."""
        if text.startswith("container:"):
            return self.after_container_colon(text)
        if "=" in text:
            return _NETWORK_IN_FIELDS.sub(lambda found: found[1] + self.network(found[2]), text)
        return self.find("network", text, foreign=True)

    def in_template(self, template: str) -> str:
        """A container's networks are keys, and a key with a dash in it needs `index`."""

        def field(found: re.Match[str]) -> str:
            known = self.network(found[2])
            return found[0] if known == found[2] else f'(index {found[1]} "{known}")'

        keyed = _NETWORK_KEY.sub(lambda found: found[1] + self.network(found[2]), template)
        return _NETWORK_FIELD.sub(field, keyed)

    def in_filter(self, text: str) -> str:
        key, _, value = text.partition("=")
        kind = _FILTERED_KINDS.get(key)
        return f"{key}={self.find(kind, value, foreign=kind != 'container')}" if kind else text

    def list_only_own(self, kind: str, arguments: Arguments) -> None:
        """Filters by name and id are applied here, where the plain names are known."""
        wanted: dict[str, list[str]] = {"name": [], "id": []}
        kept = []
        for option, value in arguments.options:
            key, _, pattern = (value or "").partition("=")
            if option in ("-f", "--filter") and key in wanted:
                wanted[key].append(pattern)
            else:
                kept.append((option, value))
        arguments.options = kept
        arguments.change("-f --filter", self.in_filter)
        filters = [
            f"name=^{re.escape(item.name)}$" if kind == "volume" else f"id={item.id}"
            for item in self.own(kind)
            if self._is_named(kind, item, wanted["name"])
            and (not wanted["id"] or any(_matches(f"^{one}", item.id) for one in wanted["id"]))
        ]
        nothing = [f"label={LABEL}=none"]
        arguments.options[:0] = [("--filter", one) for one in filters or nothing]

    def _is_named(self, kind: str, item: DockerObject, patterns: list[str]) -> bool:
        return not patterns or any(
            _matches(pattern, start + (item.name if self.job in pattern else self.plain(item.name)))
            for pattern in patterns
            for start in (("", "/") if kind == "container" else ("",))
        )


def claim_volume(names: DockerNames, name: str, options: list[str], note: Note) -> str:
    """Makes it the job's own, before Docker would make it unlabelled. Gives the name that it has.

    That ends in the job's id only if another job has the plain one.
    """
    known = names.find("volume", name, foreign=True)
    if any(item.name == known for item in names.own("volume")):
        return known
    # Creating a volume that exists changes nothing, so of two jobs at once only one gets it.
    create = [*names.docker, "volume", "create", "--label", names.label, *options]
    output_of([*create, name])
    template = f'owner={{{{index .Labels "{LABEL}"}}}}'
    answer = output_of([*names.docker, "volume", "inspect", "--format", template, name])
    owner = answer.removeprefix("owner=").replace("<no value>", "")
    if owner and owner != names.job:
        output_of([*create, name + names.suffix])
        return name + names.suffix
    if answer and not owner:
        note(f"the volume {name} was here before the job, and keeps what the job writes to it")
    return name


def claim_mounted_volumes(names: DockerNames, arguments: Arguments, note: Note) -> None:
    def volume(text: str) -> str:
        source, colon, rest = text.partition(":")
        if not colon or not _VOLUME_NAME.fullmatch(source):
            return text
        driver = [f"--driver={one}" for one in arguments.values("--volume-driver")]
        return f"{claim_volume(names, source, driver, note)}:{rest}"

    def mount(text: str) -> str:
        fields = [field.partition("=")[::2] for field in next(csv.reader([text]), [])]
        source = MOUNT_SOURCE.search(text)
        is_volume = dict(fields).get("type", "volume") == "volume"
        if not is_volume or not source or not _VOLUME_NAME.fullmatch(source[2]):
            return text
        options = [f"{_CREATE_OPTIONS[k]}={value}" for k, value in fields if k in _CREATE_OPTIONS]
        known = claim_volume(names, source[2], options, note)
        return text[: source.start(2)] + known + text[source.end(2) :]

    arguments.change("-v --volume", volume)
    arguments.change("--mount", mount)


def _matches(pattern: str, text: str) -> bool:
    try:
        return bool(re.search(pattern, text))
    except re.error:  # Docker, too, finds nothing with it.
        return False
