import pytest

from hotlap.common.ansi import plain, without_colours, without_escapes

LINE = "\x1b[1;31m\x1b[Ka\x1b[m\x1b[2A\x1b]8;;https://a.test\x1b\\b\x1b(B\r\x08\tc\n"


@pytest.mark.parametrize(
    ("remove", "left"),
    [
        (plain, "ab\tc\n"),
        (without_escapes, "ab\r\x08\tc\n"),
        (without_colours, "a\x1b[2A\x1b]8;;https://a.test\x1b\\b\x1b(B\r\x08\tc\n"),
    ],
)
def test_each_removes_its_own_codes_and_no_text(remove, left):
    assert remove(LINE) == left


def test_a_title_that_is_never_closed_hides_no_later_line():
    assert plain("a\x1b]0;title\nb") == "a\nb"
