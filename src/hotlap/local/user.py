"""The ways in which a run reaches whoever started it. The Python API has none of them."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from msgspec import Struct

from hotlap.events import Emit
from hotlap.local.consent import Ask


class User(Struct, frozen=True):
    show: Emit = lambda _: None
    ask: Ask | None = None
    ask_secret: Callable[[str], str] | None = None
    warn: Callable[[str], None] = lambda _: None  # before anything is shown
    why_cancelled: Callable[[], str] = lambda: "`hotlap cancel` asked for it"
    # Lends the terminal to a job that has failed, given its run and its number.
    pause: Callable[[int, int], AbstractAsyncContextManager[None]] | None = None
