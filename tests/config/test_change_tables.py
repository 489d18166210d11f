"""Mistakes in `[[changes]]`."""

import pytest

from hotlap import HotlapError
from hotlap.config import load_settings


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('step = "a"', "1:1: this change does nothing"),
        ("skip = true", '1:1: "skip" changes a step; say which'),
        ('step = ""\nskip = true', '2:1: "step" must be text that is not empty'),
        ('step = "a"\nskip = true\nrun = "b"', '"skip" does not go with "run"'),
        ('job = "a"\nvars = { A = "b" }', '"vars" hold for a whole run'),
        ('step = "a"\nmatrix = { n = [1] }', '"matrix" belongs to a job'),
        ("matrix = { python = [3.10] }", "fractions in quotes"),
        ('step = "a"\nwith = { python-version = 3.10 }', '3:1: "with" must be a table of text'),
        ('jbo = "a"\nenv = { A = "b" }', 'did you mean "job"?'),
    ],
)
def test_a_mistaken_change_is_refused_with_one_message(tmp_path, monkeypatch, table, message):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "hotlap.toml").write_text(f"[[changes]]\n{table}\n")

    with pytest.raises(HotlapError) as refusal:
        load_settings(tmp_path)

    (line,) = str(refusal.value).splitlines()
    assert message in line
