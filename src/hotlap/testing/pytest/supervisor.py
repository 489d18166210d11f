"""Runs a pytest suite: keeps processes going until every test has run, and enforces timeouts."""

import os
import random
import selectors
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted
from hotlap.testing.processes import INTERRUPTED, OutputRelay, ProcessGroup, interrupts_to
from hotlap.testing.pytest.coordinator import Coordinator
from hotlap.testing.pytest.edits import changed_files
from hotlap.testing.pytest.launch import Launch
from hotlap.testing.pytest.packing import DeviceShare, Need
from hotlap.testing.pytest.plugin_files import PluginFiles
from hotlap.testing.pytest.process import PytestProcess
from hotlap.testing.pytest.ranks import rank_envs
from hotlap.testing.request import SuiteRequest
from hotlap.testing.results import FAILING, CaseResult, SuiteReport

# Importing a framework, or writing a coverage report, may take longer than any one test.
_EXTRA_SECONDS_BETWEEN_TESTS = 60


class SuiteOutcome(NamedTuple):
    report: SuiteReport | None  # None if pytest was only asked something, as with --collect-only
    junitxml: Path | None = None  # pytest's own report, if Hotlap's must replace it


def run_pytest(request: SuiteRequest) -> SuiteOutcome:
    python = shutil.which("python") or shutil.which("python3")
    if not python:
        raise HotlapError("there is no python on PATH; activate the project's environment")
    started = time.time()
    supervisor = PytestSupervisor(request, python)
    supervisor.run()
    coordinator = supervisor.coordinator
    plan, fault = coordinator.plan, coordinator.fault or coordinator.plugin_fault
    if not fault and (not plan or plan.suite.only_lists):
        return SuiteOutcome(None)
    results = _results(coordinator, plan.suite.root if plan else ".")
    shard = plan.shard if plan else None
    facts = (request.configuration, shard, fault, time.time() - started, started)
    report = SuiteReport(results, *facts, properties=tuple(coordinator.properties))
    if not plan:
        return SuiteOutcome(report)
    ran = {result.id for result in results}
    plan.last_failed.update((one.id for one in results if one.outcome in FAILING), ran)
    left = [test for test in plan.tests if test not in ran]
    report = replace(report, left_out=plan.left_out)
    if coordinator.is_out_of_time:
        report = replace(report, left_out=plan.left_out | dict.fromkeys(left, "budget"))
        if short := len(ran.intersection(coordinator.queue.runs_left)):
            request.say(f"hotlap: the budget cut the repeats of {counted(short, 'test')} short")
    elif left and not plan.suite.only_lists:
        request.say(f"hotlap: {len(left)} of {len(plan.tests)} tests did not run")
    for warning in supervisor.plugin_files.finish(plan.suite, request.workers):
        request.say(f"hotlap: {warning}")
    has_crashed = any(attempt.crash for one in results for attempt in one.attempts)
    # pytest's has only its last process's tests, and no proof that all shards ran.
    has_several = supervisor.launches > 1 or plan.suite.ranks > 1
    is_partial = plan.suite.junitxml and (has_several or has_crashed or shard or report.left_out)
    junitxml = Path(os.path.expandvars(plan.suite.junitxml)).expanduser()  # as pytest reads it
    return SuiteOutcome(report, junitxml if is_partial else None)


def _results(coordinator: Coordinator, root: str) -> list[CaseResult]:
    files = {file for file, _ in coordinator.locations.values()}
    from_here = {file: os.path.relpath(os.path.join(root, file)) for file in files}
    results = []
    for test, attempts in coordinator.queue.attempts.items():
        file, line = coordinator.locations.get(test, ("", 0))
        results.append(CaseResult(test, tuple(attempts), from_here.get(file, ""), line))
    return results


