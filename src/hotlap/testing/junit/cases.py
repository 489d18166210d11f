"""Reads one JUnit `testcase` element, in the dialect of whichever tool wrote it."""

import math
import re
from xml.etree.ElementTree import Element

from hotlap.store.tests.records import Ending
from hotlap.testing.results import CaseAttempt, CaseResult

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


def read_case(case: Element, suite: str) -> CaseResult:
    """Its id is empty if it has no name."""
    located = next((one for one in (*case, case) if one.get("file")), case)
    line = int(text) if re.fullmatch("[0-9]{1,9}", text := located.get("line", "")) else None
    from_pytest = suite == "pytest"
    return CaseResult(
        id=_pytest_id(case) if from_pytest else _dotted_id(case, suite),
        attempts=attempts_of(case),
        file=located.get("file", ""),
        line=0 if line is None else line + from_pytest,  # pytest counts from 0
    )


def attempts_of(case: Element) -> tuple[CaseAttempt, ...]:
    """As in Surefire, flaky attempts came before the case's own, and reruns after it."""
    retries = [(one.tag, _retry(one)) for one in case if one.tag in _RETRIES]
    return (
        *(attempt for tag, attempt in retries if tag.startswith("flaky")),
        _own_attempt(case),
        *(attempt for tag, attempt in retries if tag.startswith("rerun")),
    )


def seconds(text: str) -> float:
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
    return CaseAttempt(outcome, seconds(case.get("time", "")), message, details, output)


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
    took = seconds(element.get("time", ""))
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
