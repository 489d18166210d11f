"""Makes the named volumes that a job asks for its own, before Docker would make them unlabelled."""

from __future__ import annotations

import csv
import re

from ..arguments import Arguments
from .client import output_of
from .names import DockerNames
from .options import LABEL, MOUNT_SOURCE, Note

_NAME = re.compile(r"[a-zA-Z0-9][\w.-]+")
_CREATE_OPTIONS = {"volume-driver": "--driver", "volume-opt": "--opt", "volume-label": "--label"}


def claim(names: DockerNames, name: str, options: list[str], note: Note) -> str:
    """The name that Docker knows. It has the job's id only if another job has the plain one."""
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


def claim_mounted(names: DockerNames, arguments: Arguments, note: Note) -> None:
    def volume(text: str) -> str:
        source, colon, rest = text.partition(":")
        if not colon or not _NAME.fullmatch(source):
            return text
        driver = [f"--driver={one}" for one in arguments.values("--volume-driver")]
        return f"{claim(names, source, driver, note)}:{rest}"

    def mount(text: str) -> str:
        fields = [field.partition("=")[::2] for field in next(csv.reader([text]), [])]
        source = MOUNT_SOURCE.search(text)
        is_volume = dict(fields).get("type", "volume") == "volume"
        if not is_volume or not source or not _NAME.fullmatch(source[2]):
            return text
        options = [f"{_CREATE_OPTIONS[k]}={value}" for k, value in fields if k in _CREATE_OPTIONS]
        known = claim(names, source[2], options, note)
        return text[: source.start(2)] + known + text[source.end(2) :]

    arguments.change("-v --volume", volume)
    arguments.change("--mount", mount)
