"""When the worker stops timing, on a clock that the test sets."""

import gc
import itertools
import random
import types

import pytest

from hotlap.bench.inside import sampling


@pytest.fixture
def clock(monkeypatch):
    state = types.SimpleNamespace(now=0.0, calls=[])
    state.monotonic = lambda: state.now

    def step(name, costs):
        def run():
            state.calls.append(name)
            state.now += next(costs)

        return run

    state.step = step
    monkeypatch.setattr(sampling, "time", state)
    yield state
    gc.unfreeze()


def noisy(spread):
    draws = random.Random(1)
    return (0.1 * draws.lognormvariate(0, spread) for _ in itertools.count())


def test_steps_alternate_and_stop_once_the_interval_is_tight(clock):
    steps = clock.step("a", noisy(0.001)), clock.step("b", noisy(0.05))
    steady, rough = sampling.sample(
        steps, lambda: None, clock.monotonic, seconds=1000, precision=0.01
    )
    assert "".join(clock.calls[2:10]) == "abbaabba"
    assert 20 < len(steady) == len(rough) < 500
    assert sampling.uncertainty(rough) <= 0.01 < sampling.uncertainty(rough[:-1])


def test_noise_ends_at_the_time_limit(clock):
    (times,) = sampling.sample(
        [clock.step("a", noisy(0.5))], lambda: None, clock.monotonic, 3, 0.01
    )
    assert sum(times[:-1]) <= 3 < sum(times)


def test_work_that_the_device_has_queued_is_counted(clock):
    queued = []

    def wait():
        clock.now += sum(queued)
        queued.clear()

    (times,) = sampling.sample([lambda: queued.append(1e-5)], wait, clock.monotonic, 1, 0.01)
    assert times == pytest.approx([1e-5] * 20)


def test_the_interval_holds_the_true_median_19_times_in_20():
    draws, hits = random.Random(2), 0
    for _ in range(1000):
        times = sorted(draws.gauss(100, 1) for _ in range(41))
        hits += abs(times[20] - 100) <= sampling.uncertainty(times) * times[20]
    assert 920 <= hits <= 995
