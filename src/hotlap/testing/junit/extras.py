"""What Hotlap's JUnit files say beyond the schema, as JSON in a property of the suite."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from hotlap.store.tests.records import Ending, Mark
from hotlap.testing.results import Crash, Shard

PROPERTY = "hotlap"
FAULT_CASE = "hotlap test"

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class CaseExtras(Struct, frozen=True, omit_defaults=True):
    """Of a test that its element alone would not give back."""

    id: str
    attempts: Annotated[list[tuple[Ending, float, Crash | None]], Meta(min_length=1)]
    file: str = ""
    line: int = 0
    quarantined: bool = False
    mark: Mark | None = None


class ReportExtras(Struct, frozen=True, omit_defaults=True):
    id: str
    configuration: str
    started: Annotated[float, Meta(ge=0, le=1e11)]
    shard: Shard | None = None
    fault: str = ""
    cases: dict[
        str, list[CaseExtras]
    ] = {}  # by the id that the element gives, which some may share


def xml_safe(text: str) -> str:
    """XML has no way to hold most control characters, so they are spelled out."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def split_id(test: str) -> tuple[str, str, str]:
    """A case's group, classname and name. The last two are as pytest writes them."""
    path, bracket, parameters = xml_safe(test).partition("[")
    file, *scopes = path.split("::")
    if not scopes:
        return "", "", xml_safe(test)
    return file, ".".join([_module(file), *scopes[:-1]]), scopes[-1] + bracket + parameters


def join_id(group: str, classname: str, name: str) -> str:
    classes = classname.removeprefix(_module(group)).split(".")[1:]
    return "::".join([group, *classes, name]) if group else name


def _module(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")
