import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hotlap.testing.history.durations import estimate, file_of, read_durations
from hotlap.testing.junit.merge import merge
from hotlap.testing.results import CaseAttempt, CaseResult, Shard, SuiteReport, digest_of
from hotlap.testing.sharding import split
from tests.project import job, needs
from tests.shared import ROOT, SHARED, needs_shared
from tests.testing.suite import Suite

IDS = st.builds("{}.py::t{}".format, st.sampled_from("abcde"), st.integers(0, 50))


@needs_shared
@pytest.mark.parametrize("count", [4, 8, 16])
def test_real_durations_split_within_two_percent_of_the_ideal(project, count):
    path = SHARED / "samples/test-durations/sbi/test_durations.json"
    times = json.loads(path.read_text())
    shards = project.hotlap("shard", "--durations", path, "--shards", count, "--json").json[
        "shards"
    ]
    assert sorted(test for shard in shards for test in shard) == sorted(times)
    slowest = max(sum(times[test] for test in shard) for shard in shards)
    assert len(shards) == count and slowest <= 1.02 * sum(times.values()) / count
    homes = [file for shard in shards for file in set(map(file_of, shard))]
    assert sum(homes.count(file) == 1 for file in set(homes)) >= 50  # of 56


@needs_shared
@pytest.mark.parametrize("name", ["sbi", "pgmpy"])
def test_every_split_from_4_to_16_is_within_two_percent_of_the_ideal(name):
    times = read_durations(SHARED / f"samples/test-durations/{name}/test_durations.json")
    for count in range(4, 17):
        shards = split(estimate(times, times), count)
        ideal = max(sum(times.values()) / count, *times.values())  # No test can be divided.
        assert max(sum(map(times.get, shard)) for shard in shards) <= 1.02 * ideal


@given(st.dictionaries(IDS, st.floats(0.001, 1000)), st.integers(1, 9))
def test_every_test_is_in_one_shard_whatever_the_order_of_collection(times, count):
    shards = split(times, count)
    assert sorted(test for shard in shards for test in shard) == sorted(times)
    assert shards == split(dict(reversed(times.items())), count)
    slowest = max(math.fsum(times[test] for test in shard) for shard in shards)
    assert slowest <= 1.5 * sum(times.values()) / count + max(times.values(), default=0)


def test_only_a_file_that_is_too_large_is_split():
    times = {f"small{f}.py::t{n}": 1.0 for f in range(7) for n in range(3)}
    times |= {f"large.py::t{n}": 1.0 for n in range(40)}
    homes = [file for shard in split(times, 3) for file in set(map(file_of, shard))]
    assert {file for file in homes if homes.count(file) > 1} == {"large.py"}


def test_an_unknown_test_gets_the_mean_of_its_file_or_of_all():
    measured = {"a::1": 2, "a::2": 4, "b::1": 9, "gone::1": 500}
    times = estimate(["a::1", "a::2", "a::new", "b::1", "c::new"], measured)
    assert (times["a::new"], times["c::new"]) == (3, 5)


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ('{"a::1": 2,\r\n "b::1": 1}'.encode("utf-16"), '"a::1"'),
        (b'[["a::1", 2]]', '"a::1"'),
        (b'{"a::1": 2,\n "b::1": -1}', 'd:2:2: "b::1" has -1.0 for its time'),
        (b'{"a::1": NaN}', "has NaN for its time"),
        (b'{"a::1": "2"}', "give a number of seconds"),
        (b'{"a::1": 2,\n<<<<<<< HEAD', "d:2:1: this is not valid JSON"),
    ],
)
def test_a_durations_file_is_read_or_its_mistake_is_named(project, content, answer):
    project.write("d", content)
    done = project.hotlap("shard", "--durations", "d", "--shards", 1, "--json")
    assert answer in done.text and done.status == (0 if answer == '"a::1"' else 2)


