"""Reads a JUnit XML file, from Hotlap or from any other tool, into a report."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import msgspec
import webencodings
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring
from msgspec.structs import replace

from hotlap.common.errors import Position, invalid
from hotlap.store.tests.records import OF_CONTENT, Ending
from hotlap.testing.junit.writer import FAULT_CASE, PROPERTY, ReportExtras, join_id
from hotlap.testing.results import (
    FAILING,
    CaseAttempt,
    CaseResult,
    FailurePart,
    Properties,
    SuiteReport,
)

_SUITES = ("testsuites", "testsuite")
_MAX_BYTES = 256 << 20
_UNMARKED = "x-user-defined"  # the encoding that accepts every byte
_WORST_FIRST = ("error", "failed", "flaky", "passed", "xpassed", "xfailed", "skipped")
_RETRIES: dict[str, Ending] = {
    "flakyFailure": "failed",
    "flakyError": "error",
    "rerunFailure": "failed",
    "rerunError": "error",
}
_STATUSES: dict[str, Ending] = {
    **dict.fromkeys(("disabled", "notrun", "skipped", "ignored", "pending"), "skipped"),
    **dict.fromkeys(("fail", "failed", "failure"), "failed"),
    **dict.fromkeys(("error", "errored"), "error"),
}
# CTest counts these as failures, yet writes them as skips.
_CTEST_COULD_NOT_RUN = re.compile(
    "Unable to find executable|Required Files Missing|Fixture dependency failed"
    "|Missing Configuration"
)


def read_junit(path: Path) -> SuiteReport:
    at = Position(str(path))
    content = _content(path, at)
    root = _parse(content, at)
    if root.tag not in _SUITES:
        expected = "a JUnit report starts with <testsuites> or <testsuite>"
        raise invalid(at, f"this XML starts with <{root.tag[:80]}>, but {expected}")
    if own := _own_report(root, at):
        return own
    results = _results(root)
    if not results and any(_seconds(one.get("tests", "")) for one in root.iter()):
        fix = "have the tool write its test cases"
        raise invalid(at, f"this report counts tests but has no <testcase> for any; {fix}")
    took = sum(one.duration for result in results for one in result.attempts)
    digest = OF_CONTENT + hashlib.sha256(content).hexdigest()
    properties = tuple(one for suite in root.iter("testsuite") for one in _properties(suite))
    return SuiteReport(results, duration=took, id=digest, properties=properties)


def _content(path: Path, at: Position) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise invalid(at, f"cannot read this file: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        fix = "leave out the tests' output"
        raise invalid(at, f"this is larger than {_MAX_BYTES >> 20} MiB; {fix}")
    if not content.strip():
        raise invalid(at, "this file is empty; the tests may have crashed before they wrote it")
    return content


def _parse(content: bytes, at: Position) -> Element:
    # A shell that redirects to UTF-16 leaves the declaration as it was, so a byte order mark
    # decides. Without one, the declaration does, and the XML parser gets the bytes to read it.
    try:
        text, encoding = webencodings.decode(content, _UNMARKED, "strict")
        root: Element = fromstring((content if encoding.name == _UNMARKED else text).lstrip())
    except DefusedXmlException:
        cause = "this declares XML entities, which are never expanded"
        raise invalid(at, f"{cause}; remove them") from None
    except ParseError as error:
        cause, (line, column) = str(error).partition(":")[0], error.position
        cut_off = cause.startswith(("no element found", "unclosed"))
        fix = "it is cut off, as when tests crash" if cut_off else "give a JUnit XML report"
        where = Position(at.file, line, column + 1)
        raise invalid(where, f"this is not valid XML ({cause}); {fix}") from None
    except (ValueError, LookupError) as error:
        raise invalid(at, f"cannot decode this file ({error}); save it as UTF-8") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _results(root: Element) -> list[CaseResult]:
    """Cases of one name in one suite and file are one test."""
    repeats: dict[tuple[str, str, str], list[CaseResult]] = defaultdict(list)
    for number, (suite, case) in enumerate(_cases(root), 1):
        result = _read_case(case, suite)
        repeats[result.id or f"unnamed test {number}", suite, case.get("file", "")].append(result)
    results: dict[str, CaseResult] = {}
    has_reruns = _counts_fewer_than_it_has(root)
    for (test, suite, file), same in repeats.items():
        names = (test, f"{test} ({suite or file})", f"{test} ({len(results) + 1})")
        name = next((one for one in names if one not in results), names[-1])
        results[name] = replace(_joined(same, has_reruns and suite == "pytest"), id=name)
    return list(results.values())


def _cases(root: Element) -> Iterator[tuple[str, Element]]:
    """Each with its suite's name. There is no recursion, since suites nest to any depth."""
    waiting = [("", root)]
    while waiting:
        suite, element = waiting.pop()
        if element.tag == "testcase":
            yield suite, element
        elif element.tag in _SUITES:
            waiting += [(element.get("name", ""), child) for child in reversed(element)]


