"""Tests' times: pytest-split's file of them, and estimates for the tests that it lacks."""

import fcntl
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

import msgspec

from hotlap.common.errors import HotlapError, invalid
from hotlap.common.text import position_of, read_json_object, read_text

FILE = Path(".test_durations")
_LEAST = 0.001  # Even a skipped test costs something.
_WHEN_NONE_IS_KNOWN = 0.1


def file_of(test: str) -> str:
    return test.partition("::")[0]


def estimate(tests: Iterable[str], measured: Mapping[str, float]) -> dict[str, float]:
    """A time for each test. An unknown one gets the mean of its file, or else of all."""
    times = {test: measured.get(test) for test in tests}
    by_file = defaultdict(list)
    for test, seconds in times.items():
        if seconds is not None:
            by_file[file_of(test)].append(seconds)
    means = {file: fmean(some) for file, some in by_file.items()}
    usual = fmean([one for some in by_file.values() for one in some] or [_WHEN_NONE_IS_KNOWN])
    return {
        test: max(means.get(file_of(test), usual) if seconds is None else seconds, _LEAST)
        for test, seconds in times.items()
    }


def read_durations(path: Path) -> dict[str, float]:
    text = read_text(path)
    try:
        # Early versions of pytest-split wrote pairs.
        times = dict(msgspec.json.decode(text, type=dict[str, float] | list[tuple[str, float]]))
    except (msgspec.DecodeError, RecursionError):
        times = read_json_object(path) if text.strip() else {}  # It finds the mistake's line.
    for test, seconds in times.items():
        if type(seconds) not in (int, float) or not 0 <= seconds < 1e9:
            name = json.dumps(test, ensure_ascii=False)
            offset = max(text.find(name), text.find(json.dumps(test)), 0)
            found = f"{name} has {json.dumps(seconds)[:40]} for its time"
            at = position_of(offset, text, str(path))
            raise invalid(at, f"{found}; give a number of seconds, 0 or more")
    return times


def store_durations(path: Path, times: Mapping[str, float]) -> None:
    """Keeps the times of other tests, even if another shard stores its own at this moment."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.parent):
            merged = (read_durations(path) if path.exists() else {}) | dict(times)
            unfinished = path.with_name(f"{path.name}.part")
            unfinished.write_text(json.dumps(merged, sort_keys=True, indent=4) + "\n")
            unfinished.replace(path)
    except OSError as error:
        raise HotlapError(f"cannot store the durations in {path}: {error.strerror}") from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks only what is open for writing.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
