import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.changes import NOISES, f1, false_alarms, power
from hotlap.bench.history.changes import find_steps, steps_in
from tests.shared import SHARED, needs_shared

SEED = 500  # not one that the finder was tuned on


@pytest.mark.parametrize("noise", NOISES)
def test_noise_alone_raises_few_alarms(noise):
    assert false_alarms(noise, SEED, 1000) <= 0.03


def test_small_steps_are_found():
    assert power(2, SEED, 500) >= 0.95
    assert power(1, SEED, 1000) >= 0.5


@needs_shared
def test_tigerbeetles_steps_are_found_and_its_outlier_is_not():
    file = SHARED / "samples/change-points/tigerbeetle/tigerbeetle.json"
    found = find_steps(json.loads(file.read_text()))
    assert found[0] == 15
    assert 71 in found


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], []),
        ([5] * 50, []),
        ([0] * 10 + [2] * 3, [10]),
        ([-1] * 4 + [1] * 4, [4]),
        ([5] * 10 + [9, 9] + [5] * 10 + [9], []),
        ([5] * 10 + [math.nan] * 2 + [7] * 10, [12]),
    ],
)
def test_series_without_noise(values, expected):
    assert find_steps(values) == expected


def test_a_regression_that_was_soon_reverted_is_found_beside_others():
    values = np.random.default_rng(SEED).normal(100, 1, 365)
    values[100:106] *= 1.1
    values[250:] *= 10
    assert find_steps(values.tolist()) == [100, 106, 250]
    [large] = steps_in(values.tolist(), smallest=0.2)
    assert large.change == pytest.approx(9, rel=0.01)


@settings(max_examples=100)
@given(st.lists(st.floats() | st.sampled_from([0.0, 1.0, 2.0]), max_size=40))
def test_any_numbers_give_ordered_indices(values):
    found = find_steps(values)
    assert found == sorted(set(found))
    assert all(index > 0 and math.isfinite(values[index]) for index in found)


def test_f1_matches_each_label_once():
    assert f1([52], [[50], [50]]) == 1
    assert f1([49, 51], [[50]]) == pytest.approx(0.8)


def test_the_command_gives_indices_for_a_file(project):
    series = {"up": [1] * 5 + [None] + [2] * 6, "flat": [1, 1], "none": []}
    project.write("s.json", "\ufeff" + json.dumps(series))
    assert project.hotlap("bench", "changes", "s.json", "--json").json == {
        "up": [6],
        "flat": [],
        "none": [],
    }
    project.write("s.json", '{"a": [1, "slow"]}')
    outcome = project.hotlap("bench", "changes", "s.json")
    assert (outcome.status, '"a" is not a list of numbers' in outcome.err) == (2, True)
