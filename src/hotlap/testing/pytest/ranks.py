"""Processes that all run the same tests, in step, and that the coordinator sees as one."""

import os
import socket
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from hotlap.testing import processes
from hotlap.testing.pytest import messages, rank_attempts
from hotlap.testing.pytest.process import PytestProcess
from hotlap.testing.results import FAILING, CaseAttempt

# Once a rank has failed a test or left, the others may be waiting for it in vain.
_SECONDS_TO_FOLLOW = 10
_SECONDS_TO_TEAR_DOWN = 60
_SECONDS_BETWEEN_LOOKS = 0.1  # at the stacks that were asked for


def rank_envs(env: Mapping[str, str], count: int) -> list[dict[str, str]]:
    """What `torchrun` gives each rank on one machine, but that rank 0 hosts the store.

    `torchrun` itself would end the others when a rank exits with a failed test, before they have
    reported, and its own store breaks tests that choose a new port for each process group.
    """
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    run = os.urandom(16).hex()
    defaults = {"OMP_NUM_THREADS": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    shared = {
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(count)),
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RUN_ID": run,
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        # Suites written for `--dist each` take their rank from xdist's name for the worker.
        "PYTEST_XDIST_WORKER_COUNT": str(count),
        "PYTEST_XDIST_TESTRUNUID": run,
    }
    return [
        {**defaults, **env, **shared, "PYTEST_XDIST_WORKER": f"gw{rank}"}
        | dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(rank))
        for rank in range(count)
    ]


