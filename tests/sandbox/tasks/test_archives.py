"""No cache or artifact can write outside its target."""

import io
import os
import tarfile
import zipfile

import pytest

from hotlap.sandbox.inside.tasks import artifact_archives, cache_archives


def tar_with(path, entries):
    with tarfile.open(path, "w") as tar:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry, io.BytesIO())
    return str(path)


@pytest.mark.parametrize(
    "entries",
    [
        [("../outside/x", tarfile.REGTYPE, "")],
        [("sibling", tarfile.REGTYPE, "")],
        [("dir/link", tarfile.SYMTYPE, "../../outside"), ("dir/link/x", tarfile.REGTYPE, "")],
        [("dir", tarfile.SYMTYPE, "../outside"), ("dir/x", tarfile.REGTYPE, "")],
        [("dir/hard", tarfile.LNKTYPE, "../outside/kept")],
    ],
)
def test_a_cache_entry_outside_its_paths_is_refused(tmp_path, entries):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/kept").touch()
    archive = tar_with(tmp_path / "c.tar", entries)
    with pytest.raises(ValueError, match="outside its paths"):
        cache_archives.unpack(["dir"], str(tmp_path / "work"), "/job", archive)
    assert os.listdir(tmp_path / "outside") == ["kept"]


def test_a_cached_environment_is_moved_to_the_restoring_jobs_folder(tmp_path):
    old, new = tmp_path / "0", tmp_path / "1"
    (old / "w/venv/bin").mkdir(parents=True)
    (old / "w/venv/bin/pip").write_text(f"#!{old}/w/venv/bin/python")
    (old / "w/venv/bin/pip").chmod(0o755)
    (old / "w/venv/bin/python").symlink_to(old / "tool/python")
    cache_archives.pack(["venv"], f"{old}/w", str(old), f"{tmp_path}/c.tar", "/downloads")
    cache_archives.unpack(["venv"], f"{new}/w", str(new), f"{tmp_path}/c.tar")
    assert (new / "w/venv/bin/pip").read_text() == f"#!{new}/w/venv/bin/python"
    assert os.access(new / "w/venv/bin/pip", os.X_OK)
    assert (new / "w/venv/bin/python").readlink() == new / "tool/python"


@pytest.mark.parametrize("name", ["../outside/x", "{tmp}/outside/x", "link/x"])
def test_an_artifact_entry_outside_its_folder_is_refused(tmp_path, name):
    for folder in ("outside", "in"):
        (tmp_path / folder).mkdir()
    (tmp_path / "in/link").symlink_to("../outside")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name.format(tmp=tmp_path), "x")
    with pytest.raises(ValueError, match="outside"):
        artifact_archives.unpack(f"{tmp_path}/a.zip", f"{tmp_path}/in", None)
    assert not os.listdir(tmp_path / "outside")
