"""Answers pytest's processes, and decides what each failure or lost process leads to."""

from collections.abc import Collection
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.testing.processes import describe_loss
from hotlap.testing.pytest import messages
from hotlap.testing.pytest.launch import Launch
from hotlap.testing.pytest.messages import Orders
from hotlap.testing.pytest.plan import ShardPlan, make_plan
from hotlap.testing.pytest.process import PytestProcess
from hotlap.testing.pytest.queue import CaseQueue
from hotlap.testing.request import SuiteRequest
from hotlap.testing.results import FAILING, CaseAttempt

_INTERNAL_ERROR, _USAGE_ERROR, _NO_TESTS = 3, 4, 5  # pytest's exit statuses
_VETO = "a plugin failed the run, as pytest-cov does for low coverage; see above"
_VANISHED = CaseAttempt(
    "error", message="a new process did not collect it; keep ids the same each time"
)


class Coordinator:
    def __init__(self, request: SuiteRequest) -> None:
        self.schedule = CaseQueue(request.retries, request.muted)
        self.plan: ShardPlan | None = None
        self.changed: Collection[Path] = ()
        self.places: dict[str, tuple[str, int]] = {}
        self.workers = request.workers
        self.fault = ""
        self.veto = ""  # the last process's, since only that has the coverage of all
        self.is_over = False  # No more tests are to start.
        self._request = request
        self._uncollected: dict[str, CaseAttempt] = {}
        self._serial: list[str] = []
        self._is_alone = False

    @property
    def has_work(self) -> bool:
        return bool(self.schedule.waiting or self.schedule.retrying) and not self.is_over

    @property
    def wants_xdist(self) -> bool:
        """Whether the next process may start xdist's workers, if the project has them."""
        return self._request.workers == 1 and not self.schedule.retrying and not self._is_alone

    def begin_serial(self) -> None:
        """For when all other tests are done."""
        if self._serial:
            self.workers, self._is_alone = 1, True
            self.schedule.give_back(self._serial)
            self._serial = []

    def deal_first(self, launch: Launch) -> None:
        """A retry is the first thing that its process does."""
        retrying = self.schedule.retrying
        launch.batch = [retrying.popleft()] if retrying else []
        if launch.batch:
            self._request.say(f"hotlap: trying {launch.batch[0]} again, in a new process")
        if not (launch.batch and self._uses_xdist):  # The rest are for a process with xdist.
            launch.batch += self.schedule.deal(self.workers)
        launch.hold(launch.batch)

    def stop(self, fault: str) -> None:
        self.fault, self.is_over = self.fault or fault, True

    @property
    def _uses_xdist(self) -> bool:
        return bool(self.plan and self.plan.suite.has_xdist and not self._is_alone)

    def hear(self, launch: Launch, peer: PytestProcess, event: messages.Event) -> None:
        match event:
            case messages.Started(test, file, line):
                self.places[test] = file, line
            case messages.Finished(attempts):
                self._finish(launch, peer, attempts)
            case messages.Collected():
                peer.answer(self._first_orders(launch, event))
            case messages.Idle():
                peer.answer(self._next_orders(launch))
            case messages.Uncollected(name, attempt):
                self._note_uncollected(name, attempt)
            case messages.Ended(interruption, is_vetoed):
                launch.is_vetoed |= is_vetoed
                if interruption:
                    self.stop(f"pytest was interrupted: {interruption}")

    def _note_uncollected(self, name: str, attempt: CaseAttempt) -> None:
        if attempt.outcome in FAILING and name not in self._uncollected:
            self.schedule.settle(name, attempt)
            self.places[name] = name.partition("::")[0], 0
            self.fault = self.fault or f"{name} could not be collected: {attempt.message}"
        self._uncollected.setdefault(name, attempt)

    def _first_orders(self, launch: Launch, suite: messages.Collected) -> Orders:
        if not self.plan:
            self._begin(suite)
            self.deal_first(launch)
        launch.collected = set(suite.ids)
        self._drop_vanished(launch, launch.batch)
        # Errors end a run in pytest's own loop, unless it was told to go on.
        is_shared = self.workers > 1 and not suite.only_lists and not self.fault
        if self.fault and self.workers > 1:
            launch.batch += (rest := self.schedule.deal(1))
            launch.hold(rest)
        return Orders(launch.batch, more=is_shared, broken=self.schedule.broken)

    def _begin(self, suite: messages.Collected) -> None:
        skipped = [name for name, one in self._uncollected.items() if one.outcome not in FAILING]
        self.plan = make_plan(self._request, suite, skipped, self.changed)
        self.workers = 1 if suite.only_lists else self.workers
        is_parallel = self.workers > 1 or suite.has_xdist
        together: list[str] = []
        for test in self.plan.tests:
            if test in self._uncollected:
                self.schedule.settle(test, self._uncollected[test])
            else:
                (self._serial if is_parallel and test in suite.serial else together).append(test)
        self.schedule.begin(together, self.plan.times)

    def _next_orders(self, launch: Launch) -> Orders:
        tests = [] if self.is_over else self.schedule.deal(self.workers)
        launch.hold(tests)
        self._drop_vanished(launch, tests)
        return Orders(tests, more=True, broken=self.schedule.broken)

    def _drop_vanished(self, launch: Launch, tests: list[str]) -> None:
        for test in tests:
            if test not in launch.collected and test in launch.held:
                del launch.held[test]
                launch.has_progressed = True
                self.schedule.settle(test, _VANISHED)

    def _finish(self, launch: Launch, peer: PytestProcess, attempts: list[CaseAttempt]) -> None:
        test, awaits_orders = peer.test, attempts[-1].outcome in FAILING
        attempts[-1] = peer.finish(attempts[-1])
        is_spoilt = self._record(launch, test, attempts, peer.fixture)
        if awaits_orders:
            assert self.plan
            must_yield = is_spoilt and not self.plan.suite.forks and bool(launch.held)
            stop = "the rest go on in a new process" if must_yield else ""
            peer.answer(Orders(broken=self.schedule.broken, stop=stop))

    def _record(
        self,
        launch: Launch,
        test: str,
        attempts: list[CaseAttempt],
        fixture: messages.Fixture | None,
    ) -> bool:
        if attempts[-1].outcome in FAILING:
            launch.failures[test] = attempts[-1]
        if attempts[-1].crash:
            self._show(test, attempts[-1])
        if test not in launch.held:
            return False
        del launch.held[test]
        launch.has_progressed = True
        is_spoilt = self.schedule.record(test, attempts, fixture)
        if self.plan and 0 < self.plan.suite.max_failures <= self.schedule.failures:
            self.is_over = True
        return is_spoilt

    def lose(self, launch: Launch, peer: PytestProcess, status: int | None) -> None:
        """Charges a process that ended early to what it was doing."""
        attempt = peer.loss(status)
        if peer.test:
            self._record(launch, peer.test, [attempt], peer.fixture)
        elif not self.is_over:
            self._show(peer.importing or "pytest", attempt)
            if peer.importing:
                self._note_uncollected(peer.importing, attempt)
            self.fault = self.fault or f"outside any test, pytest {attempt.message}"
            self.is_over = bool(peer.importing)

    def _show(self, name: str, attempt: CaseAttempt) -> None:
        parts = (f"\nhotlap: {name}: {attempt.message}", attempt.output.rstrip(), attempt.details)
        self._request.say("\n".join(filter(None, parts)))

    def conclude(self, launch: Launch, status: int) -> None:
        """For when the launch's processes are gone, and all that they said has been heard."""
        if self.plan and self.plan.suite.only_lists:
            self.is_over = True
        if status == _USAGE_ERROR and not self.fault and not launch.has_progressed:
            raise HotlapError("pytest refused its arguments or settings, for the reason above")
        if launch.peers and launch.peers[0].is_lost:
            for test, attempt in launch.failures.items():  # pytest was saving these for its end.
                if not attempt.crash:
                    self._show(test, attempt)
            self.lose(launch, launch.peers[0], status)
        elif status == _INTERNAL_ERROR:
            self.fault = self.fault or "pytest or a plugin had an internal error, as shown above"
        elif status not in (0, _NO_TESTS) and not launch.failures and not launch.is_vetoed:
            # As when a library crashes while Python exits.
            self.fault = self.fault or f"no test failed, but pytest {describe_loss(status)[1]}"
        self.veto = _VETO if launch.is_vetoed else ""
        if self.plan and not self.plan.suite.ids:
            self.stop("no tests matched; check the paths, -k and -m")
        if launch.held and not launch.has_progressed and not self.is_over:
            self.stop("pytest ended without running a test")
        self.schedule.give_back(list(launch.held))
