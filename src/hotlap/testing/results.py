"""What a run of tests found: a report holds one result for each test, and its attempts."""

import hashlib
import os
import time
from collections.abc import Iterable
from enum import IntEnum
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, field

from hotlap.store.tests.records import Ending, Mark, Outcome

Crash = Literal["signal", "timeout", "out-of-memory", "exit"]
Omission = Literal["unaffected", "budget"]  # why a test was left out

Properties = tuple[tuple[str, str], ...]  # as `record_property` keeps them; a name may repeat
OutcomesByJob = dict[str, list[tuple[dict[str, str], bool]]]  # matrix values, and if it failed

FAILING = ("failed", "error")
DEFAULT_CONFIGURATION = "default"
PASSES_TO_LEAVE = 20  # in a row, for a test in quarantine


class Priority(IntEnum):
    """How likely a test is to fail, the likeliest first."""

    FAILED = 0  # last time
    NEW = 1  # or edited
    REACHED = 2  # It uses something that changed.
    NEAR = 3  # Its file imports a changed one, or it has flaked.
    OTHER = 4


class RunReason(NamedTuple):
    priority: Priority
    text: str


class FailurePart(Struct, frozen=True):
    """One of several failures in one attempt, such as a subtest's."""

    message: str
    details: str = ""


class CaseAttempt(Struct, frozen=True, omit_defaults=True):
    outcome: Ending
    duration: float = 0.0  # seconds, with set-up and tear-down
    message: str = ""  # the error in a line, or the reason for a skip
    details: str = ""  # a traceback or a stack dump
    output: str = ""
    crash: Crash | None = None  # how the process was lost, if it was
    parts: tuple[FailurePart, ...] = ()
    properties: Properties = ()


class CaseResult(Struct, frozen=True, omit_defaults=True):
    id: str
    attempts: Annotated[tuple[CaseAttempt, ...], Meta(min_length=1)]  # in the order that they ran
    file: str = ""  # relative to the working directory, or absolute
    line: int = 0  # from 1; 0 if unknown
    quarantined: bool = False
    mark: Mark | None = None  # what history said of a test that failed at least once

    @property
    def outcome(self) -> Outcome:
        """A test that got past a failure only on a retry is flaky, never simply passed."""
        last = self.attempts[-1].outcome
        if last in FAILING or len(self.attempts) == 1 or not self.failure:
            return last
        return "flaky"

    @property
    def fails(self) -> bool:
        """Whether it fails the job."""
        return self.attempts[-1].outcome in FAILING and not self.quarantined

    @property
    def muted(self) -> bool:
        return self.attempts[-1].outcome in FAILING and self.quarantined

    @property
    def duration(self) -> float:
        return self.attempts[-1].duration

    @property
    def failure(self) -> CaseAttempt | None:
        """The last attempt that failed."""
        return next((one for one in self.attempts[::-1] if one.outcome in FAILING), None)


class Shard(Struct, frozen=True):
    """With these facts from every shard, a merge can prove that each test ran exactly once."""

    number: int  # from 1
    count: int
    suite_size: int  # the tests of all shards together
    suite_digest: str  # `digest_of` their ids


class SuiteReport(Struct, frozen=True):
    results: list[CaseResult]
    configuration: str = DEFAULT_CONFIGURATION
    shard: Shard | None = None
    fault: str = ""  # why the run as a whole failed, as when no tests matched
    duration: float = 0.0
    started: float = field(default_factory=time.time)
    id: str = field(default_factory=lambda: os.urandom(8).hex())  # History counts it only once.
    properties: Properties = ()
    left_out: dict[str, Omission] = {}  # by `--affected` or `--budget`

    @property
    def fails(self) -> bool:
        return bool(self.fault) or any(one.fails for one in self.results)

    @property
    def over_budget(self) -> list[str]:
        return [test for test, why in self.left_out.items() if why == "budget"]


class PastResults(Struct, frozen=True):
    """What history says of one configuration's tests before a run, by id."""

    durations: dict[str, float] = {}
    failed_last: frozenset[str] = frozenset()
    flaky: frozenset[str] = frozenset()
    failing_on_default: frozenset[str] = frozenset()
    passes_in_a_row: dict[str, int] = {}  # of the tests that ran in quarantine
    excusable: frozenset[str] = frozenset()  # They fail in every job of the default branch.
    by_job: OutcomesByJob = {}  # of the tests that fail in only some of them
    frozen: bool = False  # Only then do all shards see the same, and may split by it.


def digest_of(ids: Iterable[str]) -> str:
    """The same for the same tests in any order."""
    return hashlib.sha256("\0".join(sorted(ids)).encode(errors="replace")).hexdigest()[:16]
