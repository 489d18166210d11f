"""What goes into the history of tests, and what comes out."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

# As in pytest, an "error" is a failure outside the test's body, such as in a fixture.
Ending = Literal["passed", "failed", "error", "skipped", "xfailed", "xpassed"]
Outcome = Ending | Literal["flaky"]
Mark = Literal["new", "known flaky", "failing on default"]

WITH_INPUTS = " with inputs "  # in a configuration's name, before those of its run
OF_CONTENT = "sha256:"  # starts the id of a report that another tool wrote


class ResultRow(NamedTuple):
    name: str
    outcome: Outcome
    duration: float
    attempts: int
    message: str
    mark: Mark | None
    quarantined: bool


class Flaky(Struct, frozen=True):
    test: str
    configuration: str
    flakes: int
    runs: int
    last: float  # the time of the last flake, which `ref` and `message` are of
    ref: str
    message: str


class Slow(Struct, frozen=True):
    test: str
    configuration: str
    duration: float


class Entry(Struct, frozen=True):
    test: str
    configuration: str
    outcome: Outcome
    duration: float
    attempts: int
    message: str
    quarantined: bool
    time: float
    ref: str
    sha: str
    run: int | None  # None if it came from outside a run


@dataclass(frozen=True)
class HistoryFilter:
    branch: str = ""
    configuration: str = ""
    outcome: str = ""


class BrokenTest(Struct, frozen=True):
    test: str
    configuration: str
    since: str  # the first commit of those at which it has failed in a row
    last_passed: str  # the commit before those at which it ran; empty if there is none
    last_failed: str
    message: str
    quarantined: bool


class Failure(Struct, frozen=True):
    job: int
    test: str
    configuration: str
    outcome: Outcome  # "flaky" if a retry passed
    mark: Mark
    message: str
    quarantined: bool
