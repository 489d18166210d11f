"""Judges a measurement against limits on its size and on its growth."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

from hotlap.checks.sizes import Measurement
from hotlap.common.errors import HotlapError
from hotlap.config import parse_size

_MAX_MEMBERS = 10


class Growth(Struct, frozen=True):
    """The most that a file may grow by."""

    bytes: int = 0
    percent: float = 0.0


class Member(Struct, frozen=True):
    name: str
    size: int
    before: int | None = None  # None if it is new, or there is no baseline


class Verdict(Struct, frozen=True):
    path: str
    size: int
    baseline: int | None  # None if there is nothing to compare with
    too_large: bool
    grew_too_much: bool
    grew: list[Member]  # the members that grew most
    largest: list[Member]

    @property
    def holds(self) -> bool:
        return not (self.too_large or self.grew_too_much)


def parse_growth(text: str) -> Growth:
    """A bare number is refused, since it might be meant as either."""
    if percent := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*", text):
        return Growth(percent=float(percent[1]))
    size = parse_size(text)
    if not text.strip()[-1].isalpha() and float(text):
        raise ValueError("a number needs % or a unit")
    return Growth(bytes=size)


def counterpart(one: Measurement, earlier: Sequence[Measurement]) -> Measurement:
    """Among files that the user gave: the one of the same name but for its version."""
    matching = [other for other in earlier if other.name == one.name] or earlier
    if len(matching) > 1:
        names = ", ".join(other.path for other in matching[:5])
        raise HotlapError(f"cannot tell which to compare {one.path} with: {names}; give only one")
    (other,) = matching
    if os.path.isdir(other.path) and not os.path.isdir(one.path):
        fix = f"name the file in it, as in --baseline '{other.path}/*'"
        raise HotlapError(f"{one.path} is a file, and {other.path} is a folder; {fix}")
    return other


def judge_size(
    now: Measurement, before: Measurement | None, limit: int | None, growth: Growth | None
) -> Verdict:
    earlier = before.members if before else {}
    members = [Member(name, size, earlier.get(name)) for name, size in now.members.items()]
    grown = [one for one in members if earlier and one.size > (one.before or 0)]
    return Verdict(
        path=now.path,
        size=now.size,
        baseline=before.size if before else None,
        too_large=limit is not None and now.size > limit,
        grew_too_much=bool(before and growth and now.size > _most(before.size, growth)),
        grew=sorted(grown, key=lambda one: (one.before or 0) - one.size)[:_MAX_MEMBERS],
        largest=sorted(members, key=lambda one: -one.size)[:_MAX_MEMBERS],
    )


def _most(before: int, growth: Growth) -> float:
    return before + growth.bytes + before * growth.percent / 100
