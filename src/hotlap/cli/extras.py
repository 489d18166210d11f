"""Names the optional part of Hotlap that a command needs, when it is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from hotlap.common.errors import HotlapError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        fix = f'in a clone of Hotlap, run `pip install ".[{extra}]"`'
        raise HotlapError(f"this needs {error.name}, which is not installed; {fix}") from None
