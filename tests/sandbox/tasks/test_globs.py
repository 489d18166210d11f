import os

import pytest

from hotlap.sandbox.inside.tasks.globs import Globber


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "odd [name]"
    for name in ("B.txt", "a/x.txt", "a/.hidden", "a/deep/y.log", "a.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "a/loop").symlink_to(root / "a")
    (root / "broken.txt").symlink_to("nowhere")
    return str(root)


@pytest.mark.parametrize(
    ("patterns", "options", "expected"),
    [
        ("**/*.txt", {}, "B.txt a/x.txt a.txt"),
        ("a", {}, "a/.hidden a/deep/y.log a/x.txt"),
        ("./a\n!a/deep\n# note", {"hidden": False}, "a/x.txt"),
        ("!a/deep\na/d*", {}, "a/deep/y.log"),
        ("*/", {"hidden": False}, "a/deep/y.log a/x.txt"),
        ("a.txt\n[A-Z].txt", {}, "B.txt a.txt"),
        ("~/deep", {}, "a/deep/y.log"),
    ],
)
def test_patterns_choose_files_in_the_toolkits_order(tree, patterns, options, expected):
    files = Globber([patterns], tree, f"{tree}/a", **options).files()
    assert [os.path.relpath(file, tree) for file in files] == expected.split()