def _counts_fewer_than_it_has(root: Element) -> bool:
    """pytest-rerunfailures writes a failure that it retries as an empty, uncounted case."""
    suites = [one for one in root.iter("testsuite") if one.get("name") == "pytest"]
    return any(_seconds(one.get("tests", "")) < len(one.findall("testcase")) for one in suites)


def _joined(repeats: list[CaseResult], has_reruns: bool) -> CaseResult:
    """Unless the report shows them to be retries, repeats may be ranks, and the worst counts."""
    *earlier, last = repeats
    if has_reruns and all(one.outcome == "passed" for one in earlier):
        retried = (replace(one.attempts[-1], outcome="failed") for one in earlier)
        return replace(last, attempts=(*retried, *last.attempts))
    return min(repeats, key=lambda one: _WORST_FIRST.index(one.outcome))


def _properties(element: Element) -> Properties:
    found = element.findall("properties/property")
    return tuple((one.get("name", ""), one.get("value", one.text or "")) for one in found)


def _own_report(root: Element, at: Position) -> SuiteReport | None:
    found = root.find(f"testsuite/properties/property[@name='{PROPERTY}']")
    if found is None or len(root) != 1:
        return None
    try:
        extras = msgspec.json.decode(found.get("value", ""), type=ReportExtras)
    except msgspec.DecodeError as error:
        fix = "use the file as `hotlap test` wrote it"
        raise invalid(at, f'the property "{PROPERTY}" is damaged ({error}); {fix}') from None
    results = (_own_result(case, extras) for case in root.iter("testcase"))
    tests = [one for one in results if not (extras.fault and one.id == FAULT_CASE)]
    took = _seconds(root.get("time", ""))
    facts = (extras.configuration, extras.shard, extras.fault, took, extras.started, extras.id)
    return SuiteReport(tests, *facts, _properties(root[0])[1:], extras.left_out)


def _own_result(element: Element, extras: ReportExtras) -> CaseResult:
    group, classname, name = (element.get(key, "") for key in ("group", "classname", "name"))
    test, written = join_id(group, classname, name), _attempts_of(element)
    if not extras.cases.get(test):
        return CaseResult(test, written, group)
    case = extras.cases[test].pop(0)
    failures = (one for one in written if one.outcome in FAILING)
    other = next((one for one in written if one.outcome not in FAILING), CaseAttempt("passed"))
    texts = (next(failures, other) if end in FAILING else other for end, _, _ in case.attempts)
    attempts = tuple(
        replace(text, outcome=end, duration=took, crash=how)
        for text, (end, took, how) in zip(texts, case.attempts, strict=True)
    )
    attempts = (*attempts[:-1], replace(attempts[-1], properties=_properties(element)))
    return CaseResult(case.id, attempts, case.file, case.line, case.quarantined, case.mark)


