"""The `devices` marker, on declared devices."""

import pytest

from tests.testing.suite import Suite


@pytest.fixture
def suite(project):
    project.declare_devices(4)
    project.write(
        "conftest.py",
        """
        import os, pytest
        @pytest.fixture
        def seen(): return [one for one in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if one]
        """,
    )
    return Suite(project)


def test_a_marked_test_has_its_devices_to_itself_even_in_a_retry(suite):
    suite.write("""
        import fcntl
        def hold(seen, how):
            files = [open(os.environ["TRACE"] + device, "w") for device in seen]
            for file in files: fcntl.flock(file, how | fcntl.LOCK_NB)
            time.sleep(0.2)
        counts = [pytest.param(n, marks=pytest.mark.devices(n)) for n in (0, 1, 2, 2, 4)]
        @pytest.mark.parametrize("count", counts)
        def test_marked(seen, count):
            assert len(seen) == count
            hold(seen, fcntl.LOCK_EX)
        @pytest.mark.parametrize("n", range(4))
        def test_unmarked(seen, n):
            assert len(seen) == 1
            hold(seen, fcntl.LOCK_SH)
        @pytest.mark.devices(count=2)
        def test_flaky(seen): assert len(seen) == 2 and not is_first_time("flaky")
    """)
    done = suite.test("--workers", 3, "--retries", 1, "--", "--strict-markers")
    assert done.outcomes.pop("test_flaky") == "flaky"
    assert list(done.outcomes.values()) == ["passed"] * 9


def test_a_small_test_fills_the_room_beside_a_large_one(suite):
    suite.write("""
        def meet(seen):
            trace(*seen)
            while len(open(os.environ["TRACE"]).read().split()) < 4: time.sleep(0.01)
        @pytest.mark.devices(3)
        def test_large(seen): meet(seen)
        @pytest.mark.devices(1)
        def test_small(seen): meet(seen)
    """)
    done = suite.test("--workers", 2, "--timeout", 100)
    assert len(set(" ".join(done.trace).split())) == 4


def test_each_worker_has_a_device_for_each_of_its_ranks(suite):
    suite.write("""
        @pytest.mark.parametrize("n", range(6))
        def test_it(seen, n): trace(os.environ["MASTER_PORT"], *seen)
    """)
    done = suite.test("--workers", 2, "--ranks", 2)
    assert len(done.trace) == 12
    ports, devices = zip(*(line.split(" ", 1) for line in set(done.trace)), strict=True)
    assert len(set(ports)) == 2
    assert sorted(devices) == ["GPU-0 GPU-1", "GPU-2 GPU-3"]


def test_a_test_that_needs_more_devices_than_there_are_is_skipped_aloud(suite):
    suite.write("""
        @pytest.mark.devices(8)
        def test_large(): pass
        @pytest.mark.devices(4)
        def test_whole(): pass
        @pytest.mark.devices("cuda")
        def test_with_a_marker_of_the_project(): pass
    """)
    done = suite.test()
    assert list(done.outcomes.values()) == ["skipped", "passed", "passed"]
    assert "skipping 1 test: needs 8 devices, and this run has 4" in done.err
