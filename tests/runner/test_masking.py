import base64
import html
import json
import random
import re
import shlex
import subprocess
from itertools import pairwise
from urllib.parse import quote, urlencode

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


AWKWARD = ["zq/Xw +k?v>>>~j&=", "zq'Xw\\kv$j!", "zq\"Xw'kv<j>", "zqé\tXw'kvj"]


def leaks(text):
    return [part for part in ("zq", "Xw") if part in text]


@pytest.mark.parametrize("secret", AWKWARD)
@pytest.mark.parametrize(
    "show",
    [
        quote,
        lambda secret: urlencode({"key": secret}),
        repr,
        lambda secret: repr(f'say "{secret}"'),
        lambda secret: repr(secret.encode()),
        lambda secret: json.dumps({"body": json.dumps({"key": secret})}),
        lambda secret: json.dumps(json.dumps(json.dumps(secret))),
        lambda secret: repr({"body": json.dumps(secret)}),
        html.escape,
        shlex.quote,
    ],
)
def test_what_python_prints_of_a_secret_is_masked(secret, show):
    assert leaks(show(secret))
    assert not leaks(Masker([secret]).text(show(secret)))


@pytest.mark.parametrize("secret", AWKWARD)
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_what_bash_prints_of_a_secret_is_masked(secret, locale):
    script = 'exec 2>&1; declare -p T; printf "%q\\n" "$T"; set -x; : "a $T"; [[ a != "$T" ]]'
    printed = subprocess.check_output(["bash", "-c", script], env={"T": secret, "LC_ALL": locale})
    masked = Masker([secret]).mask(printed).decode()
    assert masked.count("***") == 4, masked


def test_url_safe_base64_is_masked():
    encoded = base64.urlsafe_b64encode(AWKWARD[0].encode()).decode()
    assert set(encoded) & set("-_")
    assert Masker(AWKWARD).text(encoded) == "***"


def gives_away(log, secret):
    """Whether any of the log's base64 decodes to seven bytes of the secret in a row."""
    runs = [run[n:] for run in re.findall(rb"[\w+/]+", log) for n in range(4)]
    decoded = b"".join(base64.b64decode(run + b"A" * (-len(run) % 4)) for run in runs)
    return any(secret[at : at + 7] in decoded for at in range(len(secret) - 6))


@pytest.mark.parametrize("length", [20, 40, 200])
@pytest.mark.parametrize(
    ("width", "separator"), [(76, b"\n"), (64, b"\n  "), (60, b"\\n"), (48, b" ")]
)
def test_wrapped_base64_is_masked_wherever_the_secret_starts(length, width, separator):
    secret = bytes(random.Random(length).choices(range(33, 127), k=length))
    masker = Masker([secret.decode()])
    for before in range(60):
        encoded = base64.b64encode(b"\0" * before + secret + b"\0" * (before % 4))
        lines = [encoded[at : at + width] for at in range(0, len(encoded), width)]
        log = b"ordinary\nAuthorization: " + separator.join(lines) + b"\n"
        assert gives_away(log, secret)
        by_line = b"".join(map(masker.mask, log.splitlines(keepends=True)))
        assert masker.mask(log) == by_line
        assert not gives_away(by_line, secret)


def test_other_base64_that_starts_like_a_secret_is_left_alone():
    other = base64.b64encode(b'{"type": "something that is public, and long enough"}').decode()
    assert not Masker(['{"type": "service_account", "key": "k"}']).finds(other)
