"""Times functions in turn, until their medians are known well enough or the time is up."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence

_GO_ON, _DONE = b"+", b"."
Step = Callable[[], object]
Clock = Callable[[], float]

_FEWEST, _ENOUGH, _MOST = 6, 20, 1000
# Shorter steps are timed in batches, so that the clock and the wait for the device do not count.
_SHORTEST_SAMPLE = 0.002
# A turn begins with cold caches, and with the other process's threads still spinning.
_SETTLING = 0.01


class Lockstep:
    """A token goes back and forth over `channel`. Once that ends, a process goes on alone."""

    def __init__(self, channel: int | None = None, leads: bool = True) -> None:
        self._channel, self._leads = channel, leads
        self._leader_is_done = True

    @property
    def is_shared(self) -> bool:
        return self._channel is not None

    def begin(self) -> None:
        """Returns when both are ready, and it is this one's turn."""
        if self._leads:
            self._receive()
        else:
            self._leader_is_done = self._hand_over(False) != _GO_ON

    def end_turn(self, is_done: bool) -> bool:
        """Waits for the next turn, or gives True if both have enough. Both get as many turns."""
        if self._leads:
            return self._hand_over(is_done) != _GO_ON and is_done
        if is_done and self._leader_is_done:
            self._send(True)
            return True
        self._leader_is_done = self._hand_over(False) != _GO_ON
        return False

    def _hand_over(self, is_done: bool) -> bytes:
        self._send(is_done)
        return self._receive()

    def _send(self, is_done: bool) -> None:
        if self._channel is not None:
            with contextlib.suppress(OSError):
                os.write(self._channel, _DONE if is_done else _GO_ON)

    def _receive(self) -> bytes:
        """Nothing, if the other is gone."""
        if self._channel is not None:
            with contextlib.suppress(OSError):
                return os.read(self._channel, 1)
        return b""


_ALONE = Lockstep()


def _timed(step: Step, wait: Step, clock: Clock, repeats: int = 1) -> float:
    """Seconds for one step. `wait` returns when the device is idle."""
    wait()
    start = clock()
    for _ in range(repeats):
        step()
    wait()
    return (clock() - start) / repeats


def _run_for(seconds: float, step: Step, wait: Step) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        step()
        wait()


def sample(
    steps: Sequence[Step],
    wait: Step,
    clock: Clock,
    seconds: float,
    precision: float,
    lockstep: Lockstep = _ALONE,
) -> list[list[float]]:
    """The order flips every round, so that neither drift nor a warm cache favours one step."""
    quickest = min(_timed(step, wait, clock) for step in steps)
    repeats = math.ceil(_SHORTEST_SAMPLE / max(quickest, 1e-7))
    settling = _SETTLING if lockstep.is_shared and quickest < 2 * _SETTLING else 0
    samples: list[list[float]] = [[] for _ in steps]
    order = list(zip(steps, samples))
    gc.collect()
    gc.freeze()  # Collections stay on, but need not walk all that the compiler left.
    lockstep.begin()
    deadline = time.monotonic() + seconds
    for count in range(1, _MOST + 1):
        for step, times in order:
            _run_for(settling, step, wait)
            times.append(_timed(step, wait, clock, repeats))
        order.reverse()
        is_tight = count >= _ENOUGH and max(map(uncertainty, samples)) <= precision
        is_late = count >= _FEWEST and time.monotonic() > deadline
        if lockstep.end_turn(is_tight or is_late or count == _MOST):
            break
    return samples


def uncertainty(times: Sequence[float]) -> float:
    """Half the median's 95% interval, as a share of it. By ranks, since timings have outliers."""
    ordered = sorted(times)
    outside = max(0, math.floor((len(times) - 1.96 * math.sqrt(len(times))) / 2) - 1)
    return (ordered[-1 - outside] - ordered[outside]) / 2 / statistics.median(ordered)
