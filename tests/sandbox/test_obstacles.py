import os

import pytest

from hotlap.sandbox.obstacles import sandbox_fix
from hotlap.sandbox.target import own_python


@pytest.mark.parametrize(
    ("file", "text", "fix"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", f'"{own_python()}" flags=(unconfined) {{\n  userns,'),
        ("proc/sys/kernel/unprivileged_userns_clone", "0", "kernel.unprivileged_userns_clone=1"),
        ("proc/sys/user/max_user_namespaces", "0", "user.max_user_namespaces=15000"),
        ("proc/sys/kernel/osrelease", "5.4.0-216-generic", "5.12 or newer"),
        (".dockerenv", "", "--cap-add SYS_ADMIN"),
    ],
)  # fmt: skip
def test_a_known_obstacle_has_its_fix(tmp_path, monkeypatch, file, text, fix):
    """A folder stands in for the machine's settings."""
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert sandbox_fix(tmp_path) == ""
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"{text}\n")
    assert fix in sandbox_fix(tmp_path)
