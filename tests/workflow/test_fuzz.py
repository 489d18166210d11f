"""Seeded fuzzing: any input gives a result or a HotlapError. HOTLAP_FUZZ=N does N times as much."""

import contextlib
import fnmatch
import os
import random
import re

import msgspec
import pytest
import yaml

from hotlap import HotlapError, evaluate
from hotlap.common.errors import InvalidInput, Problems
from hotlap.engine.preview import preview
from hotlap.engine.selection import Selection
from hotlap.expressions import Scope
from hotlap.runner.steps.workflow_commands import parse_command
from hotlap.workflow.action import parse_action
from hotlap.workflow.filters import FilterPattern
from hotlap.workflow.inputs import typed_inputs
from hotlap.workflow.parser import parse_workflow
from tests.shared import SHARED, needs_shared

EFFORT = int(os.environ.get("HOTLAP_FUZZ", "1"))
ODD = [*"\0\t\n\r\x85\xa0\u2028\ufeff²٣ßİ😀'\"\\{}[]()*?+!&|#:,-.%$", "${{", "}}", "9" * 5000]
OPERANDS = [
    r"a",
    r"a.b",
    r"a.*",
    r"a.*.b",
    r"a['c'][0]",
    r"a.c[1e308]",
    r"a.c[NaN]",
    r"null",
    r"true",
    r"NaN",
    r"-Infinity",
    r"0",
    r"-0",
    r"1e999",
    r"0xffffffff",
    r"0o7",
    r".5",
    r"''",
    r"'{0}'",
    r"'{0:}'",
    r"'{{{1}}}'",
    r"'{'",
    r"'[1,]'",
    r"'{a:1}'",
    r"""'"\ud800"'""",
    r"'1e999'",
    r"'٣'",
    r"'ß'",
    r"""fromJSON('"\udc00"')""",
    r"fromJSON('[[],{}]')",
    r"""fromJSON('{"\ud83d":NaN}')""",
]
FUNCTIONS = {"format": 3, "join": 2, "toJSON": 1, "fromJSON": 1, "contains": 2, "case": 3}
VALUES = [
    *(None, True, 0, -1, 1.5, 1e300, float("inf"), float("nan"), "", " ", "*", "./", "a/b@", "²"),
    *([], {}, [[]], [{}], [None], {"": ""}, {"a": {"b": []}}, {1: 2}, {None: None}, "9" * 5000),
    *("${{", "${{ }}", "${{ matrix }}", "${{ insert }}", {"${{ insert }}": "${{ 1 }}"}),
    *("* * * * *", "*/0 ² * * *", "1-2-3 * 31 2 *", "[z-a]", "docker://", "../x", "\0", "a\nb"),
]


def rounds(count):
    return (random.Random(seed) for seed in range(count * EFFORT))


