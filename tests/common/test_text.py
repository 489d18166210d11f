import pytest

from hotlap import HotlapError
from hotlap.common.text import read_assignments, read_text


def test_env_files_as_people_write_them(tmp_path):
    (tmp_path / "env").write_bytes(
        "\ufeff# note\r\n\r\nexport A=1\r\nB = two words # note\r\nC=a#b\r\nEMPTY=\r\n"
        'D=\'$raw\\n\'\r\nE="x\\ny\\"" # note\r\nKEY="one\r\ntwo"\r\nF: é'.encode()
    )
    assert read_assignments(tmp_path / "env") == {
        "A": "1", "B": "two words", "C": "a#b", "EMPTY": "", "D": "$raw\\n", "E": 'x\ny"',
        "KEY": "one\ntwo", "F": "é",
    }  # fmt: skip


def test_bad_lines_are_placed_but_never_quoted(tmp_path):
    (tmp_path / "env").write_text('A=1\nhunter2\nB="hunter2\n')
    with pytest.raises(HotlapError) as raised:
        read_assignments(tmp_path / "env")
    assert [problem.at.line for problem in raised.value.problems] == [2, 3]
    assert "hunter2" not in str(raised.value)


def test_another_encoding_is_named_with_its_place(tmp_path):
    (tmp_path / "file").write_bytes("a\nCafé".encode("latin-1"))
    with pytest.raises(HotlapError, match="file:2:4: this is not UTF-8"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_decides_and_a_cut_character_is_placed(tmp_path, encoding):
    data = "\ufeffa\r\nCafé".encode(encoding)
    (tmp_path / "file").write_bytes(data)
    assert read_text(tmp_path / "file") == "a\nCafé"
    (tmp_path / "file").write_bytes(data[:-1])
    with pytest.raises(HotlapError, match="file:2:4: this is not UTF-8"):
        read_text(tmp_path / "file")