class RankGroup:
    """No rank is answered until all have asked, so none starts a test before all end the last."""

    def __init__(self, size: int, kill: Callable[[], None]) -> None:
        self.test = ""
        self.fixture: messages.Fixture | None = None
        self.is_out_of_step = False  # The last test may have left a collective half done.
        self.disagreement = ""  # on which tests there are
        self.status = 0  # the most telling exit status of a rank that Hotlap did not kill
        self._size, self._kill = size, kill
        self._ranks: dict[int, PytestProcess] = {}
        self._asked: dict[int, messages.Event] = {}
        self._failed: dict[int, CaseAttempt] = {}  # in the running test, in the order of failing
        self._lost: dict[int, int | None] = {}  # with their exit statuses
        self._exceeded_limit = 0.0  # in seconds, if they hung
        self._wait_ends: float | None = None
        self._ending_since: float | None = None
        self._has_stacks = self._is_killed = False

    @property
    def importing(self) -> str:
        ranks = [self._ranks[rank] for rank in (*self._lost, *self._ranks) if rank in self._ranks]
        return next((one.importing for one in ranks if one.importing), "")

    @property
    def is_lost(self) -> bool:
        return self._is_killed or any(one.is_lost for one in self._ranks.values())

    def merge(self, process: PytestProcess, event: messages.Event) -> messages.Event | None:
        """What the group says as a whole, if this event completes that."""
        rank = next((rank for rank, one in self._ranks.items() if one is process), -1)
        match event:
            case messages.RankJoined(joined):
                self._ranks[joined] = process
            case messages.RankLost(lost):
                self.note_exit(lost, None)
            case messages.Started(test):
                self.test = test
            case messages.Failing(attempt):
                self._failed.setdefault(rank, attempt)
                have_all_failed = len(self._failed) == self._size
                self._wait(_SECONDS_TO_TEAR_DOWN if have_all_failed else _SECONDS_TO_FOLLOW)
            case messages.SuiteCollected() | messages.Idle() | messages.Finished():
                self._asked[rank] = event
        has_one_left = any(one.has_ended for one in self._ranks.values())
        if has_one_left and (self.test or self._asked) and not self._wait_ends:
            self._wait(_SECONDS_TO_FOLLOW)
        if self._asked.get(rank) is not event:
            return event
        return (
            self._question() if len(self._asked) == self._size and not self._ending_since else None
        )

    def _wait(self, seconds: float) -> None:
        self._wait_ends = time.monotonic() + seconds

    def _question(self) -> messages.Event:
        match first := self._asked[0]:
            case messages.SuiteCollected():
                self.disagreement = self._disagreement(first)
                return replace(first, has_xdist=False, ranks=self._size)
            case messages.Finished():
                attempts = self._finished()
                last = {rank: made[-1] for rank, made in attempts.items()}
                order = [*self._failed, *sorted(last)]
                last = {rank: last[rank] for rank in order}
                self.is_out_of_step = rank_attempts.is_out_of_step(last)
                self.fixture = self._ranks[order[0]].fixture
                reruns = max(attempts.values(), key=len)[:-1]
                return messages.Finished([*reruns, rank_attempts.combine(last)])
        return first

    def _finished(self) -> dict[int, list[CaseAttempt]]:
        asked = self._asked.items()
        return {rank: one.attempts for rank, one in asked if isinstance(one, messages.Finished)}

    def _disagreement(self, first: messages.SuiteCollected) -> str:
        for rank, suite in sorted(self._asked.items()):
            assert isinstance(suite, messages.SuiteCollected)
            if different := set(first.ids).symmetric_difference(suite.ids):
                test = min(different)
                has, lacks = (0, rank) if test in first.ids else (rank, 0)
                fix = "all ranks must collect the same tests, so keep ranks and chance out of ids"
                return f"rank {has} collected {test}, and rank {lacks} did not; {fix}"
        return ""

    def finish(self, combined: CaseAttempt) -> CaseAttempt:
        for process in self._ranks.values():
            process.finish(CaseAttempt("passed"))
        self.test, self._failed, self._wait_ends = "", {}, None
        return combined

    def answer(self, instructions: messages.Instructions) -> None:
        self._asked = {}
        if instructions.stop:  # Fixtures may wait for each other as they are torn down.
            self._wait(_SECONDS_TO_TEAR_DOWN)
        for process in self._ranks.values():
            process.answer(instructions)

    def note_exit(self, rank: int, status: int | None) -> None:
        """`status` is None for a worker of xdist."""
        if self._is_killed:
            return
        if not self._lost and self.status in (0, 1):
            self.status = status or self.status
        if rank not in self._ranks or not self._ranks[rank].has_ended:
            self._lost[rank] = status
            self._begin_ending()

    def time_out(self, seconds: float) -> None:
        if not self._ending_since:
            self._exceeded_limit = seconds
            self._begin_ending()

    def _begin_ending(self) -> None:
        """A rank lives on after its dump, or the others' would show only that it had gone."""
        if not self._ending_since:
            self._ending_since = time.monotonic()
            for process in self._living():
                process.ask_for_stacks()

    def _living(self) -> list[PytestProcess]:
        ranks = self._ranks.items()
        return [one for rank, one in ranks if rank not in self._lost and not one.has_ended]

    def enforce_deadlines(self, now: float) -> float | None:
        """Gives the next one."""
        if self._is_killed:
            return None
        for process in self._ranks.values():
            if process.deadline and process.deadline <= now:
                self.time_out(process.limit)
        if self._wait_ends and self._wait_ends <= now:
            self._begin_ending()
        if not self._ending_since:
            deadlines = [self._wait_ends, *(one.deadline for one in self._ranks.values())]
            return min(filter(None, deadlines), default=None)
        if self._has_stacks or now > self._ending_since + processes.DUMP_SECONDS:
            self._is_killed = True
            self._kill()
        self._has_stacks = all(process.has_new_stacks for process in self._living())
        return now + _SECONDS_BETWEEN_LOOKS

    def loss(self, status: int | None) -> CaseAttempt:
        """How the group was lost, as an attempt at what it was doing."""
        ended = {rank: self._lost_attempt(rank, status) for rank, status in self._lost.items()}
        finished = {rank: made[-1] for rank, made in self._finished().items()}
        ended |= {rank: one for rank, one in self._failed.items() if rank not in ended}
        ended |= {rank: one for rank, one in finished.items() if one.outcome in FAILING}
        running = {}
        for rank, process in sorted(self._ranks.items()):
            if process.has_ended and self.test:
                ended.setdefault(rank, CaseAttempt("error", message="pytest ended in this test"))
            elif rank not in ended and rank not in self._asked and not process.has_ended:
                running[rank] = process.loss(status)
        cause = self._ranks.get(next(iter(ended or running), -1))
        self.fixture = cause.fixture if cause else None
        return rank_attempts.combine_lost(ended, running, self._size, self._exceeded_limit)

    def _lost_attempt(self, rank: int, status: int | None) -> CaseAttempt:
        if rank in self._ranks:
            return self._ranks[rank].loss(status)
        crash, message = processes.describe_loss(status)
        return CaseAttempt("error", message=message, crash=crash)
