"""What is stored keeps its fields. Each file beside this has those of one version of a format.

To write the file for a new version: `python -m tests.formats.test_stored_formats`.
"""

from pathlib import Path
from typing import Literal

import msgspec
import pytest
from msgspec import Struct, inspect

from hotlap import HotlapError
from hotlap.common.versioned import StoredFormat
from hotlap.local.saved_run import LOCAL_RUN_FORMAT
from hotlap.planning.plan import PLAN_FORMAT
from hotlap.runner.checkpoints.checkpoint import CHECKPOINT_FORMAT
from hotlap.store.server.deliveries import DELIVERY_FORMAT
from hotlap.store.server.journal import ENTRY_FORMAT
from hotlap.store.server.queue import JOB_FORMAT

FORMATS = [
    CHECKPOINT_FORMAT,
    DELIVERY_FORMAT,
    ENTRY_FORMAT,
    JOB_FORMAT,
    LOCAL_RUN_FORMAT,
    PLAN_FORMAT,
]


def parts_of(info):
    match info:
        case inspect.UnionType():
            return [("", one) for one in info.types]
        case inspect.StructType():
            return [
                (
                    f".{n if info.array_like else one.encode_name}{'' if one.required else '?'}",
                    one.type,
                )
                for n, one in enumerate(info.fields)
            ]
        case inspect.CollectionType():
            return [("[]", info.item_type)]
        case inspect.TupleType():
            return [(f"[{n}]", one) for n, one in enumerate(info.item_types)]
        case inspect.DictType():
            return [("{}", info.value_type)]
    return []


def fields_of(kind):
    """A line for each value that may be stored. Names of classes are not, and so are left out."""
    lines, first_seen = [], {}

    def walk(info, path):
        if isinstance(info, inspect.StructType):
            path += f"<{info.tag}>" if info.tag else ""
            if first_seen.setdefault(info.cls, path) != path:
                lines.append(f"{path}: as {first_seen[info.cls]}")
                return
            lines.append(f"{path}: {'array' if info.array_like else 'object'}")
        if isinstance(info, inspect.LiteralType):
            lines.extend(f"{path}: {value!r}" for value in info.values)
        elif parts := parts_of(info):
            for step, part in parts:
                walk(part, path + step)
        elif not isinstance(info, inspect.StructType):
            lines.append(f"{path}: {type(info).__name__.removesuffix('Type').lower()}")

    walk(inspect.type_info(kind), "")
    return lines


def file_of(form):
    return Path(__file__).with_name(f"{form.name.replace(' ', '-')}-{form.version}.txt")


def breaks(recorded, present):
    """Fields that are gone or changed, and new ones that earlier values would lack."""
    known = {line.partition(":")[0] for line in recorded}
    added = (line.partition(":")[0] for line in present)
    required = [
        path
        for path in added
        if path not in known
        and path.rpartition(".")[0] in known
        and "?" not in path.rpartition(".")[2]
    ]
    return [*(line for line in recorded if line not in present), *required]


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.name)
def test_a_format_changes_only_with_its_version(form):
    assert breaks(file_of(form).read_text().splitlines(), fields_of(form.kind)) == []


def test_a_rename_or_a_required_field_would_be_found():
    def struct(*fields):
        return fields_of(msgspec.defstruct("Any", fields))

    recorded = struct(("name", str), ("state", Literal["on"]))
    assert breaks(recorded, struct(("title", str), ("state", Literal["on"]))) == [
        ".name: str",
        ".title",
    ]
    assert breaks(recorded, struct(("name", str), ("state", Literal["on"]), ("n", int))) == [".n"]
    assert not breaks(
        recorded, struct(("name", str), ("state", Literal["on", "off"]), ("n", int, 0))
    )


def test_earlier_versions_are_upgraded_and_later_ones_refused():
    class Job(Struct):
        title: str

    first = StoredFormat("job", dict)
    second = StoredFormat("job", Job, lambda old: {"title": old["name"]})
    assert second.unwrap({"name": "bare"}) == Job("bare")
    assert second.unpack(first.pack({"name": "first"})) == Job("first")
    assert second.unpack(second.pack(Job("second"))) == Job("second")
    with pytest.raises(HotlapError, match="a newer Hotlap stored this job"):
        first.unpack(second.pack(Job("second")))


if __name__ == "__main__":
    for one in FORMATS:
        if not file_of(one).exists():
            file_of(one).write_text("".join(f"{line}\n" for line in fields_of(one.kind)))
