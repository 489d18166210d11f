"""Logs and summaries, from the bytes that a job wrote to HTML."""

import html
import re
from html.parser import HTMLParser
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotlap.common.ansi import plain
from hotlap.server.web.logs import index, window
from hotlap.server.web.logs.index import search
from hotlap.server.web.logs.window import coloured
from hotlap.server.web.markdown import render_summary
from hotlap.store.files.layout import run_folder
from hotlap.store.files.logs import JobLog

WORDS = ["##[group]a", "##[endgroup]", "x ##[group]", "", "Loss 1", "lo\x1b[1mss", "é" * 300]
BLOCKS = st.lists(st.tuples(st.integers(1, 2), st.lists(st.sampled_from(WORDS), min_size=1)))


def new_log(home):
    run_folder(home, 1).mkdir(parents=True, exist_ok=True)
    return JobLog(home, 1, 1)


def unfolded(log, rows):
    """What a reader sees who opens every gap, from alternate ends."""
    for row in rows:
        if row.kind == "gap":
            focus = row.start if row.stop % 2 else row.stop
            yield from unfolded(log, window.Window(log).rows(row.start, row.stop, focus))
        elif row.kind == "fold":
            yield from unfolded(log, [row.title, *row.rows] if row.title else row.rows)
        else:
            yield row.number, re.sub("<.*?>", "", row.html)


@settings(max_examples=100)
@given(BLOCKS, st.integers(1, 40))
def test_a_growing_log_shows_and_finds_each_line_once(tmp_path_factory, blocks, focus):
    stored = new_log(tmp_path_factory.mktemp("log"))
    writer, written, followed, end = stored.writer(), {1: [], 2: []}, [], 1
    small = mock.patch.multiple(window, REACH=2, _SMALL_GROUP=1)
    with small, mock.patch.object(index, "_CHUNK_SIZE", 40):
        for step, lines in blocks:
            writer.write(step, "".join(f"{line}\n" for line in lines).encode())
            written[step] += lines
            log = index.index_of(stored, 0).step(1)
            followed += unfolded(log, window.Window(log).rows(end))
            end = log.count + 1
        writer.close()
        log = index.index_of(stored, 0)
        whole = list(unfolded(log.step(1), window.Window(log.step(1)).rows(focus=focus)))
    numbered = [(n, line) for n, line in enumerate(written[1], 1) if line != "##[endgroup]"]
    assert whole == followed == [(n, plain(line).removeprefix("##[group]")) for n, line in numbered]
    for text in ("LOSS", "s 1", "Éé"):
        assert [(hit.step, hit.line) for hit in search(log, text, 10**6)] == [
            (step, number)
            for step in (1, 2)
            for number, line in enumerate(written[step], 1)
            if text.lower() in plain(line).lower()
        ]


def test_a_half_written_block_waits_and_a_huge_line_is_cut(tmp_path):
    stored = new_log(tmp_path)
    writer = stored.writer()
    writer.write(1, b"\xff" + b"x" * 100_000 + b"\n")
    writer.close()
    (path,) = run_folder(tmp_path, 1).iterdir()
    data = path.read_bytes()
    path.write_bytes(data[:-3])
    assert index.index_of(stored, 0).step(1).count == 0
    path.write_bytes(data)
    (line,) = window.Window(index.index_of(stored, 0).step(1)).rows()
    assert (line.html[:2], len(line.html) + line.cut) == ("\ufffdx", 100_001)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (
            "\x1b[1;31ma\x1b[22mb\x1b[mc",
            '<span class="bold fg-red">a</span><span class="fg-red">b</span>c',
        ),
        ("\x1b[92;104ma\x1b[39;49mb", '<span class="fg-green bg-blue">a</span>b'),
        ("\x1b[38;5;196;4ma", '<span class="fg-red underline">a</span>'),
        ("\x1b[38:2::0:200:210ma", '<span class="fg-cyan">a</span>'),
        ("\x1b[2K\x1b]8;;https://a.test\x1b\\a\x1b(B\x07<b>", "a&lt;b&gt;"),
        (
            '(https://a.test/?a&b). "',
            '(<a href="https://a.test/?a&amp;b" rel="noreferrer nofollow">https://a.test/?a&amp;b</a>). &quot;',
        ),
    ],
)
def test_colours_become_classes(line, shown):
    assert coloured(line) == shown


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.open, self.seen = [], set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.open += [tag] * (tag not in ("br", "hr"))
        self.seen |= {tag, *(name for name, _ in attrs)}
        assert dict(attrs).get("href", "http").startswith("http")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag


PIECES = [
    *(
        "<script>",
        "</script>",
        "<style>",
        "<svg/>",
        "</div>",
        "<form>",
        "<textarea>",
        "<!--",
        "-->",
    ),
    *(
        "<table>",
        "<td colspan='2\" id=x'>",
        "</details>",
        "<details open id=x>",
        "<![x",
        "<![CDATA[",
    ),
    *(
        "<a href='javascript:0'>",
        "<img src=https://a.test onload=0>",
        "[a](javascript:0)",
        "![a](b)",
    ),
    *(
        '"',
        "<",
        ">",
        "&",
        "\n\n",
        "`",
        "*a*",
        "https://a.test/",
        "\x1b[",
        "38;",
        "5;",
        "9" * 5000,
        "m",
    ),
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_text_becomes_active_markup_or_leaves_its_box(text):
    summary, line = Tags(render_summary(text)), Tags(coloured(text))
    assert summary.seen <= {
        *[
            "a",
            "href",
            "rel",
            "p",
            "em",
            "code",
            "pre",
            "blockquote",
            "table",
            "td",
            "details",
            "open",
        ]
    }
    assert line.seen <= {"span", "class", "a", "href", "rel"}
    assert summary.open == line.open == []
    assert html.unescape(re.sub("<.*?>", "", coloured(text))) == plain(text)


def test_a_summary_keeps_what_people_write():
    markdown = "<details><summary>More</summary>\n\n| a |\n|-:|\n| ~~1~~ |\n\n</details>\n\nList<T>"
    shown = render_summary(markdown).replace("\n", "")
    assert shown.startswith("<details><summary>More</summary><table>")
    assert '<td class="right"><s>1</s></td>' in shown and shown.endswith("<p>List&lt;T&gt;</p>")
