"""Answers pytest's processes, and decides what each failure or lost process leads to."""

import math
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted
from hotlap.testing.processes import describe_loss
from hotlap.testing.pytest import messages
from hotlap.testing.pytest.launch import Launch
from hotlap.testing.pytest.messages import Instructions
from hotlap.testing.pytest.packing import DevicePacker
from hotlap.testing.pytest.plan import ShardPlan, make_plan
from hotlap.testing.pytest.process import PytestProcess
from hotlap.testing.pytest.queue import CaseQueue
from hotlap.testing.pytest.ranks import RankGroup
from hotlap.testing.request import SuiteRequest
from hotlap.testing.results import FAILING, CaseAttempt

Process = PytestProcess | RankGroup

_INTERNAL_ERROR, _USAGE_ERROR, _NO_TESTS = 3, 4, 5  # pytest's exit statuses
_PLUGIN_FAULT = "a plugin failed the run, as pytest-cov does for low coverage; see above"
_MISSING = CaseAttempt(
    "error", message="a new process did not collect it; keep ids the same each time"
)


class Coordinator:
    def __init__(self, request: SuiteRequest) -> None:
        self.queue = CaseQueue(request.retries, request.quarantine)
        self.plan: ShardPlan | None = None
        self.changed: Collection[Path] = ()
        self.locations: dict[str, tuple[str, int]] = {}
        self.properties: dict[tuple[str, str], None] = {}  # the suite's, each once
        self.workers = request.workers
        self.packer = DevicePacker(request.workers, request.ranks)
        self.fault = ""
        self.plugin_fault = ""  # the last process's, since only that has the coverage of all
        self.is_over = False  # No more tests are to start.
        self.is_out_of_time = False
        self._deadline = time.monotonic() + (request.budget or math.inf)
        self._request = request
        self._uncollected: dict[str, CaseAttempt] = {}
        self._serial: list[str] = []
        self._is_serial = False

    @property
    def has_work(self) -> bool:
        return bool(self.queue.needs) and not self.is_over

    @property
    def wants_xdist(self) -> bool:
        """Whether the next process may start xdist's workers, if the project has them."""
        if self._request.workers > 1 or self._request.ranks > 1:
            return False
        are_ranks = bool(self.plan and self.plan.suite.ranks > 1)
        return are_ranks or not (self.queue.retrying or self._is_serial)

    def begin_next_round(self) -> None:
        """For when all waiting tests are done: repeats come next, and then serial tests."""
        if not self.queue.begin_repeats() and self._serial:
            self.workers, self._is_serial = 1, True
            self.queue.put_back(self._serial)
            self._serial = []

    def assign_first_batch(self, launch: Launch) -> None:
        """A retry is the first thing that its process does."""
        launch.batch = self.queue.take_retry(launch.share.need)
        if launch.batch:
            self._request.say(f"hotlap: trying {launch.batch[0]} again, in a new process")
        uses_xdist = self.plan and self.plan.suite.has_xdist and not self._is_serial
        if not (launch.batch and uses_xdist):  # The rest are for a process with xdist.
            launch.batch += self.queue.take_batch(self.workers, launch.share.need)
        launch.assign(launch.batch)

    def stop(self, fault: str) -> None:
        self.fault, self.is_over = self.fault or fault, True

    def handle(self, launch: Launch, process: Process, event: messages.Event) -> None:
        match event:
            case messages.Started(test, file, line):
                self.locations[test] = file, line
            case messages.Finished(attempts):
                self._finish(launch, process, attempts)
            case messages.SuiteCollected():
                process.answer(self._first_instructions(launch, event))
            case messages.Idle():
                process.answer(self._next_instructions(launch))
            case messages.Uncollected(name, attempt):
                self._note_uncollected(name, attempt)
            case messages.SuiteProperties(properties):
                self.properties |= dict.fromkeys(properties)
            case messages.SessionEnded(interruption, is_vetoed):
                launch.is_vetoed |= is_vetoed
                if interruption:
                    self.stop(f"pytest was interrupted: {interruption}")

    def _note_uncollected(self, name: str, attempt: CaseAttempt) -> None:
        if attempt.outcome in FAILING and name not in self._uncollected:
            self.queue.record_final(name, attempt)
            self.locations[name] = name.partition("::")[0], 0
            self.fault = self.fault or f"{name} could not be collected: {attempt.message}"
        self._uncollected.setdefault(name, attempt)

    def _first_instructions(self, launch: Launch, suite: messages.SuiteCollected) -> Instructions:
        if launch.ranks and launch.ranks.disagreement:
            self.stop(launch.ranks.disagreement)
            return Instructions()
        if not self.plan:
            self._begin(suite)
            self.assign_first_batch(launch)
        launch.collected = set(suite.ids)
        self._fail_missing(launch, launch.batch)
        # Errors end a run in pytest's own loop, unless it was told to go on.
        is_shared = self.workers > 1 and not suite.only_lists and not self.fault
        if self.fault and self.workers > 1:
            launch.batch += (rest := self.queue.take_batch(1, launch.share.need))
            launch.assign(rest)
        return Instructions(launch.batch, more=is_shared, broken=self.queue.broken)

    def _begin(self, suite: messages.SuiteCollected) -> None:
        skipped = [name for name, one in self._uncollected.items() if one.outcome not in FAILING]
        self.plan = make_plan(self._request, suite, skipped, self.changed)
        self.workers = 1 if suite.only_lists else self.workers
        is_parallel = self.workers > 1 or suite.has_xdist
        unfit = {} if suite.only_lists else self._lacking_devices(self.plan)
        together: list[str] = []
        for test in self.plan.tests:
            if test in self._uncollected:
                self.queue.record_final(test, self._uncollected[test])
            elif test in unfit:
                self.queue.record_final(test, CaseAttempt("skipped", message=unfit[test]))
            else:
                (self._serial if is_parallel and test in suite.serial else together).append(test)
        packed = together if self.workers > 1 else []
        needs = {test: suite.devices[test] for test in packed if test in suite.devices}
        self.queue.begin(together, self.plan.times, needs)
        self.queue.repeat(self.plan.repeated, self._request.repeats)

    def _lacking_devices(self, plan: ShardPlan) -> dict[str, str]:
        """The tests that need more devices than there are, each with the reason to skip it."""
        reasons = {
            test: f"needs {counted(need, 'device')}, and this run has {len(self.packer.devices)}"
            for test in plan.tests
            if (need := plan.suite.devices.get(test)) and need > len(self.packer.devices)
        }
        for reason, count in Counter(reasons.values()).items():
            self._request.say(f"hotlap: skipping {counted(count, 'test')}: {reason}")
        return reasons

    def _next_instructions(self, launch: Launch) -> Instructions:
        tests = [] if self.is_over else self.queue.take_batch(self.workers, launch.share.need)
        launch.assign(tests)
        self._fail_missing(launch, tests)
        return Instructions(tests, more=True, broken=self.queue.broken)

    def _fail_missing(self, launch: Launch, tests: list[str]) -> None:
        for test in tests:
            if test not in launch.collected and test in launch.assigned:
                del launch.assigned[test]
                launch.has_progressed = True
                self.queue.record_final(test, _MISSING)

    def _finish(self, launch: Launch, process: Process, attempts: list[CaseAttempt]) -> None:
        test, awaits_answer = process.test, attempts[-1].outcome in FAILING
        attempts[-1] = process.finish(attempts[-1])
        needs_new_process = self._record(launch, test, attempts, process.fixture)
        if awaits_answer or launch.ranks or self._request.budget:
            assert self.plan
            must_stop = needs_new_process and not self.plan.suite.forks
            must_stop |= bool(launch.ranks and launch.ranks.is_out_of_step)
            stop = "the rest go on in a new process" if must_stop and launch.assigned else ""
            stop = "the budget is spent" if self.is_out_of_time and launch.assigned else stop
            process.answer(Instructions(broken=self.queue.broken, stop=stop))

    def _record(
        self,
        launch: Launch,
        test: str,
        attempts: list[CaseAttempt],
        fixture: messages.Fixture | None,
        is_lost: bool = False,
    ) -> bool:
        if attempts[-1].outcome in FAILING:
            launch.failures[test] = attempts[-1]
        if attempts[-1].crash or is_lost:
            self._show(test, attempts[-1])
        if test not in launch.assigned:
            return False
        del launch.assigned[test]
        launch.has_progressed = True
        needs_new_process = self.queue.record(test, attempts, fixture)
        if self.plan and 0 < self.plan.suite.max_failures <= self.queue.failures:
            self.is_over = True
        elif time.monotonic() > self._deadline and not self.is_over:
            self.is_over = self.is_out_of_time = True
        return needs_new_process

    def handle_loss(self, launch: Launch, process: Process, status: int | None) -> None:
        """Blames the early end of a process on what it was doing."""
        attempt = process.loss(status)
        if process.test:
            self._record(launch, process.test, [attempt], process.fixture, is_lost=True)
        elif not self.is_over:
            self._show(process.importing or "pytest", attempt)
            if process.importing:
                self._note_uncollected(process.importing, attempt)
            self.fault = self.fault or f"outside any test, pytest {attempt.message}"
            self.is_over = bool(process.importing)

    def _show(self, name: str, attempt: CaseAttempt) -> None:
        parts = (f"\nhotlap: {name}: {attempt.message}", attempt.output.rstrip(), attempt.details)
        self._request.say("\n".join(filter(None, parts)))

    def conclude(self, launch: Launch, status: int) -> None:
        """For when the launch's processes are gone, and all that they said has been handled."""
        if self.plan and self.plan.suite.only_lists:
            self.is_over = True
        if status == _USAGE_ERROR and not self.fault and not launch.has_progressed:
            raise HotlapError("pytest refused its arguments or settings, for the reason above")
        if launch.lead and launch.lead.is_lost:
            for test, attempt in launch.failures.items():  # pytest was saving these for its end.
                if not attempt.crash:
                    self._show(test, attempt)
            self.handle_loss(launch, launch.lead, status)
        elif status == _INTERNAL_ERROR:
            self.fault = self.fault or "pytest or a plugin had an internal error, as shown above"
        elif status not in (0, _NO_TESTS) and not launch.failures and not launch.is_vetoed:
            # As when a library crashes while Python exits.
            self.fault = self.fault or f"no test failed, but pytest {describe_loss(status)[1]}"
        self.plugin_fault = _PLUGIN_FAULT if launch.is_vetoed else ""
        if self.plan and not self.plan.suite.ids:
            self.stop("no tests matched; check the paths, -k and -m")
        if launch.assigned and not launch.has_progressed and not self.is_over:
            self.stop("pytest ended without running a test")
        self.queue.put_back(list(launch.assigned))
