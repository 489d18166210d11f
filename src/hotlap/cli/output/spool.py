"""Writes to a file that may be read slowly, without ever holding up the run."""

import contextlib
import os
import select
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

_IN_MEMORY = 8 << 20
_GATHER_SECONDS = 0.02  # Waking for every line would take the interpreter from the run each time.


class Spool:
    """What the reader has not taken yet waits in memory, and beyond that on disk."""

    def __init__(self, file: int) -> None:
        self._file = file
        self._waiting: IO[bytes] | None = None
        self._changed = threading.Condition()
        self._start()

    def write(self, data: bytes) -> None:
        # If the disk is full, the terminal loses what the stored log loses too.
        with self._changed, contextlib.suppress(OSError):
            self._waiting = self._waiting or tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
            self._waiting.write(data)
            self._changed.notify()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Passes on what it has, and then nothing until the block ends."""
        self.close()
        try:
            yield
        finally:
            self._start()

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify()
        self._thread.join()

    def _start(self) -> None:
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._pass_on, daemon=True)
        self._thread.start()

    def _pass_on(self) -> None:
        while batch := self._next_batch():
            with contextlib.suppress(OSError), batch:
                batch.seek(0)
                while block := batch.read(1 << 20):
                    self._send(memoryview(block))
            self._closed.wait(_GATHER_SECONDS)

    def _next_batch(self) -> IO[bytes] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed.is_set())
            batch, self._waiting = self._waiting, None
        return batch

    def _send(self, rest: memoryview) -> None:
        while rest:
            try:
                rest = rest[os.write(self._file, rest) :]
            except BlockingIOError:
                select.select([], [self._file], [])
            except OSError:  # The reader has gone, as `head` does. The run goes on, and is stored.
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._file)
