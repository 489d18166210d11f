"""How the pages write times, counts, refs and states. Templates use these as filters."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import takewhile

from hotlap.common import formatting
from hotlap.store.records import RunRecord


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


def run_state(run: RunRecord, awaits_approval: object, cancellations: int) -> str:
    if run.conclusion:
        return run.conclusion
    return "cancelling" if cancellations else "approval" if awaits_approval else "running"


def short_names(names: Iterable[str], width: int) -> dict[str, str]:
    """What each is shown as. Long ones lose what they share, so that they can be told apart."""
    names = list(dict.fromkeys(names))
    if all(len(name) <= width for name in names):
        return {name: name for name in names}
    parts = {name: re.findall(r"[^,()/]+[,()/ ]*", name) for name in names}
    shared = set.intersection(*({one.strip(",()/ ") for one in its} for its in parts.values()))
    short = {}
    for name, its in parts.items():
        own = "".join(one for one in its if one.strip(",()/ ") not in shared).strip(",()/ ")
        short[name] = f"… {own}" if own and shared and len(name) > width else name
    fitted = _fitted(short, width)
    counts = Counter(fitted.values())
    return {  # Those that still look alike are told apart by their places.
        name: f"{text[: width - 4]} #{place}" if counts[text] > 1 else text
        for place, (name, text) in enumerate(sorted(fitted.items()), 1)
    }


def _fitted(names: dict[str, str], width: int) -> dict[str, str]:
    """Each is cut in its middle. Those that then look alike show where they differ."""
    half, alike = (width - 1) // 2, defaultdict(list)
    for name, text in names.items():
        alike[text if len(text) <= width else f"{text[:half]}…{text[-half:]}"].append(name)
    fitted: dict[str, str] = {}
    for text, group in alike.items():
        columns = zip(*(names[name] for name in group), strict=False)
        start = sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, columns))
        if len(group) == 1 or start <= half or len({names[name] for name in group}) == 1:
            fitted |= dict.fromkeys(group, text)
        else:
            fitted |= _fitted({name: f"…{names[name][start - 3 :]}" for name in group}, width)
    return fitted
