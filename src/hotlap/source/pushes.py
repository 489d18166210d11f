"""Where a job's `git push` goes. It must never seem to succeed and be lost without a word."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from hotlap.common.files import write_file
from hotlap.source.git import config_section

# The snapshot takes it and the summary says so; it goes to the real remote; it fails.
PushHandling = Literal["record", "send", "refuse"]

_RECORD = """while read -r old new ref; do
    case $new in
        *[!0]*) printf 'would have pushed %.12s to %s\\n' "$new" "$ref" ;;
        *) printf 'would have deleted %s\\n' "$ref" ;;
    esac
done >> "${HOTLAP_JOB_DIR:?}/notes"
"""
_REFUSALS = {
    "send": "this is only the job's copy of the repository; push to origin, or to its URL",
    "refuse": "the server takes this repository from a folder, so its jobs cannot push",
}


def guard_snapshot(origin: Path, handling: PushHandling) -> None:
    refusal = _REFUSALS.get(handling)
    script = f'echo "Hotlap: {refusal}" >&2\nexit 1\n' if refusal else _RECORD
    (origin / "hooks").mkdir(exist_ok=True)
    write_file(origin / "hooks/pre-receive", f"#!/bin/sh\n{script}".encode(), 0o755)


def past_the_snapshot(urls: Iterable[str]) -> str:
    """Settings with which pushes to these URLs are not redirected, though fetches are."""
    return "".join(config_section(f"url.{url}.pushInsteadOf", url) for url in urls)
