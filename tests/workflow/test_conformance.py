"""GitHub's parser fixtures: the same verdict, and the same line for the first error."""

import json
import re

import pytest

from hotlap.common.errors import InvalidInput
from hotlap.workflow.calls import resolve_calls
from hotlap.workflow.model import Origin
from hotlap.workflow.parser import parse_workflow
from tests.shared import SHARED, needs_shared

pytestmark = needs_shared

# Fixtures that today's GitHub contradicts, with the right line. See docs/reference/github.md.
CONTRADICTED = {"errors-anchor-tag": None, "events-single-invalid": 6}


def sections(path):
    return re.split(r"^---\s*\n", path.read_text("utf-8"), flags=re.MULTILINE)


FIXTURES = [
    path
    for path in sorted(SHARED.glob("conformance/workflow-parser/*.yml"))
    if not re.search(r"^(max-|permissions-policy)", sections(path)[0], re.MULTILINE)
]


def first_error_line(path):
    """None if the fixture is accepted."""
    _, text, *rest, _ = sections(path)
    called = {name.strip(): body for name, body in zip(rest[::2], rest[1::2], strict=True)}

    def load(reference, _origin):
        if reference.text not in called:
            return None
        origin = Origin(reference.repository, reference.ref, "")
        return parse_workflow(called[reference.text], reference.path, origin)

    try:
        resolve_calls(parse_workflow(text, path.name), load)
    except InvalidInput as error:
        return next(p.at.line for p in error.problems if p.severity == "error")
    return None


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_verdict_and_line_are_githubs(path):
    line = first_error_line(path)
    errors = json.loads(sections(path)[-1]).get("errors")
    if path.stem in CONTRADICTED:
        assert line == CONTRADICTED[path.stem]
    elif not errors:
        assert line is None
    elif stated := re.search(r"[Ll]ine:? (\d+)", errors[0]["Message"]):
        assert line == int(stated[1])
    else:
        assert line is not None
