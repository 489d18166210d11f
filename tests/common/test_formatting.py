import pytest

from hotlap.common.formatting import counted, duration, size, time_between


@pytest.mark.parametrize(
    ("count", "noun", "text"),
    [(0, "job", "0 jobs"), (1, "process", "1 process"), (2, "process", "2 processes")],
)
def test_a_noun_agrees_with_its_count(count, noun, text):
    assert counted(count, noun) == text


@pytest.mark.parametrize(
    ("count", "text"),
    [(1023, "1023 B"), (1024, "1.0 KiB"), (3 << 19, "1.5 MiB"), (1 << 40, "1024.0 GiB")],
)
def test_a_size_takes_the_largest_unit_that_it_fills(count, text):
    assert size(count) == text


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0.0s"), (60, "1m00s"), (3599.9, "59m59s"), (3900, "1h05m")]
)
def test_a_duration_has_at_most_two_units(seconds, text):
    assert duration(seconds) == text


def test_what_has_not_started_or_not_finished_has_no_duration():
    assert [time_between(None, 1), time_between(0, None), time_between(0, 2)] == ["", "", "2.0s"]
