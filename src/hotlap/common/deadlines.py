"""Runs an outside program that must not hang Hotlap, as any can on a dead mount."""

import subprocess
from collections.abc import Sequence
from typing import Any

from hotlap.common.errors import HotlapError

QUESTION_SECONDS = 60
DISK_WORK_SECONDS = 30 * 60


def run_within(
    seconds: float, argv: Sequence[str], **options: Any
) -> subprocess.CompletedProcess[Any]:
    """Captures its output. Its exit status is the caller's to judge."""
    try:
        return subprocess.run(argv, capture_output=True, timeout=seconds, check=False, **options)
    except subprocess.TimeoutExpired:
        raise HotlapError(f"{argv[0]} did not finish within {seconds:g} s") from None
