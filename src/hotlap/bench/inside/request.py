"""What the worker is asked to measure, and how it leaves its result."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class CellRequest:
    source: str
    model: str
    backend: str
    dtype: str
    mode: str
    device: str
    kind: str
    function: str
    checkout: str
    revision: str | None
    batch_size: int | None
    sequence_length: int
    image_size: int | None
    seed: int
    warm_up: int
    seconds: float
    precision: float
    clock: str
    tolerance: float | None
    channel: int | None = None  # to the process that this one takes turns with
    leads: bool = True
    received: float = field(default_factory=time.monotonic)

    @property
    def is_training(self) -> bool:
        return self.mode == "training"


class EarlyExit(Exception):
    """Ends a cell early, with a status."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class ResultFile:
    """Saved at every change, so that it says how far a process had come that then crashed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fields: dict[str, Any] = {}

    def update(self, **fields: Any) -> None:
        self._fields.update(fields)
        with open(f"{self._path}.new", "w", encoding="utf-8") as file:
            json.dump(self._fields, file)
        os.replace(file.name, self._path)

    def if_it_fails(self, status: str) -> None:
        self.update(status=status)

    @property
    def status(self) -> str:
        return str(self._fields["status"])
