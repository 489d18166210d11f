"""Questions that the user is asked once, and whose answers are kept in the state folder."""

from collections.abc import Callable
from pathlib import Path

from hotlap.store.files.layout import consent_file

Ask = Callable[[str], bool]  # puts a yes-or-no question to the user


def agrees(home: Path, subject: str, question: str, ask: Ask | None) -> bool:
    """Only a yes is remembered. With nobody to ask, the answer is no."""
    record = consent_file(home, subject)
    if not record.exists() and ask and ask(question):
        record.parent.mkdir(exist_ok=True)
        record.write_text(f"{subject}\n")
    return record.exists()
