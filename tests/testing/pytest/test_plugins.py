"""What pytest's markers, fixtures and plugins promise holds under `hotlap test` too."""

import json
from xml.etree import ElementTree

import pytest

from tests.testing.suite import Suite


@pytest.fixture
def suite(project):
    return Suite(project)


def test_a_polluted_test_gets_the_same_verdict_every_time(suite, project):
    suite.write("""
        state = []
        def test_leaks(): state.append(1)
        def test_victim(): assert not state
    """)
    project.write(".gitignore", "__pycache__")
    project.commit()
    for _ in range(2):
        assert suite.test(status=1).outcomes == {"test_leaks": "passed", "test_victim": "failed"}
    assert project.hotlap("tests", "flaky", "--json").json == []


@pytest.mark.parametrize(
    ("conftest", "marker", "order"),
    [
        ("def pytest_collection_modifyitems(items): items.reverse()", "", "cba"),
        ("", "@pytest.mark.order(1)\n", "abc"),
        ("def pytest_collection_modifyitems(items): items.pop()", "", "ba"),
    ],
)
def test_an_order_that_the_project_sets_stays(suite, project, conftest, marker, order):
    for name in "abc":
        suite.write(f"{marker}def test_it(): trace('{name}')", f"test_{name}.py")
    project.write("conftest.py", conftest)
    project.commit()
    project.write(".pytest_cache/v/cache/lastfailed", '{"test_b.py::test_it": true}')
    assert suite.test().trace == list(order)


@pytest.mark.parametrize("options", ["", "-p pytest_timeout"])
def test_a_timeout_marker_replaces_the_default(suite, options):
    suite.write("""
        @pytest.mark.timeout(60)
        def test_long(): time.sleep(0.7)
        @pytest.mark.timeout(timeout=0)
        def test_unlimited(): time.sleep(0.7)
        @pytest.mark.timeout(0.1)
        def test_hang(): time.sleep(600)
    """)
    done = suite.test("--timeout", 0.5, "--", "--strict-markers", *options.split(), status=1)
    assert list(done.outcomes.values()) == ["passed", "passed", "failed"]


def test_a_report_has_properties_and_each_failed_subtest_even_after_a_merge(suite, project):
    suite.write("""
        import unittest
        def test_speed(record_property, record_testsuite_property):
            record_property("tflops", 12)
            record_testsuite_property("gpu", "A100")
        class TestSum(unittest.TestCase):
            def test_sizes(self):
                for n in (1, 2, 3):
                    with self.subTest(n=n): self.assertEqual(n, 1)
    """)
    suite.test("--junitxml", "r.xml", status=1)
    assert project.hotlap("tests", "merge", "r.xml", "-o", "all.xml").status == 1
    for name in ("r.xml", "all.xml"):
        root = ElementTree.parse(project.root / name).getroot()
        assert root.find("*/properties/property[@name='gpu']").get("value") == "A100"
        assert root.find("*/testcase/properties/property[@name='tflops']").get("value") == "12"
        assert [one.get("message") for one in root.iter("failure")] == [
            f"subtest (n={n}): AssertionError: {n} != 1" for n in (2, 3)
        ]
        assert root.get("failures") == "1"


@pytest.mark.usefixtures("package_index")
def test_what_plugins_gathered_is_kept_or_its_loss_is_named(suite, project):
    suite.install("pytest-benchmark", "pytest-cov", "pytest-rerunfailures")
    source = """
        def test_one(benchmark): benchmark.pedantic(sum, ([1],), rounds=2)
        def test_flaky(): assert not is_first_time("{0}") or {0}
        def test_two(benchmark): benchmark.pedantic(sum, ([1],), rounds=2)
    """
    suite.write(source.format("False"))
    done = suite.test("--retries", 1, "--", "--benchmark-json=b.json", "--log-file=own.log")
    kept = json.loads((project.root / "b.json").read_text())["benchmarks"]
    assert [one["name"] for one in kept] == ["test_one", "test_two"]
    assert "own.log may hold only the last of 2" in done.err and "b.json lacks" not in done.err

    suite.write(source.format("os.abort()"))
    done = suite.test("--retries", 1, "--", "--benchmark-json=b.json", "--cov=.")
    assert "b.json lacks the benchmarks" in done.err and "coverage lacks" in done.err

    suite.write(source.format("None"))
    suite.test("--", "--reruns=1", "--junitxml=r.xml")
    merged = project.hotlap("tests", "merge", "r.xml")
    assert merged.status == 0 and "1 flaky, 2 passed" in merged.out


@pytest.mark.parametrize("options", ["", "-p xdist.plugin"])
def test_workers_have_the_names_that_xdist_would_give_them(suite, options):
    suite.write("""
        @pytest.mark.parametrize("n", range(8))
        def test_it(n, worker_id, testrun_uid):
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"]
            trace(worker_id, os.environ["PYTEST_XDIST_WORKER_COUNT"], testrun_uid)
    """)
    seen = sorted(set(suite.test("--workers", 2, "--", "-Werror", *options.split()).trace))
    assert [line[:5] for line in seen] == ["gw0 2", "gw1 2"] and seen[0][5:] == seen[1][5:]


def test_pytests_own_junit_option_keeps_the_proof_that_all_shards_ran(suite, project):
    for name in "ab":
        suite.write("def test_it(): pass", f"test_{name}.py")
    suite.test("--shard", "1/2", "--", "--junitxml=1.xml")
    alone = project.hotlap("tests", "merge", "1.xml", "-o", "part.xml")
    assert alone.status == 1 and "shard 2/2 has no reports" in alone.out
    assert project.hotlap("tests", "merge", "part.xml").status == 1
    suite.test("--shard", "2/2", env={"PYTEST_ADDOPTS": "--junit-xml=2.xml"})
    assert project.hotlap("tests", "merge", "1.xml", "2.xml", "--json").json["proven"]


def test_a_quarantine_entry_for_no_test_gets_a_warning(suite, project):
    for name in "ab":
        suite.write("def test_one(): pass\ndef test_two(): pass", f"test_{name}.py")
    entries = ["test_a.py::test_two", "test_b.py::test_one", "test_a.py::test_tow", "gone.py"]
    project.write(".hotlap-quarantine", "\n".join(entries))
    said = suite.test("--", "test_a.py", "-k", "one").err
    assert [one for one in entries if f"{one} matches no test" in said] == entries[2:]
