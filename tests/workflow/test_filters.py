import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotlap.workflow.filters import Occurrence, objection, selects
from hotlap.workflow.model import Trigger

AS_REGEX = {
    "a": "a", "b": "b", "/": "/", ".": r"\.", "a?": "a?", "b+": "b+", "[ab]": "[ab]",
    "[a-b]+": "[ab]+", r"\*": r"\*", "*a": "[^/]*a", "**b": ".*b", "**/": "(.*/)?",
}  # fmt: skip
pieces = st.lists(st.sampled_from(sorted(AS_REGEX)), min_size=1, max_size=5)
names = st.text("ab/.*", max_size=6)


@given(pieces, st.lists(names, min_size=20, max_size=20))
def test_a_pattern_matches_what_its_regular_expression_does(parts, candidates):
    regex = "".join(AS_REGEX[part] for part in parts)
    for name in candidates:
        assert selects(["".join(parts)], name) == bool(re.fullmatch(regex, name))


@given(st.lists(pieces.map("".join), max_size=3), pieces.map("".join), names)
def test_the_last_matching_pattern_decides(earlier, last, name):
    hit = selects([last], name)
    assert selects([*earlier, last], name) == (hit or selects(earlier, name))
    assert selects([*earlier, f"!{last}"], name) == (not hit and selects(earlier, name))


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("feature/*", "feature/a/b", False),
        ("feature/**", "feature/a/b", True),
        ("**/README.md", "README.md", True),
        ("docs/**/*.md", "docs/a.md", True),
        ("**.js", "src/js/app.js", True),
        ("*.jsx?", "page.js", True),
        ("v[12].[0-9]+.[0-9]+", "v1.10.1", True),
        ("main", "Main", False),
        ("*a" * 40 + "b", "a" * 200, False),
    ],
)
def test_documented_patterns(pattern, name, expected):
    assert selects([pattern], name) == expected


@pytest.mark.parametrize(
    ("filters", "facts", "files", "starts"),
    [
        ({"tags": ("v*",)}, {"branch": "main"}, [], False),
        ({"branches-ignore": ("x",)}, {"tag": "v1"}, [], False),
        ({"tags": ("v*",), "paths": ("src/**",)}, {"tag": "v1"}, [], True),
        ({"paths": ("src/**",)}, {"tag": "v1"}, [], True),
        ({"paths": ("src/**",)}, {"branch": "main"}, [], False),
        ({"paths-ignore": ("docs/**",)}, {"branch": "main"}, ["docs/a"], False),
        ({"paths-ignore": ("docs/**",)}, {"branch": "main"}, ["docs/a", "b"], True),
        ({"branches": ("main",), "paths": ("b",)}, {"branch": "dev"}, ["b"], False),
    ],
)
def test_push_filters_combine_as_on_github(filters, facts, files, starts):
    assert (
        objection(Trigger(filters), Occurrence("push", lambda: files, **facts)) is None
    ) == starts
