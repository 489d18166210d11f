"""Keeps pytest processes going until every test has run, and watches their clocks."""

import os
import random
import selectors
import signal
import sys
import time
from collections.abc import Callable
from functools import partial

from hotlap.common.errors import HotlapError
from hotlap.testing.devices import worker_variables
from hotlap.testing.processes import INTERRUPTED, interrupts_to
from hotlap.testing.pytest.changed_files import changed_files
from hotlap.testing.pytest.coordinator import Coordinator
from hotlap.testing.pytest.launch import Launch
from hotlap.testing.pytest.process import PytestProcess
from hotlap.testing.relay import Relay
from hotlap.testing.request import SuiteRequest

# Importing a framework, or writing a coverage report, may take longer than any one test.
_EXTRA_SECONDS_BETWEEN_TESTS = 60


class PytestSupervisor:
    def __init__(self, request: SuiteRequest, python: str) -> None:
        self.coordinator = Coordinator(request)
        self.launches = 0
        self._request, self._python = request, python
        self._seats = worker_variables(request.workers)
        # Parameters from a set are numbered in its order, which all processes must agree on.
        seed = 0 if request.shard else random.randrange(1, 2**32)
        self._env = {"PYTHONHASHSEED": str(seed), **os.environ}
        self._running: dict[int, Launch] = {}  # by seat
        self._selector = selectors.DefaultSelector()

    def run(self) -> None:
        """One process collects first, so that a broken suite fails once."""
        try:
            with interrupts_to(self._interrupt):
                self._launch(0)
                if not self._request.keep_order:  # while pytest starts
                    self.coordinator.changed = changed_files(os.environ)
                while self._running:
                    for key, _ in self._selector.select(self._watch_clocks()):
                        if self._selector.get_map().get(key.fd) is key:
                            key.data()
                    self._fill_seats()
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

    def _fill_seats(self) -> None:
        if not self._running and not self.coordinator.has_work:
            self.coordinator.begin_serial()
        for seat in range(self.coordinator.workers):
            if seat not in self._running and self.coordinator.has_work:
                self.coordinator.deal_first(self._launch(seat))

    def _launch(self, seat: int) -> Launch:
        request, plan = self._request, self.coordinator.plan
        is_one_of_many = self.coordinator.workers > 1
        target = sys.stderr if request.keeps_stdout_clear else sys.stdout
        output = target.fileno() if request.keeps_stdout_clear else None
        self._running[seat] = launch = Launch(
            self._python,
            ["--cov-append"] * bool(plan and plan.suite.has_coverage) + list(request.arguments),
            self._env | (self._seats[seat] if is_one_of_many else {}),
            Relay(f"[{seat + 1}] ", target.buffer) if is_one_of_many else output,
            allows_xdist=self.coordinator.wants_xdist,
            is_repeat=bool(plan),
            is_shard=bool(request.shard),
        )
        self.launches += 1
        self._watch(launch.listener.fileno(), partial(self._accept, launch))
        self._watch(launch.group.ended, partial(self._reap, seat))
        if launch.relay:
            self._watch(launch.relay.source, launch.relay.pass_on)
        return launch

    def _watch(self, file: int, on_readable: Callable[[], object]) -> None:
        self._selector.register(file, selectors.EVENT_READ, on_readable)

    def _accept(self, launch: Launch) -> bool:
        try:
            peer = PytestProcess(launch.listener.accept()[0], self._request.timeout)
        except BlockingIOError:
            return False
        launch.peers.append(peer)
        self._watch(peer.connection.fileno(), partial(self._listen, launch, peer))
        return True

    def _listen(self, launch: Launch, peer: PytestProcess) -> None:
        launch.last_heard = time.monotonic()
        for event in peer.receive():
            self.coordinator.hear(launch, peer, event)
        if not peer.is_open:
            self._part(launch, peer)

    def _part(self, launch: Launch, peer: PytestProcess) -> None:
        """pytest's own process is judged when its exit status is known, and a worker at once."""
        self._selector.unregister(peer.connection)
        peer.is_open = False
        if peer is launch.peers[0] or peer.has_ended:
            return
        peer.deadline = None
        self.coordinator.lose(launch, peer, None)
        if peer.importing:  # xdist would start one worker after another.
            launch.group.signal(signal.SIGKILL)

    def _reap(self, seat: int) -> None:
        launch = self._running.pop(seat)
        self._selector.unregister(launch.group.ended)
        self._selector.unregister(launch.listener)
        status = launch.group.close()
        if launch.relay:
            self._selector.unregister(launch.relay.source)
            launch.relay.close()
        try:
            self._hear_last_words(launch)
            if status and not launch.peers and not self.coordinator.is_over:
                fix = "install it there, or put the right python first on PATH"
                raise HotlapError(f"pytest did not start in {self._python} (see above); {fix}")
            self.coordinator.conclude(launch, status)
        finally:
            launch.close()

    def _hear_last_words(self, launch: Launch) -> None:
        while self._accept(launch):
            pass
        for peer in launch.peers:
            if peer.is_open:
                self._listen(launch, peer)
            if peer.is_open:  # Something that it started still has the socket.
                self._part(launch, peer)

    def _watch_clocks(self) -> float | None:
        """Ends what has hung, and gives the time until the next look."""
        if not (timeout := self._request.timeout):
            return None
        now, patience = time.monotonic(), timeout + _EXTRA_SECONDS_BETWEEN_TESTS
        deadlines = [now + patience]
        for launch in self._running.values():
            for peer in launch.peers:
                if peer.deadline and peer.deadline <= now:
                    peer.time_out(timeout)
            clocks = [peer.deadline for peer in launch.peers if peer.deadline]
            if not clocks and launch.last_heard + patience <= now:
                launch.last_heard = now
                _end_stalled(launch, patience)
                return 0
            deadlines += clocks or [launch.last_heard + patience]
        return min(deadlines) - now


def _end_stalled(launch: Launch, seconds: float) -> None:
    """Under xdist, pytest's own process only waits for its workers."""
    alive = [peer for peer in launch.peers if peer.is_open]
    if stalled := [peer for peer in alive[1:] if peer.importing] or alive[:1]:
        stalled[0].time_out(seconds)
    else:
        launch.group.signal(signal.SIGKILL)
