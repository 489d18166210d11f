import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotlap.common.errors import InvalidInput
from hotlap.testing.junit.reader import read_junit
from hotlap.testing.junit.writer import write_junit
from hotlap.testing.results import CaseAttempt, CaseResult, Shard, SuiteReport
from hotlap.testing.wording import tally
from tests.project import needs
from tests.shared import SHARED, needs_shared

SAMPLES = SHARED / "samples" / "junit"
FOUR = "1 failed, 1 error, 1 passed, 1 skipped"
# Those that are not listed have counts of their own that can be trusted.
EXPECTED = {
    "corrupt-xml.xml": "corrupt-xml.xml:11:22: this is not valid XML (no element found); it is cut off",
    "non-junit.xml": "this XML starts with <suites>",
    "no-cases-but-tests.xml": "counts tests but has no <testcase>",
    "no-cases.xml": "no tests",
    "disabled.xml": "19 failed, 1 error, 6 passed, 5 skipped",
    "junit.multiresult.xml": FOUR,
    "minimal-attributes.xml": FOUR,
    "no-attributes.xml": FOUR,
    "with-xml-entities.xml": "1 failed, 1 error, 2 skipped",
    "flaky_all_failures.xml": "1 error",
    "flaky_success_first.xml": "1 error",
    "flaky_with_classname_file.xml": "1 error, 2 passed",
    "mixed_flaky_and_passed.xml": "1 flaky, 2 passed",
    "report_flaky.xml": "2 failed, 2 passed",
    "surefire-report.xml": "1 flaky",
}
PASSED, FAILED = (
    CaseAttempt("passed", 0.5),
    CaseAttempt("failed", 0.25, "wrong", "trace", "printed"),
)


def read(tmp_path, content):
    path = tmp_path / "report.xml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_junit(path)


def outcomes(report):
    return {result.id: result.outcome for result in report.results}


