"""Keeps a job's log within its limit: its start, and after that the end of each step."""

import math
from collections import deque

from hotlap.common.formatting import size

_LONGEST_END = 4 << 20
_SHORTEST_END = 4 << 10


class LogAllowance:
    """An eighth of the limit is for the ends of steps. Each may have half of what is left."""

    def __init__(self) -> None:
        self.limit = 0
        self.for_start: float = math.inf
        self._for_ends = 0

    def set_limit(self, limit: int) -> None:
        if limit:
            self.limit, self._for_ends = limit, limit // 8
            self.for_start = limit - self._for_ends

    def new_end(self) -> "StepEnd":
        room = max(_SHORTEST_END, min(_LONGEST_END, self._for_ends // 2))
        self._for_ends -= room
        return StepEnd(room, self.limit)


class StepEnd:
    """The last lines of a step, held until it finishes."""

    def __init__(self, room: int, limit: int) -> None:
        self._room = room
        self._limit = limit
        self._blocks: deque[bytes] = deque()
        self._held = self._seen = 0

    def add(self, block: bytes) -> None:
        self._blocks.append(block)
        self._held += len(block)
        self._seen += len(block)
        while self._held - len(self._blocks[0]) >= self._room:
            self._held -= len(self._blocks.popleft())

    def text(self) -> bytes:
        data = b"".join(self._blocks)
        if self._seen <= self._room:
            return data
        data = data[-self._room :]
        data = data.partition(b"\n")[2] or data  # The first line has lost its start.
        left_out = f"{size(self._seen - len(data))} is left out here"
        why = f"the job's log has passed max-log-size, {size(self._limit)}"
        return f"##[warning]{left_out}, since {why}.\n".encode() + data
