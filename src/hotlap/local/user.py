"""The ways in which a run reaches whoever started it, and the consent that they have given."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from pathlib import Path

from msgspec import Struct

from hotlap.events import Emit
from hotlap.store.files.layout import consent_file

Ask = Callable[[str], bool]  # puts a yes-or-no question to the user


class User(Struct, frozen=True):
    """The Python API has none of these."""

    show: Emit = lambda _: None
    ask: Ask | None = None
    ask_secret: Callable[[str], str] | None = None
    warn: Callable[[str], None] = lambda _: None  # before anything is shown
    why_cancelled: Callable[[], str] = lambda: "`hotlap cancel` asked for it"
    # Lends the terminal to a job that has failed, given its run and its number.
    pause: Callable[[int, int], AbstractAsyncContextManager[None]] | None = None
    # Lends it to a shell, given the words that say where that is.
    lend_terminal: Callable[[str], AbstractContextManager[object]] = nullcontext


def agrees(home: Path, subject: str, question: str, ask: Ask | None) -> bool:
    """Only a yes is remembered. With nobody to ask, the answer is no."""
    record = consent_file(home, subject)
    if not record.exists() and ask and ask(question):
        record.parent.mkdir(exist_ok=True)
        record.write_text(f"{subject}\n")
    return record.exists()