@needs_shared
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*/*.xml")), ids=lambda path: path.name)
def test_each_sample_gives_its_counts_or_the_cause(path):
    try:
        results = read_junit(path).results
    except InvalidInput as error:
        assert EXPECTED[path.name] in str(error)
        return
    if path.name in EXPECTED:
        assert tally(results) == EXPECTED[path.name]
        return
    stated = next(ElementTree.parse(path).iter("testsuite"))
    assert len({one.id for one in results}) == int(stated.get("tests"))
    for attribute, outcome in (("failures", "failed"), ("errors", "error"), ("skipped", "skipped")):
        assert sum(one.outcome == outcome for one in results) == int(stated.get(attribute, 0))


@pytest.mark.parametrize("family", ["xunit1", "xunit2"])
def test_pytests_cases_get_the_ids_that_pytest_has(project, family):
    source = """
        import pytest
        class TestOps:
            @pytest.mark.parametrize("x", ["a.b::c"])
            def test_add(self, x): assert 0
        @pytest.mark.xfail
        def test_later(): assert 0
    """
    project.write("tests/test_ops.py", source)
    options = ["-o", f"junit_family={family}", "--junitxml=r.xml", "--rootdir=."]
    env = project.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=project.root, env=env, check=False
    )
    assert outcomes(read_junit(project.root / "r.xml")) == {
        "tests/test_ops.py::TestOps::test_add[a.b::c]": "failed",
        "tests/test_ops.py::test_later": "xfailed",
    }


def test_an_empty_repeat_from_pytest_is_a_failure_that_was_retried(tmp_path):
    cases = '<testcase classname="t" name="a"/>' * 2 + '<testcase classname="t" name="b"/>'
    last = '<testcase classname="t" name="b"><failure/></testcase>'
    report = read(tmp_path, f'<testsuite name="pytest">{cases}{last}</testsuite>')
    assert outcomes(report) == {"t.py::a": "flaky", "t.py::b": "failed"}


@pytest.mark.parametrize("suite", ["pytest", "other"])
@pytest.mark.parametrize(
    ("ranks", "outcome"),
    [
        (["<failure/>", ""], "failed"),
        (["", "<failure/>", ""], "failed"),
        (["<error/>", "<skipped/>"], "error"),
        (["<failure/>", "<flakyFailure/>"], "failed"),
        (["", ""], "passed"),
        (["", "<skipped/>"], "passed"),
    ],
)
def test_of_repeats_that_are_not_shown_to_be_retries_the_worst_counts(
    tmp_path, suite, ranks, outcome
):
    cases = "".join(f'<testcase name="a">{one}</testcase>' for one in ranks)
    report = read(tmp_path, f'<testsuite name="{suite}" tests="{len(ranks)}">{cases}</testsuite>')
    assert list(outcomes(report).values()) == [outcome]


@needs("g++")
@pytest.mark.slow
def test_googletest(tmp_path):
    (tmp_path / "t.cc").write_text("""#include <gtest/gtest.h>
        TEST(Add, Works) {}
        TEST(Add, Fails) { EXPECT_EQ(1, 2); EXPECT_EQ(3, 4); }
        TEST(Add, Skips) { GTEST_SKIP() << "no CUDA"; }
        TEST(Add, DISABLED_Off) {}""")
    build = ["g++", "t.cc", "-lgtest", "-lgtest_main", "-pthread", "-o", "t"]
    if subprocess.run(build, cwd=tmp_path, check=False).returncode:
        pytest.skip("needs GoogleTest (libgtest-dev)")
    subprocess.run(["./t", "--gtest_output=xml:r.xml"], cwd=tmp_path, check=False)
    report = read_junit(tmp_path / "r.xml")
    assert outcomes(report) == {
        "Add.Works": "passed",
        "Add.Fails": "failed",
        "Add.Skips": "skipped",
        "Add.DISABLED_Off": "skipped",
    }
    failed = report.results[1]
    assert len(failed.attempts) == 1 and failed.failure.details.count("Expected equality") == 2


@needs("cmake")
def test_ctest(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.21)
        project(x NONE)
        enable_testing()
        add_test(ok true)
        add_test(bad sh -c "echo boom; exit 1")
        add_test(unbuilt ./no-such-program)
        add_test(off true)
        add_test(skip sh -c "exit 77")
        set_tests_properties(off PROPERTIES DISABLED ON)
        set_tests_properties(skip PROPERTIES SKIP_RETURN_CODE 77)""")
    subprocess.run(["cmake", "."], cwd=tmp_path, check=True)
    subprocess.run(["ctest", "--output-junit", "r.xml"], cwd=tmp_path, check=False)
    report = read_junit(tmp_path / "r.xml")
    expected = {"ok": "passed", "bad": "failed", "unbuilt": "error"}
    assert outcomes(report) == expected | {"off": "skipped", "skip": "skipped"}
    assert report.results[1].failure.message == "boom"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY x "y">]><testsuite name="&x;"/>', "entities"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "report.xml">]><testsuite>&x;</testsuite>', "entities"),
        (" \n", "is empty"),
        ('<?xml version="1.0" encoding="nope"?><testsuite/>', "save it as UTF-8"),
        (
            "<testsuite>\n<testcase name='\x1b'/></testsuite>",
            "report.xml:2:17: this is not valid XML",
        ),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_shells_save_them(tmp_path, encoding):
    text = '\r\n<?xml version="1.0" encoding="utf-8"?>\r\n<testsuite><testcase name="é" time="0,5"/></testsuite>'
    (result,) = read(tmp_path, text.encode(encoding)).results
    assert (result.id, result.duration) == ("é", 0.5)


@pytest.mark.parametrize("encoding", ["iso-8859-1", "windows-1252", "utf-16", "utf-16-le"])
def test_a_declared_encoding_is_honoured(tmp_path, encoding):
    declaration = f'<?xml version="1.0" encoding="{encoding.removesuffix("-le")}"?>'
    text = f'{declaration}<testsuite><testcase name="é"/></testsuite>'
    assert [one.id for one in read(tmp_path, text.encode(encoding)).results] == ["é"]


def test_deep_suites_and_one_name_in_two_suites(tmp_path):
    deep = '<testsuite name="b">' * 5000 + '<testcase classname="C" name="t"><failure/></testcase>'
    first = '<testsuite name="a"><testcase classname="C" name="t" time="nan"/></testsuite>'
    report = read(tmp_path, f"<testsuites>{first}{deep}{'</testsuite>' * 5000}</testsuites>")
    assert outcomes(report) == {"C.t": "passed", "C.t (b)": "failed"}
    assert report.duration == 0


def test_a_test_is_one_case_with_its_attempts_inside(tmp_path):
    crashed = CaseAttempt("failed", 1.0, "SIGSEGV", crash="signal")
    results = [
        CaseResult("a/t.py::C::flaky[x]", (crashed, PASSED), "a/t.py", 3, mark="known flaky"),
        CaseResult("a/t.py::broken", (FAILED, crashed, FAILED), "a/t.py", 9, mark="new"),
        CaseResult("a/t.py::muted", (FAILED,), "a/t.py", quarantined=True),
        CaseResult("a/t.py::later", (CaseAttempt("xfailed", message="soon"),), "a/t.py"),
        CaseResult("a/t.py::fine", (PASSED,), "a/t.py"),
    ]
    report = SuiteReport(results, "cuda", Shard(1, 2, 9, "digest"), duration=2.5)
    write_junit(report, tmp_path / "new" / "r.xml")
    (suite,) = ElementTree.parse(tmp_path / "new" / "r.xml").getroot()
    counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["5", "1", "0", "2"]
    cases = {(one.get("classname"), one.get("name")): one for one in suite.iter("testcase")}
    assert {name: [part.tag for part in case] for name, case in cases.items()} == {
        ("a.t.C", "flaky[x]"): ["flakyFailure"],
        ("a.t", "broken"): ["failure", "rerunFailure", "rerunFailure", "system-out"],
        ("a.t", "muted"): ["skipped", "rerunFailure"],
        ("a.t", "later"): ["skipped"],
        ("a.t", "fine"): [],
    }
    assert read_junit(tmp_path / "new" / "r.xml") == report


def test_a_run_that_could_not_start_is_an_error_to_other_readers(tmp_path):
    report = SuiteReport([], fault="no tests matched")
    write_junit(report, tmp_path / "r.xml")
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("errors") == "1"
    assert read_junit(tmp_path / "r.xml") == report


ANY_ID = st.lists(st.sampled_from([*"a./[]<&\"'\n\r\t\0\x1b\uffff \\é", "::", ".py", "]]>", "x00"]))


@given(st.lists(ANY_ID.map("".join), unique=True, max_size=4), st.booleans())
def test_any_id_comes_back_exactly(tmp_path_factory, ids, fails):
    path = tmp_path_factory.getbasetemp() / "any.xml"
    results = [
        CaseResult(one, (CaseAttempt("failed" if fails else "passed", 0, one, one, one),))
        for one in ids
    ]
    write_junit(SuiteReport(results), path)
    assert list(outcomes(read_junit(path)).items()) == [(one.id, one.outcome) for one in results]


def test_ids_that_look_alike_in_xml_stay_apart(tmp_path):
    ids = ["t.py::a.b::c", "t.py::a::b::c", "t.py::\0", "t.py::\\x00"]
    write_junit(SuiteReport([CaseResult(one, (PASSED,)) for one in ids]), tmp_path / "r.xml")
    assert list(outcomes(read_junit(tmp_path / "r.xml"))) == ids