def test_shards_follow_stored_times_and_their_reports_prove_that_all_ran(project):
    suite = Suite(project)
    for name in "abc":
        suite.write(f"def test_{name}(): trace('{name}')", f"test_{name}.py")
    stored = project.write(".test_durations", '{"elsewhere.py::test": 7}')
    env = {"SHARD_NUMBER": "4", "NUM_TEST_SHARDS": "4"}
    assert suite.test("--store-durations", env=env).trace == list("abc")
    times = json.loads(stored.read_text())
    assert len(times) == 4
    assert suite.test("--shard", "env", env=env).json["tests"] == []
    stored.write_text(json.dumps(times | {"test_b.py::test_b": 60}))
    ran = [suite.test("--shard", f"{k}/2", "--junitxml", f"{k}.xml").trace for k in (1, 2)]
    assert [sorted(some) for some in ran] == [["b"], ["a", "c"]]
    assert project.hotlap("tests", "merge", "1.xml", "2.xml").status == 0
    summary = project.write("summary.md", "Earlier\n")
    in_workflow = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    alone = project.hotlap("tests", "merge", "1.xml", env=in_workflow)
    assert alone.status == 1 and "2 of 3 tests did not run" in alone.text
    assert "::error title=Not every test ran exactly once::shard 2/2 has no reports%0A" in alone.out
    assert "Earlier\n\n### Tests: 1 passed\n\n**Not every test" in summary.read_text()

    case = '<testcase classname="a" name="b"><failure message="wrong"/></testcase>'
    project.write("other.xml", f"<testsuite>{case}</testsuite>")
    failed = project.hotlap("tests", "merge", "other.xml", "--json", env=in_workflow)
    assert failed.json["failed"] == 1 and "::error title=a.b::wrong" in failed.err
    assert "**Failed** `a.b`: `wrong`" in summary.read_text()


def test_the_shards_of_a_run_split_by_the_frozen_times_of_their_configuration(project):
    Suite(project).write("""
        @pytest.mark.parametrize("n", range(4))
        def test_it(n):
            trace(os.environ["TEST_CONFIG"], os.environ["SHARD_NUMBER"], n)
    """)
    cases = (
        f'<testcase classname="test_a" file="test_a.py" name="test_it[{n}]" time="{90 if n == 2 else 1}"/>'
        for n in range(4)
    )
    project.write("../old.xml", f"<testsuite name='pytest'>{''.join(cases)}</testsuite>")
    imported = project.hotlap("tests", "import", "--config", "gpu", "../old.xml")
    assert imported.status == 0, imported.text
    project.workflow(
        job(
            "- uses: actions/checkout@v4\n- run: hotlap test --shard env",
            strategy="{max-parallel: 1, matrix: {config: [gpu, cpu], shard: [1, 2]}}",
            env="{TEST_CONFIG: '${{ matrix.config }}', SHARD_NUMBER: '${{ matrix.shard }}', NUM_TEST_SHARDS: 2}",
        )
    )
    assert sorted(project.run().trace) == [
        *("cpu 1 0", "cpu 1 1", "cpu 2 2", "cpu 2 3"),
        *("gpu 1 2", "gpu 2 0", "gpu 2 1", "gpu 2 3"),
    ]


def shard_report(number, tests, suite="abc"):
    results = [CaseResult(test, (CaseAttempt("passed"),)) for test in tests]
    return SuiteReport(results, shard=Shard(number, 2, len(suite), digest_of(suite)))


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        (shard_report(2, "bc"), "b ran 2 times, in one and two"),
        (shard_report(2, ""), "1 of 3 tests did not run"),
        (shard_report(2, "x"), "are not the 3 collected"),
        (shard_report(1, "c"), "shard 2/2 has no reports"),
        (shard_report(2, "c", suite="abcd"), "collected different tests (4 and 3)"),
        (replace(shard_report(2, "c"), configuration="gpu"), "different configurations"),
        (replace(shard_report(2, "c"), shard=None), "not the report of a shard"),
    ],
)
def test_a_merge_names_what_spoils_the_proof(second, problem):
    assert merge({"one": shard_report(1, "ab"), "two": shard_report(2, "c")}).proven
    merged = merge({"one": shard_report(1, "ab"), "two": second})
    assert not merged.proven and problem in "\n".join(merged.problems)


@needs("cmake", "g++", "make")
def test_the_pytorch_example_passes(project, frameworks):
    done = project.run("-C", ROOT / "examples/torch-tests", "--var", f"TORCH_BIN={frameworks}")
    assert "The exported model agrees with C++: its sum is 9" in done.out
    assert "Shard 1/2: 6 passed" in done.out and "Shard 2/2: 5 passed" in done.out
    assert [job["conclusion"] for job in project.last_run()["jobs"]] == ["success"] * 4
