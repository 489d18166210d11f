"""No NFS server or old SQLite is at hand, so the table of mounts and the version are made up."""

import os
import socket
import sqlite3

import pytest

from hotlap.common.errors import HotlapError
from hotlap.store import safety
from hotlap.store.database import Database


def test_an_old_sqlite_is_refused_with_the_fix_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(HotlapError, match=r"needs 3\.35.*--managed-python"):
        Database(tmp_path / "state")
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(("kind", "is_shared"), [("nfs4", True), ("ext4", False)])
def test_a_state_folder_on_the_network_is_one_machines(tmp_path, monkeypatch, kind, is_shared):
    home, device = tmp_path / "state", tmp_path.stat().st_dev
    line = f"40 1 {os.major(device)}:{os.minor(device)} / /home rw shared:1 - {kind} nas:/home rw\n"
    (mounts := tmp_path / "mountinfo").write_text("9 1 0:0 / /data rw - nfs nas:/data rw\n" + line)
    monkeypatch.setattr(safety, "_MOUNTS", mounts)

    def open_on(host):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        Database(home).close()

    open_on("node1")
    open_on("node1")
    assert (home / "host").is_symlink() == is_shared
    if is_shared:
        with (
            monkeypatch.context() as patch,
            pytest.raises(HotlapError, match=r"node1.*HOTLAP_HOME"),
        ):
            patch.setattr(sqlite3, "connect", pytest.fail)
            open_on("node2")
        (home / "host").unlink()
    open_on("node2")
