"""Counts, sizes, durations and times, written for people."""

import time
from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    """The noun alone, in the form that goes with the count."""
    if count == 1:
        return noun
    return f"{noun}es" if noun.endswith("s") else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count} {plural(count, noun)}"


def listed(names: Iterable[str], most: int = 5) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def size(count: float) -> str:
    """Of a number of bytes."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"


def size_change(before: int, now: int) -> str:
    amount = ("+" if now >= before else "-") + size(abs(now - before))
    return f"{amount} ({(now - before) / before:+.1%})" if before else amount


def duration(seconds: float, separator: str = "") -> str:
    minutes, seconds = divmod(seconds, 60)
    if minutes >= 60:
        return f"{minutes // 60:.0f}h{separator}{minutes % 60:02.0f}m"
    return f"{minutes:.0f}m{separator}{int(seconds):02}s" if minutes else f"{seconds:.1f}s"


def time_between(started: float | None, finished: float | None) -> str:
    """Empty unless both are known."""
    return "" if started is None or finished is None else duration(finished - started)


def local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
