"""Which runs someone is looking at. A large fleet sends only their logs without delay."""

import time
from collections.abc import Callable

_LINGER_SECONDS = 30


class Viewers:
    """Any thread may use it."""

    def __init__(self) -> None:
        self.on_first: Callable[[int], None] = lambda _: None
        self._until: dict[int, float] = {}

    def note(self, run: int) -> None:
        now, was_viewed = time.monotonic(), self.is_viewed(run)
        current = {one: until for one, until in self._until.items() if until > now}
        self._until = current | {run: now + _LINGER_SECONDS}
        if not was_viewed:
            self.on_first(run)

    def is_viewed(self, run: int) -> bool:
        return self._until.get(run, 0) > time.monotonic()