def _read_case(case: Element, suite: str) -> CaseResult:
    """Its id is empty if it has no name."""
    located = next((one for one in (*case, case) if one.get("file")), case)
    line = int(text) if re.fullmatch("[0-9]{1,9}", text := located.get("line", "")) else None
    from_pytest = suite == "pytest"
    return CaseResult(
        id=_pytest_id(case) if from_pytest else _dotted_id(case, suite),
        attempts=_attempts_of(case),
        file=located.get("file", ""),
        line=0 if line is None else line + from_pytest,  # pytest counts from 0
    )


def _attempts_of(case: Element) -> tuple[CaseAttempt, ...]:
    """As in Surefire, flaky attempts came before the case's own, and reruns after it."""
    retries = [(one.tag, _retry(one)) for one in case if one.tag in _RETRIES]
    return (
        *(attempt for tag, attempt in retries if tag.startswith("flaky")),
        _own_attempt(case),
        *(attempt for tag, attempt in retries if tag.startswith("rerun")),
    )


def _seconds(text: str) -> float:
    """Java tools write both "1,234.5" and "0,5". What is no time at all counts as none."""
    try:
        value = float(text.replace(",", "" if "." in text else "."))
    except ValueError:
        return 0.0
    return value if math.isfinite(value) and value > 0 else 0.0


def _own_attempt(case: Element) -> CaseAttempt:
    outcome, evidence = _verdict(case)
    details = "\n\n".join(filter(None, (one.text for one in evidence)))
    output = _output(case)
    message = evidence[0].get("message", "") if evidence else ""
    if not message and outcome != "passed":  # CTest has only the output, which ends in the cause.
        message = details.strip().partition("\n")[0] or output.strip().rpartition("\n")[2]
    parts = tuple(FailurePart(one.get("message", ""), one.text or "") for one in evidence)
    attempt = CaseAttempt(outcome, _seconds(case.get("time", "")), message, details, output)
    return replace(attempt, parts=parts if len(parts) > 1 else (), properties=_properties(case))


def _verdict(case: Element) -> tuple[Ending, list[Element]]:
    """The worst that the case says of itself, and the elements that say so."""
    if errors := case.findall("error"):
        return "error", errors + case.findall("failure")
    if failures := case.findall("failure"):
        return "failed", failures
    status = case.get("status", "").lower()
    if not (skips := case.findall("skipped")):
        says_skipped = case.get("result") in ("skipped", "suppressed")
        return _STATUSES.get(status, "skipped" if says_skipped else "passed"), []
    if status == "notrun" and _CTEST_COULD_NOT_RUN.match(skips[0].get("message", "")):
        return "error", skips
    return "xfailed" if skips[0].get("type") == "pytest.xfail" else "skipped", skips


def _retry(element: Element) -> CaseAttempt:
    details = element.findtext("stackTrace", element.text or "")
    message = element.get("message") or details.strip().partition("\n")[0]
    took = _seconds(element.get("time", ""))
    return CaseAttempt(_RETRIES[element.tag], took, message, details, _output(element))


def _output(element: Element) -> str:
    return "".join(one.text or "" for one in element if one.tag in ("system-out", "system-err"))


def _dotted_id(case: Element, suite: str) -> str:
    """`Suite.Name`, as GoogleTest's filter takes it."""
    name, classname = case.get("name", ""), case.get("classname") or suite
    return f"{classname}.{name}" if name and classname and classname != name else name


def _pytest_id(case: Element) -> str:
    """The id that `hotlap test` has for it. Without its file, capitals tell where classes start."""
    name, file = case.get("name", ""), case.get("file", "")
    if not (classname := case.get("classname")):
        return name
    parts, in_file = classname.split("."), file.removesuffix(".py").split("/")
    if parts[: len(in_file)] == in_file:
        depth = len(in_file)
    else:
        depth = max((at + 1 for at, part in enumerate(parts) if not part[:1].isupper()), default=1)
    return "::".join(["/".join(parts[:depth]) + ".py", *parts[depth:], name])
