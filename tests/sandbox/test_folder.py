"""The locks on jobs' folders."""

import asyncio
import subprocess
from contextlib import ExitStack, closing

import psutil
import pytest

from hotlap.sandbox.folder import claim_folder, hold_lock
from hotlap.sandbox.removal import BackgroundRemover


@pytest.fixture
def copy_open_files():
    """Starts a process with this one's files, as any child has them until its program runs."""

    def start():
        files = [file.fd for file in psutil.Process().open_files()]
        children.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=files))

    with ExitStack() as children:
        yield start


def test_the_next_job_gets_the_same_path_though_a_child_has_a_copy_of_its_lock(
    tmp_path, copy_open_files
):
    async def slot_of_a_job(remover):
        async with claim_folder(tmp_path, "widgets", remover) as folder:
            copy_open_files()
            return folder.slot.name

    with closing(BackgroundRemover()) as remover:
        assert [asyncio.run(slot_of_a_job(remover)) for _ in range(2)] == ["0", "0"]


def test_a_kept_job_is_free_again_though_a_child_has_a_copy_of_its_lock(tmp_path, copy_open_files):
    (lock := tmp_path / "lock").touch()

    async def use():
        async with hold_lock(lock, waiting=lambda: pytest.fail("it waits for an ended use")):
            copy_open_files()

    asyncio.run(use())
    asyncio.run(use())
