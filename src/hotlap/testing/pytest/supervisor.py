"""Runs a pytest suite: keeps processes going until every test has run, and enforces timeouts."""

import os
import random
import selectors
import shutil
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.testing.processes import INTERRUPTED, OutputRelay, interrupts_to
from hotlap.testing.pytest.coordinator import Coordinator
from hotlap.testing.pytest.launch import Launch, PytestProcess
from hotlap.testing.pytest.plan import changed_files
from hotlap.testing.pytest.plugin_files import PluginFiles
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
    if not plan.suite.only_lists and (left := sum(test not in ran for test in plan.tests)):
        request.say(f"hotlap: {left} of {len(plan.tests)} tests did not run")
    for warning in supervisor.plugin_files.finish(plan.suite, request.workers):
        request.say(f"hotlap: {warning}")
    has_crashed = any(attempt.crash for one in results for attempt in one.attempts)
    # pytest's has only its last process's tests, and no proof that all shards ran.
    is_partial = plan.suite.junitxml and (supervisor.launches > 1 or has_crashed or shard)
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
        self._worker_envs = _worker_envs(self._env, request.workers)
        self._running: dict[int, Launch] = {}  # by worker number, from 0
        self._selector = selectors.DefaultSelector()

    def run(self) -> None:
        """One process collects first, so that a broken suite fails once."""
        try:
            with interrupts_to(self._interrupt):
                self._launch(0)
                if not self._request.keep_order:  # while pytest starts
                    self.coordinator.changed = changed_files(os.environ)
                while self._running:
                    for key, _ in self._selector.select(self._enforce_timeouts()):
                        if self._selector.get_map().get(key.fd) is key:
                            key.data()
                    self._start_workers()
        finally:
            for launch in self._running.values():
                launch.group.close()
                launch.close()
            self._selector.close()

    def _interrupt(self) -> None:
        """The first time, pytest may tear its fixtures down."""
        is_first = self.coordinator.fault != INTERRUPTED
        self.coordinator.fault, self.coordinator.is_over = INTERRUPTED, True
        for launch in self._running.values():
            launch.group.signal(signal.SIGINT if is_first else signal.SIGKILL)

    def _start_workers(self) -> None:
        if not self._running and not self.coordinator.has_work:
            self.coordinator.begin_serial()
        for worker in range(self.coordinator.workers):
            if worker not in self._running and self.coordinator.has_work:
                self.coordinator.assign_first_batch(self._launch(worker))

    def _launch(self, worker: int) -> Launch:
        request, plan = self._request, self.coordinator.plan
        is_one_of_many = self.coordinator.workers > 1
        target = sys.stderr if request.keeps_stdout_clear else sys.stdout
        output = target.fileno() if request.keeps_stdout_clear else None
        append_coverage = ["--cov-append"] if plan and plan.suite.has_coverage else []
        role = {"is_repeat": bool(plan), "is_shard": bool(request.shard)}
        role["is_worker"] = is_one_of_many
        self._running[worker] = launch = Launch(
            self._python,
            [*append_coverage, *request.arguments],
            self._worker_envs[worker] if is_one_of_many else self._env,
            OutputRelay(f"[{worker + 1}] ", target.buffer) if is_one_of_many else output,
            {"xdist": self.coordinator.wants_xdist, **role},
        )
        self.launches += 1
        self._watch(launch.listener.fileno(), partial(self._accept, launch))
        self._watch(launch.group.ended, partial(self._reap, worker))
        if launch.relay:
            self._watch(launch.relay.source, launch.relay.pass_on)
        return launch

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
            self.coordinator.handle(launch, process, event)
        if not process.is_open:
            self._disconnect(launch, process)

    def _disconnect(self, launch: Launch, process: PytestProcess) -> None:
        """pytest's own process is judged when its exit status is known, and a worker at once."""
        self._selector.unregister(process.connection)
        process.is_open = False
        if process is launch.processes[0] or process.has_ended:
            return
        process.deadline = None
        self.coordinator.handle_loss(launch, process, None)
        if process.importing:  # xdist would start one worker after another.
            launch.group.signal(signal.SIGKILL)

    def _reap(self, worker: int) -> None:
        launch = self._running.pop(worker)
        self._selector.unregister(launch.group.ended)
        self._selector.unregister(launch.listener)
        status = launch.group.close()
        if launch.relay:
            self._selector.unregister(launch.relay.source)
            launch.relay.close()
        try:
            self._read_remaining_events(launch)
            if status and not launch.processes and not self.coordinator.is_over:
                fix = "install it there, or put the right python first on PATH"
                raise HotlapError(f"pytest did not start in {self._python} (see above); {fix}")
            self.coordinator.conclude(launch, status)
            if plan := self.coordinator.plan:
                self.plugin_files.gather(launch, plan.suite)
        finally:
            launch.close()

    def _read_remaining_events(self, launch: Launch) -> None:
        while self._accept(launch):
            pass
        for process in launch.processes:
            if process.is_open:
                self._read_events(launch, process)
            if process.is_open:  # Something that it started still has the socket.
                self._disconnect(launch, process)

    def _enforce_timeouts(self) -> float | None:
        """Ends what has hung, and gives the time until the next deadline."""
        if not (timeout := self._request.timeout):
            return None
        now, limit = time.monotonic(), timeout + _EXTRA_SECONDS_BETWEEN_TESTS
        deadlines = [now + limit]
        for launch in self._running.values():
            for process in launch.processes:
                if process.deadline and process.deadline <= now:
                    process.time_out(process.limit if process.test else limit)
            of_tests = [process.deadline for process in launch.processes if process.deadline]
            if not of_tests and launch.last_event + limit <= now:
                launch.last_event = now
                _end_stalled(launch, limit)
                return 0
            deadlines += of_tests or [launch.last_event + limit]
        return min(deadlines) - now


def _worker_envs(env: dict[str, str], workers: int) -> list[dict[str, str]]:
    """A lone worker keeps all the lease's devices. Several are shown one each, in turn."""
    if workers == 1:
        return [env]
    from hotlap.devices import visible
    from hotlap.devices.hardware import LEASE_VARIABLE, describe_lease, hardware_here

    views = [
        visible.without_rocr_list(env)
        | visible.variables([device], alone=False)
        | {LEASE_VARIABLE: describe_lease([device])}
        for device in visible.as_listed(hardware_here().found.devices, alone=False)
    ] or [env]
    # Suites keep their workers' ports and folders apart by xdist's variables.
    run = {
        "PYTEST_XDIST_WORKER_COUNT": str(workers),
        "PYTEST_XDIST_TESTRUNUID": os.urandom(16).hex(),
    }
    own = ({"HOTLAP_WORKER": str(n + 1), "PYTEST_XDIST_WORKER": f"gw{n}"} for n in range(workers))
    return [views[n % len(views)] | run | variables for n, variables in enumerate(own)]


def _end_stalled(launch: Launch, seconds: float) -> None:
    """Under xdist, pytest's own process only waits for its workers."""
    alive = [process for process in launch.processes if process.is_open]
    if stalled := [process for process in alive[1:] if process.importing] or alive[:1]:
        stalled[0].time_out(seconds)
    else:
        launch.group.signal(signal.SIGKILL)
