import base64
import json
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotlap.common.masking import Masker
from hotlap.runner.logs.line_buffer import LineBuffer

secrets = st.lists(
    st.text("abé\n", min_size=1, max_size=8).filter(str.strip), min_size=1, max_size=3
)


def logged(masker, data, cuts, **options):
    lines = LineBuffer(masker, **options)
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    chunks = [data[start:end] for start, end in pairwise(edges)]
    return b"".join(masker.mask(lines.feed(chunk)) for chunk in [*chunks, b""])


@st.composite
def outputs(draw):
    hidden = draw(secrets)
    pieces = draw(st.lists(st.sampled_from(hidden) | st.text("abx \r\n", max_size=5), max_size=12))
    return hidden, "".join(pieces).encode(), draw(st.lists(st.integers(0, 200), max_size=40))


@given(outputs())
def test_the_log_is_the_same_however_the_output_is_split(output):
    hidden, data, cuts = output
    assert logged(Masker(hidden), data, cuts) == logged(Masker(hidden), data, [])


@given(outputs(), st.integers(1, 60))
def test_no_line_of_a_secret_survives_even_where_long_lines_are_cut(output, max_line):
    hidden, data, cuts = output
    log = logged(Masker(hidden), data, cuts, max_line=max_line)
    unbroken = logged(Masker(hidden), data, [])
    assert not any(line.encode() in log for secret in hidden for line in secret.split())
    assert log.translate(None, b"\n*") == unbroken.translate(None, b"\n*")


SECRET = 'p@ss "word" <&> it\'s'


@pytest.mark.parametrize(
    "form",
    [
        json.dumps(SECRET)[1:-1],
        quote(SECRET, safe=""),
        "p@ss &quot;word&quot; &lt;&amp;&gt; it&apos;s",
        SECRET.replace("'", "''"),
    ],
)
def test_encoded_forms_are_masked(form):
    assert Masker([SECRET]).text(f"[{form}]") == "[***]"


@pytest.mark.parametrize("before", ["", "u", "u:", "user:"])
def test_a_secret_inside_longer_base64_is_masked(before):
    encoded = base64.b64encode(f"{before}{SECRET}\n".encode()).decode()
    assert len(Masker([SECRET]).text(encoded)) <= len(encoded) - 18


def test_overlapping_secrets_leave_nothing_between_them():
    assert Masker(["abcd", "cdef"]).text("-abcdef-") == "-***-"


def test_a_disguised_name_hides_the_secret_and_can_be_read_back():
    masker = Masker(["hunter2", "1"])
    assert "hunter" not in masker.disguise("pip-hunter2-1")
    assert masker.reveal(masker.disguise("pip-hunter2-1")) == "pip-hunter2-1"
    assert Masker(["v1"]).disguise("pip-v1") != Masker(["v2"]).disguise("pip-v2")


def test_a_long_secret_is_masked_in_wrapped_base64():
    secret = "k" + "0123456789" * 10
    assert Masker([secret]).text(base64.encodebytes(secret.encode()).decode()).split()[0] == "***"
