"""Which tests are left, which are to be tried again, and what came of the others. No I/O."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from hotlap.testing.history.durations import file_of
from hotlap.testing.pytest.messages import Fixture
from hotlap.testing.pytest.packing import Need
from hotlap.testing.quarantine import Quarantine
from hotlap.testing.results import FAILING, CaseAttempt


class CaseQueue:
    def __init__(self, retries: int, quarantine: Quarantine) -> None:
        self.attempts: dict[str, list[CaseAttempt]] = {}
        self.broken: dict[str, str] = {}  # the fixtures that are not to run again, and why
        self.failures = 0  # those that are final, and count
        self.retrying: deque[str] = deque()
        self.runs_left: dict[str, int] = {}  # of the tests that must pass several times
        self._repeating: list[str] = []  # those of them that wait for the next round
        self._runs = 1
        self._waiting: dict[Need, deque[str]] = defaultdict(deque)
        self._needs: Mapping[str, int] = {}
        self._retries, self._quarantine = retries, quarantine
        self._times: Mapping[str, float] = {}
        self._time_waiting: dict[Need, float] = defaultdict(float)

    def begin(
        self, tests: Sequence[str], times: Mapping[str, float], needs: Mapping[str, int]
    ) -> None:
        """A process sees the same devices all its life, so tests wait apart by what they need."""
        self._times, self._needs = times, needs
        self.put_back(tests)

    def repeat(self, tests: Iterable[str], runs: int) -> None:
        self.runs_left, self._runs = dict.fromkeys(tests, runs), runs

    def begin_repeats(self) -> bool:
        """Whether there are any. pytest cannot run a test twice in one process."""
        tests, self._repeating = self._repeating, []
        self.put_back(tests)
        return bool(tests)

    @property
    def needs(self) -> list[Need]:
        """Those of the retries, and then of the waiting tests, with the hardest to meet first."""
        waiting = [need for need, tests in self._waiting.items() if tests]
        return [*map(self._needs.get, self.retrying), *sorted(waiting, key=lambda n: -(n or 0))]

    def put_back(self, tests: Sequence[str]) -> None:
        """Tests that were assigned to a process, which did not start them."""
        for test in reversed(tests):
            need = self._needs.get(test)
            self._waiting[need].appendleft(test)
            self._time_waiting[need] += self._times[test]

    def take_retry(self, need: Need) -> list[str]:
        for test in self.retrying:
            if self._needs.get(test) == need:
                self.retrying.remove(test)
                return [test]
        return []

    def take_batch(self, workers: int, need: Need) -> list[str]:
        """All for a lone worker. Others get a file at most, and less as the end nears."""
        batch: list[str] = []
        waiting, room = self._waiting[need], self._time_waiting[need] / (2 * workers)
        while waiting:
            test = waiting[0]
            room -= self._times[test]
            if workers > 1 and batch and (room < 0 or file_of(test) != file_of(batch[0])):
                break
            batch.append(waiting.popleft())
            self._time_waiting[need] -= self._times[test]
        return batch

    def record(
        self, test: str, attempts: Iterable[CaseAttempt], fixture: Fixture | None = None
    ) -> bool:
        """Whether the process is to be replaced by a fresh one. `fixture` is the one to blame."""
        made = self.attempts.setdefault(test, [])
        made += attempts
        is_retry = len(made) > 1 and made[-2].outcome in FAILING
        if is_retry and made[-1].outcome == "skipped":  # as when the failure took the GPU away
            message = f"{made[-2].message}; its retry was skipped ({made[-1].message})"
            made[-1] = replace(made[-2], duration=made[-1].duration, message=message, crash=None)
        if is_repeated := test in self.runs_left:
            self._count_run(test, made)
        if made[-1].outcome not in FAILING:
            return False
        is_broken_fixture = fixture and (fixture.scope == "session" or fixture.key in self.broken)
        if len(made) <= self._retries and not (is_broken_fixture or is_repeated):
            self.retrying.append(test)
            return True
        self.failures += test not in self._quarantine
        if fixture:
            cause = f'the fixture "{fixture.name}" failed for an earlier test: {made[-1].message}'
            self.broken.setdefault(fixture.key, cause)
        # The next test would fail in a poisoned process, pass its retry, and be called flaky.
        return bool(self._retries) and not fixture

    def _count_run(self, test: str, made: list[CaseAttempt]) -> None:
        left, last = self.runs_left.pop(test) - 1, made[-1]
        if last.outcome in FAILING:
            run = f"on run {self._runs - left} of {self._runs}"
            made[-1] = replace(last, message=f"{run}: {last.message}")
        elif left and last.outcome != "skipped":
            self.runs_left[test] = left
            self._repeating.append(test)

    def record_final(self, test: str, attempt: CaseAttempt) -> None:
        """For what cannot be run, and so not be tried again."""
        self.attempts.setdefault(test, []).append(attempt)
