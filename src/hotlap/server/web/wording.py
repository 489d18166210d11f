"""How the pages write times, counts, refs and states. Templates use these as filters."""

import re
import time
from datetime import UTC, datetime

from hotlap.common import formatting


def duration(seconds: float) -> str:
    return formatting.duration(seconds, separator=" ")


def elapsed(started: float | None, finished: float | None = None) -> str:
    return duration(max((finished or time.time()) - started, 0)) if started else ""


def ago(moment: float) -> str:
    seconds = time.time() - moment
    if seconds >= 30 * 86400:
        return timestamp(moment)[:10]
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {formatting.plural(count, noun)}"


def branch(ref: str) -> str:
    if pull := re.fullmatch(r"refs/pull/(\d+)/(?:merge|head)", ref):
        return f"#{pull[1]}"
    return re.sub("^refs/(heads|tags)/", "", ref)


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def state_of(conclusion: str | None, started: float | None) -> str:
    return conclusion or ("running" if started else "queued")
