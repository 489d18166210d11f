"""Writes a report as JUnit XML: one case for each test, with its attempts as Surefire has them.

What the schema has no place for goes, as JSON, into a property of the suite.
"""

import json
import os
import re
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec
from msgspec import Meta, Struct

from hotlap.common.errors import HotlapError
from hotlap.store.tests.records import Ending, Mark
from hotlap.testing.results import (
    FAILING,
    CaseAttempt,
    CaseResult,
    Crash,
    Omission,
    Properties,
    Shard,
    SuiteReport,
)

PROPERTY = "hotlap"
FAULT_CASE = "hotlap test"

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class CaseExtras(Struct, frozen=True, omit_defaults=True):
    """Of a test that its element alone would not give back."""

    id: str
    attempts: Annotated[list[tuple[Ending, float, Crash | None]], Meta(min_length=1)]
    file: str = ""
    line: int = 0
    quarantined: bool = False
    mark: Mark | None = None


class ReportExtras(Struct, frozen=True, omit_defaults=True):
    id: str
    configuration: str
    started: Annotated[float, Meta(ge=0, le=1e11)]
    shard: Shard | None = None
    fault: str = ""
    # By the id that the element gives, which some may share.
    cases: dict[str, list[CaseExtras]] = {}
    left_out: dict[str, Omission] = {}


def _xml_safe(text: str) -> str:
    """XML has no way to hold most control characters, so they are spelled out."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def _split_id(test: str) -> tuple[str, str, str]:
    """A case's group, classname and name. The last two are as pytest writes them."""
    path, bracket, parameters = _xml_safe(test).partition("[")
    file, *scopes = path.split("::")
    if not scopes:
        return "", "", _xml_safe(test)
    return file, ".".join([_module(file), *scopes[:-1]]), scopes[-1] + bracket + parameters


def join_id(group: str, classname: str, name: str) -> str:
    classes = classname.removeprefix(_module(group)).split(".")[1:]
    return "::".join([group, *classes, name]) if group else name


def _module(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")


def write_junit(report: SuiteReport, path: Path) -> None:
    content = tostring(_document(report), encoding="utf-8", xml_declaration=True) + b"\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
            path.write_bytes(content)
            return
        unfinished = path.with_name(f".{path.name}.{os.getpid()}")
        unfinished.write_bytes(content)
        unfinished.replace(path)
    except OSError as error:
        raise HotlapError(f"cannot write {path}: {error.strerror}; choose another path") from None


def _document(report: SuiteReport) -> Element:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=_xml_safe(report.configuration))
    extras = json.dumps(msgspec.to_builtins(_extras(report)), separators=(",", ":"))
    _add_properties(suite, ((PROPERTY, extras), *report.properties))
    suite.extend(_case(result) for result in report.results)
    if report.fault and not any(result.fails for result in report.results):
        suite.append(_case(CaseResult(FAULT_CASE, (CaseAttempt("error", message=report.fault),))))
    totals = {"tests": "testcase", "failures": "testcase[failure]", "errors": "testcase[error]"}
    root.attrib = {name: str(len(suite.findall(path))) for name, path in totals.items()}
    root.set("time", f"{report.duration:.3f}")
    suite.attrib |= root.attrib
    suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    suite.set("timestamp", datetime.fromtimestamp(report.started, UTC).isoformat("T", "seconds"))
    indent(root)
    return root


def _extras(report: SuiteReport) -> ReportExtras:
    alike = defaultdict(list)
    for result in report.results:
        alike[join_id(*_split_id(result.id))].append(result)
    cases = {
        given: list(map(_case_extras, results))
        for given, results in alike.items()
        if any(one.id != given or not _is_plain(one) for one in results)
    }
    facts = (report.id, report.configuration, report.started, report.shard, report.fault)
    return ReportExtras(*facts, cases, report.left_out)


def _is_plain(result: CaseResult) -> bool:
    is_simple = len(result.attempts) == 1 and result.outcome in ("passed", "skipped")
    return is_simple and not result.quarantined


def _case_extras(result: CaseResult) -> CaseExtras:
    attempts = [(one.outcome, one.duration, one.crash) for one in result.attempts]
    return CaseExtras(
        result.id, attempts, result.file, result.line, result.quarantined, result.mark
    )


def _case(result: CaseResult) -> Element:
    group, classname, name = _split_id(result.id)
    case = Element("testcase", classname=classname, name=name, time=f"{result.duration:.3f}")
    if group:
        case.set("group", group)
    _add_properties(case, result.attempts[-1].properties)
    failures = [one for one in result.attempts if one.outcome in FAILING]
    shown = failures.pop(0) if result.fails else result.attempts[-1]
    if result.fails:
        tag = "error" if result.outcome == "error" else "failure"
        for part in shown.parts or (shown,):
            element = _add(case, tag, shown)
            element.set("message", _xml_safe(part.message))
            element.text = _xml_safe(part.details)
    elif result.muted:  # As a failure, it would fail the job in whatever reads this file next.
        message = _xml_safe(f"Quarantined: {shown.message}")
        SubElement(case, "skipped", type="quarantined", message=message)
    elif shown.outcome in ("skipped", "xfailed"):
        kind = "pytest.xfail" if shown.outcome == "xfailed" else "pytest.skip"
        SubElement(case, "skipped", type=kind, message=_xml_safe(shown.message))
    for attempt in failures:
        when = "flaky" if result.outcome == "flaky" else "rerun"
        retry = _add(case, when + ("Error" if attempt.outcome == "error" else "Failure"), attempt)
        SubElement(retry, "stackTrace").text = _xml_safe(attempt.details)
        _add_output(retry, attempt)
    if not result.muted:
        _add_output(case, shown)
    return case


def _add(case: Element, tag: str, attempt: CaseAttempt) -> Element:
    kind = attempt.crash or attempt.outcome
    return SubElement(case, tag, type=kind, message=_xml_safe(attempt.message))


def _add_properties(parent: Element, properties: Properties) -> None:
    if properties:
        listed = SubElement(parent, "properties")
        for name, value in properties:
            SubElement(listed, "property", name=_xml_safe(name), value=_xml_safe(value))


def _add_output(parent: Element, attempt: CaseAttempt) -> None:
    if attempt.output:
        SubElement(parent, "system-out").text = _xml_safe(attempt.output)
