"""Where the mistakes of a hotlap.toml are placed."""

import pytest

from hotlap.common import toml
from hotlap.common.errors import Problems
from hotlap.config.file import SettingsFile


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "hotlap.toml").write_text(text)
        problems = Problems()
        values = SettingsFile(tmp_path / "hotlap.toml", problems).read(is_users=True)
        return values, [(one.at.line, one.at.column, one.message) for one in problems.found]

    return read


@pytest.mark.parametrize(
    ("text", "line", "column", "message"),
    [
        ('[[runners]]\nlabels = ["a"]\ndevices = 1\n\n[devices]\nid = "0"', 5, 2, "[[devices]]"),
        ('share = [" isolation = 1"]\nisolation = 1', 2, 1, '"isolation" must be'),
        ('[[runners]]\nenv = { cpus = "2" }\ncpus = 0', 3, 1, '"cpus" must be'),
        ("runners = [\n  { cpus = 1 },\n  { cpus = 0 },\n]", 3, 5, '"cpus" must be'),
        ('[[causes]]\npattern = "a"\nhint = """\n[[causes]]"""\n[["causes"]]', 5, 1, "no pattern"),
        (
            '[[runners]]\nenv.actions = "a"\nenv.skip = "b"\n[actions]\nskip = 1',
            5,
            1,
            '"skip" must',
        ),
    ],
    ids=["key-of-a-runner", "in-text", "nested", "inline", "header-in-text", "dotted"],
)
def test_a_mistake_is_not_placed_at_the_same_word_elsewhere(read, text, line, column, message):
    [found] = read(text)[1]
    assert found[:2] == (line, column)
    assert message in found[2]


def test_a_valid_file_is_not_scanned_for_positions(read, monkeypatch):
    monkeypatch.setattr(toml, "_Scanner", pytest.fail)
    values, mistakes = read('[actions]\nskip = ["a"]\n[[devices]]\nid = "0"\n[[runners]]\ncpus = 2')
    assert (values["devices"][0].id, values["runners"][0].cpus, mistakes) == ("0", 2, [])
