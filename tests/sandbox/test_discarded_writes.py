"""Which folders the note on discarded writes advises sharing."""

import asyncio

import pytest

from hotlap.sandbox import discarded_writes as module


@pytest.mark.parametrize(
    ("written", "is_advised"),
    [
        ("data/set", True),
        (".cache/whisper", True),
        (".cache", False),
        (".", False),
        (".local/lib/python3.11/site-packages/torch/lib", False),
        (".local/share/uv", False),
        (".cargo/registry", False),
        ("tools/lib/python3.11/site-packages", False),
        ("web/node_modules/esbuild", False),
        ("miniconda/pkgs/cuda", False),
        ("repository", False),
        ("new-environment", False),
    ],
)
def test_only_folders_of_data_are_advised(tmp_path, monkeypatch, written, is_advised):
    home, upper = tmp_path.resolve() / "home", tmp_path / "layer/upper-1"
    for folder in ("miniconda/conda-meta", "repository/.git"):
        (home / folder).mkdir(parents=True)
    for folder in (written, "new-environment/bin"):
        (upper / folder).mkdir(parents=True, exist_ok=True)
    (upper / written / "large").write_bytes(b"x" * (1 << 20))
    upper.with_suffix(".path").symlink_to(home)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(module, "LARGE", 1 << 20)

    (note,) = asyncio.run(module.discarded_writes(upper.parent))

    assert f"wrote to {home / written}" in note
    assert ("share = " in note) == is_advised
