"""A skeleton is kept, follows the system, and is safe beside other runs."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from hotlap.sandbox.inside.supervisor import skeleton as module
from hotlap.sandbox.inside.supervisor.skeleton import Skeleton, own_store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


@pytest.fixture
def top(tmp_path):
    (tmp_path / "top/lib/site-packages/old").mkdir(parents=True)
    return tmp_path / "top"


def opened(top, most=100, skipped=()):
    return closing(Skeleton(str(top.with_name("store")), str(top), most, skipped))


def layer(top, **options):
    with opened(top, **options) as skeleton:
        return Path(skeleton.layers(str(top))[0])


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_it_has_the_folders_and_is_kept_while_only_files_change(top):
    first, folders = layer(top), tree(top)
    (top / "lib/site-packages/module.py").touch()
    assert layer(top) == first and tree(first) == folders


def test_it_has_only_the_nearest_folders_that_are_not_skipped(top):
    (top / "disk").mkdir()
    assert tree(layer(top, most=3, skipped={f"{top}/disk"})) == ["lib", "lib/site-packages"]


def test_a_changed_python_package_is_noticed_at_once_and_a_running_job_keeps_its_skeleton(top):
    with opened(top) as running:
        before = tree(used := Path(running.layers(str(top))[0]))
        (top / "lib/site-packages/old").rename(top / "lib/site-packages/new")
        assert tree(layer(top)) == tree(top)
        assert tree(used) == before
    (top / "lib/site-packages/newer").mkdir()
    layer(top)
    assert not used.exists()


def test_every_folder_is_checked_after_the_package_manager_has_run(top, monkeypatch):
    monkeypatch.setattr(module, "_PACKAGE_RECORDS", [status := top.with_name("status")])
    layer(top)
    (top / "lib/site-packages/old/deep").mkdir()
    status.touch()
    assert tree(layer(top)) == tree(top)


@pytest.mark.parametrize("lost", ["survey", "watched", "folders{top}/lib/site-packages/old"])
def test_what_a_cleaner_of_tmp_has_removed_is_made_again(top, monkeypatch, lost):
    monkeypatch.setattr(module, "_SECONDS_BETWEEN_FULL_CHECKS", 0)
    first = layer(top)
    path = top.with_name("store") / "top/current" / lost.format(top=top)
    path.rmdir() if path.is_dir() else path.write_bytes(b"")
    assert layer(top) != first and tree(layer(top)) == tree(top)


def test_runs_that_start_together_make_one(top):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(layer, [top] * 8))) == 1


def test_the_work_of_a_killed_run_is_not_used_and_is_removed(top):
    if not (child := os.fork()):
        os.chmod = lambda *_: os._exit(9)  # once the first folder is made
        layer(top)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    (partial,) = (top.with_name("store") / "top").iterdir()
    assert tree(layer(top)) == tree(top) and not partial.exists()


def test_a_store_that_others_could_have_prepared_is_passed_over(tmp_path):
    os.chmod(first := own_store(str(tmp_path)), 0o777)
    shutil.move(second := own_store(str(tmp_path)), tmp_path / "elsewhere")
    os.symlink(tmp_path / "elsewhere", second)
    assert own_store(str(tmp_path)) not in (first, second)
