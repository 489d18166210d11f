"""Runs the real `docker` as a child, for when something must happen to its output or after it."""

from __future__ import annotations

import contextlib
import re
import signal
import subprocess
import sys
import threading
from typing import IO


def output_of(argv: list[str]) -> str:
    """Errors are dropped: the job's own command then fails too, with Docker's message."""
    return subprocess.run(argv, capture_output=True, text=True, check=False).stdout.strip()


def call(argv: list[str], *, hidden_suffix: str = "") -> int:
    """Output passes line by line, since `stats` and `events` never end."""
    pipe = subprocess.PIPE if hidden_suffix else None
    child = subprocess.Popen(argv, stdout=pipe, stderr=pipe, close_fds=False)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: child.send_signal(received))
    if child.stdout and child.stderr:
        suffix = hidden_suffix.encode()
        errors = threading.Thread(target=_copy, args=(child.stderr, sys.stderr.fileno(), suffix))
        errors.start()
        _copy(child.stdout, sys.stdout.fileno(), suffix)
        errors.join()
    status = child.wait()
    return status if status >= 0 else 128 - status


def _copy(source: IO[bytes], descriptor: int, suffix: bytes) -> None:
    in_a_column = re.compile(re.escape(suffix) + b"(?=   )")
    with source, contextlib.suppress(BrokenPipeError), open(descriptor, "wb", closefd=False) as to:
        for line in source:
            to.write(in_a_column.sub(b" " * len(suffix), line).replace(suffix, b""))
            to.flush()