class PytestSupervisor:
    def __init__(self, request: SuiteRequest, python: str) -> None:
        self.coordinator = Coordinator(request)
        self.launches = 0
        self.plugin_files = PluginFiles()
        self._request, self._python = request, python
        # Parameters from a set are numbered in its order, which all processes must agree on.
        seed = 0 if request.shard else random.randrange(1, 2**32)
        self._env = {"PYTHONHASHSEED": str(seed), **os.environ}
        self._env |= request.affected.environment(os.environ) if request.affected else {}
        self._id = os.urandom(16).hex()
        self._running: dict[int, Launch] = {}  # by worker number, from 0
        self._selector = selectors.DefaultSelector()

    def run(self) -> None:
        """One process collects first, so that a broken suite fails once."""
        try:
            with interrupts_to(self._interrupt):
                if affected := self._request.affected:  # What git opens would count as pytest's.
                    self.coordinator.changed = changed_files(os.environ, affected.tree)
                self._start_worker(0, [None])
                if not (self._request.keep_order or self._request.affected):  # while pytest starts
                    self.coordinator.changed = changed_files(os.environ)
                while self._running:
                    for key, _ in self._selector.select(self._enforce_timeouts()):
                        if self._selector.get_map().get(key.fd) is key:
                            key.data()
                    self._start_workers()
        finally:
            for launch in self._running.values():
                launch.close()
            self._selector.close()

    def _interrupt(self) -> None:
        """The first time, pytest may tear its fixtures down."""
        is_first = self.coordinator.fault != INTERRUPTED
        self.coordinator.fault, self.coordinator.is_over = INTERRUPTED, True
        for launch in self._running.values():
            for group in launch.groups:
                group.signal(signal.SIGINT if is_first else signal.SIGKILL)

    def _start_workers(self) -> None:
        if not self._running and not self.coordinator.has_work:
            self.coordinator.begin_next_round()
        for worker in range(self.coordinator.workers):
            can_start = worker not in self._running and self.coordinator.has_work
            if can_start and (launch := self._start_worker(worker, self.coordinator.queue.needs)):
                self.coordinator.assign_first_batch(launch)

    def _start_worker(self, worker: int, needs: Iterable[Need]) -> Launch | None:
        """For the first need that the free devices meet. A lone worker keeps all the devices."""
        if self.coordinator.workers == 1:
            return self._launch(worker, DeviceShare(None, ()))
        held = [launch.share for launch in self._running.values()]
        for need in needs:
            if share := self.coordinator.packer.share_for(need, held):
                return self._launch(worker, share)
        return None

    def _launch(self, worker: int, share: DeviceShare) -> Launch:
        request, plan = self._request, self.coordinator.plan
        is_one_of_many = self.coordinator.workers > 1
        env = self._worker_env(worker, share) if is_one_of_many else self._env
        append_coverage = ["--cov-append"] if plan and plan.suite.has_coverage else []
        role = {"is_repeat": bool(plan), "is_shard": bool(request.shard)}
        role |= {"is_worker": is_one_of_many, "has_budget": bool(request.budget)}
        recording = request.affected.arguments if request.affected else ()
        self._running[worker] = launch = Launch(
            self._python,
            [*recording, *append_coverage, *request.arguments],
            rank_envs(env, request.ranks) if request.ranks > 1 else [env],
            self._outputs(f"[{worker + 1}] " if is_one_of_many else ""),
            {"xdist": self.coordinator.wants_xdist, "ranks": request.ranks, **role},
            share,
        )
        self.launches += 1
        self._watch(launch.listener.fileno(), partial(self._accept, launch))
        for rank, group in enumerate(launch.groups):
            self._watch(group.ended, partial(self._reap, worker, rank, group))
        for relay in launch.relays:
            self._watch(relay.source, relay.pass_on)
        return launch

    def _worker_env(self, worker: int, share: DeviceShare) -> dict[str, str]:
        """Suites keep their workers' ports and folders apart by xdist's variables."""
        return self.coordinator.packer.narrowed(self._env, share) | {
            "HOTLAP_WORKER": str(worker + 1),
            "PYTEST_XDIST_WORKER": f"gw{worker}",
            "PYTEST_XDIST_WORKER_COUNT": str(self._request.workers),
            "PYTEST_XDIST_TESTRUNUID": self._id,
        }

    def _outputs(self, prefix: str) -> Sequence[OutputRelay | int | None]:
        """One for each rank. A process that runs alone writes to the terminal itself."""
        request = self._request
        target = sys.stderr if request.keeps_stdout_clear else sys.stdout
        if request.ranks > 1:
            return [OutputRelay(f"{prefix}[rank{n}] ", target.buffer) for n in range(request.ranks)]
        if prefix:
            return [OutputRelay(prefix, target.buffer)]
        return [target.fileno() if request.keeps_stdout_clear else None]

    def _watch(self, file: int, on_readable: Callable[[], object]) -> None:
        self._selector.register(file, selectors.EVENT_READ, on_readable)

    def _accept(self, launch: Launch) -> bool:
        try:
            process = PytestProcess(launch.listener.accept()[0], self._request.timeout)
        except BlockingIOError:
            return False
        launch.processes.append(process)
        self._watch(process.connection.fileno(), partial(self._read_events, launch, process))
        return True

    def _read_events(self, launch: Launch, process: PytestProcess) -> None:
        launch.last_event = time.monotonic()
        for event in process.receive():
            if merged := launch.merge(process, event):
                self.coordinator.handle(launch, launch.ranks or process, merged)
        if not process.is_open:
            self._disconnect(launch, process)

    def _disconnect(self, launch: Launch, process: PytestProcess) -> None:
        """pytest's own process is judged when its exit status is known, and a worker at once."""
        self._selector.unregister(process.connection)
        process.is_open = False
        if launch.ranks or process is launch.processes[0] or process.has_ended:
            return
        process.deadline = None
        self.coordinator.handle_loss(launch, process, None)
        if process.importing:  # xdist would start one worker after another.
            launch.kill()

    def _reap(self, worker: int, rank: int, group: ProcessGroup) -> None:
        launch = self._running[worker]
        self._selector.unregister(group.ended)
        launch.groups.remove(group)
        status = group.close()
        if launch.ranks and self._request.ranks > 1:
            self._read_pending_events(launch)
            launch.ranks.note_exit(rank, status)
            status = launch.ranks.status
        if not launch.groups:
            self._conclude(self._running.pop(worker), status)

    def _conclude(self, launch: Launch, status: int) -> None:
        self._selector.unregister(launch.listener)
        for relay in launch.relays:
            self._selector.unregister(relay.source)
            relay.close()
        try:
            self._read_pending_events(launch)
            for process in launch.processes:
                if process.is_open:  # Something that it started still has the socket.
                    self._disconnect(launch, process)
            if status and not launch.processes and not self.coordinator.is_over:
                fix = "install it there, or put the right python first on PATH"
                raise HotlapError(f"pytest did not start in {self._python} (see above); {fix}")
            self.coordinator.conclude(launch, status)
            if plan := self.coordinator.plan:
                self.plugin_files.gather(launch, plan.suite)
        finally:
            launch.close()

    def _read_pending_events(self, launch: Launch) -> None:
        while self._accept(launch):
            pass
        for process in launch.processes:
            if process.is_open:
                self._read_events(launch, process)

    def _enforce_timeouts(self) -> float | None:
        """Ends what has hung, and gives the time until the next deadline."""
        now = time.monotonic()
        deadlines = [self._enforce(launch, now) for launch in self._running.values()]
        return min((one - now for one in deadlines if one), default=None)

    def _enforce(self, launch: Launch, now: float) -> float | None:
        limit = (self._request.timeout or 0) + _EXTRA_SECONDS_BETWEEN_TESTS
        if launch.ranks:
            deadline = launch.ranks.enforce_deadlines(now)
        else:
            for process in launch.processes:
                if process.deadline and process.deadline <= now:
                    process.time_out(process.limit if process.test else limit)
            deadline = min(filter(None, (one.deadline for one in launch.processes)), default=None)
        if deadline or not self._request.timeout:
            return deadline and min(deadline, now + limit)
        if now < launch.last_event + limit:
            return launch.last_event + limit
        launch.last_event = now
        _end_stalled(launch, limit)
        return now


def _end_stalled(launch: Launch, seconds: float) -> None:
    """Under xdist, pytest's own process only waits for its workers."""
    alive = [process for process in launch.processes if process.is_open]
    if launch.ranks:
        launch.ranks.time_out(seconds)
    elif stalled := [process for process in alive[1:] if process.importing] or alive[:1]:
        stalled[0].time_out(seconds)
    else:
        launch.kill()