def garbled(rng, text):
    for _ in range(rng.randint(0, 3)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice([*ODD, ""]) + text[at + rng.randint(0, 2) :]
    return text


def expression(rng, depth=3):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(OPERANDS)
    name, count = rng.choice(list(FUNCTIONS.items()))
    one, two, three = parts = [expression(rng, depth - 1) for _ in range(3)]
    operator = rng.choice(["==", "!=", "<", ">=", "&&", "||"])
    call = f"{name}({', '.join(parts[:count])})"
    return rng.choice([call, call, f"{one} {operator} {two}", f"!{three}", f"({one})[{two}]"])


def test_an_expression_gives_data_that_can_be_stored_or_a_clear_error():
    evaluated = 0
    for rng in rounds(1500):
        source = expression(rng) if rng.random() < 0.7 else garbled(rng, expression(rng))
        with contextlib.suppress(HotlapError):
            msgspec.json.encode(evaluate(source, {"a": {"b": "x", "c": [1, {"b": None}]}}))
            evaluated += 1
    assert evaluated > 500


def places(value):
    """Each collection in a document, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(rng, text):
    if rng.random() < 0.25:
        return garbled(rng, text)
    document = yaml.load(text.replace("\non:", "\n'on':"), yaml.CSafeLoader)
    found = list(places(document))
    for _ in range(rng.randint(1, 3)):
        (holder, key), (other, other_key) = rng.choice(found), rng.choice(found)
        computed = "${{ " + re.sub(r"\ba\b(?!:)", "github", expression(rng, 2)) + " }}"
        moved = yaml.load(yaml.dump(other[other_key], Dumper=yaml.CSafeDumper), yaml.CSafeLoader)
        holder[key] = rng.choice([rng.choice(VALUES), computed, moved, garbled(rng, str(key))])
    return yaml.dump(document, Dumper=yaml.CSafeDumper)


def read_and_plan(text):
    workflow = parse_workflow(text, "w.yml")
    contexts, inputs = {"github": {}, "vars": {}}, {}
    for trigger in workflow.triggers.values():
        inputs |= typed_inputs(trigger.inputs, {}, Scope(contexts), Problems())
    jobs = preview(workflow, contexts | {"inputs": inputs}, Selection())
    msgspec.json.encode([(job.name, job.matrix, job.runs_on) for job in jobs])


@needs_shared
def test_a_damaged_workflow_or_action_is_planned_or_refused_at_a_place_in_it():
    files = sorted(SHARED.glob("corpus/*/.github/**/*.y*ml"))
    small = [file for file in files if file.stat().st_size < 4000 and file.parent.name != ".github"]
    refused = 0
    for rng in rounds(150):
        file = rng.choice(small)
        text = mutated(rng, file.read_text())
        try:
            parse_action(text, "a.yml") if file.stem == "action" else read_and_plan(text)
        except InvalidInput as error:
            assert max(one.at.line for one in error.problems) <= len(text.splitlines()) + 1
            str(error).encode()
            refused += 1
    assert 0 < refused < 150 * EFFORT


def test_a_filter_agrees_with_fnmatch_where_their_languages_are_one():
    for rng in rounds(1000):
        pattern = "".join(rng.choices(["a", "b", ".", "*", "[a-b]"], k=rng.randint(0, 6)))
        name = "".join(rng.choices("ab.c", k=rng.randint(0, 5)))
        assert FilterPattern(pattern).matches(name) == fnmatch.fnmatchcase(name, pattern)


def test_any_filter_is_refused_with_advice_or_matches_only_what_it_could():
    for rng in rounds(1000):
        text = "".join(rng.choices([*"az/-*?+[]\\^&|~!\n", "**/"], k=rng.randint(0, 8)))
        try:
            assert "*" in text or "-" in text or not FilterPattern(text).matches("q")
            FilterPattern(text).matches(text)
        except ValueError as error:
            assert re.search("close the|write it as", str(error))


def test_a_workflow_command_carries_any_text():
    def escaped(text, signs):
        return "".join(f"%{ord(one):02X}" if one in signs else one for one in text)

    for rng in rounds(1000):
        title, data = (f"x{garbled(rng, '%25 :: ##[a] =;%0A')}x" for _ in range(2))
        properties, rest = escaped(title, "%\r\n:,"), escaped(data, "%\r\n")
        line = f"::error title={properties}::{rest}"
        assert parse_command(line) == ("error", {"title": title}, data)
        parse_command(garbled(rng, line))


def test_half_a_surrogate_pair_in_json_becomes_the_replacement_character():
    source = r"""fromJSON('["\ud83d", "\ud83d\ude00", "\\ud83d", "\uDE00\ud83d"]')"""
    assert evaluate(source) == ["\ufffd", "😀", r"\ud83d", "\ufffd\ufffd"]


def test_the_longest_chains_of_dots_and_of_open_brackets_are_refused():
    """Each once took time that grew with the square of its length: for the second, minutes."""
    with pytest.raises(HotlapError, match="max expression depth"):
        evaluate("a" + ".a" * 10_000, {"a": 1})
    with pytest.raises(ValueError, match="close the"):
        FilterPattern("[" * 500_000)


@pytest.mark.filterwarnings("error")
def test_a_range_that_ends_in_a_dash_prints_no_warning_of_pythons():
    assert [FilterPattern("[+--]").matches(name) for name in "*+,-."] == [
        False,
        True,
        True,
        True,
        False,
    ]
