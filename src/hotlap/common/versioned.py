"""The form in which a struct is stored: `{"format": NAME, "version": N, "value": ...}`.

A value without that envelope is version 1. tests/formats has the fields of each format, so that no
struct inside one can change unnoticed. Such a change needs an upgrade, unless it only adds a field
that has a default.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from hotlap.common.errors import HotlapError

T = TypeVar("T")


class StoredFormat(Generic[T]):
    def __init__(self, name: str, kind: Any, *upgrades: Callable[[Any], Any]) -> None:
        """The first upgrade turns plain data of version 1 into that of version 2, and so on."""
        self.name = name
        self.kind = kind
        self.version = len(upgrades) + 1
        self._upgrades = upgrades

    def wrap(self, value: object) -> dict[str, object]:
        return {"format": self.name, "version": self.version, "value": value}

    def unwrap(self, stored: Any) -> T:
        is_wrapped = isinstance(stored, dict) and stored.get("format") == self.name
        version, plain = (stored["version"], stored["value"]) if is_wrapped else (1, stored)
        if version > self.version:
            raise HotlapError(f"a newer Hotlap stored this {self.name}; upgrade Hotlap")
        for upgrade in self._upgrades[version - 1 :]:
            plain = upgrade(plain)
        value: T = msgspec.convert(plain, self.kind)
        return value

    def pack(self, value: T) -> bytes:
        """As compressed MessagePack, for the database."""
        import zstandard

        try:
            return zstandard.compress(msgspec.msgpack.encode(self.wrap(value)), 1)
        except (OverflowError, UnicodeEncodeError) as error:
            raise HotlapError(f"the run holds a value that cannot be stored: {error}") from None

    def unpack(self, data: bytes) -> T:
        import zstandard

        return self.unwrap(msgspec.msgpack.decode(zstandard.decompress(data)))
