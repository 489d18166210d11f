import asyncio
import os
import signal

import pytest

from hotlap.common.deadlines import errors_within, run_within
from hotlap.common.errors import HotlapError
from hotlap.source.git import GitError, git


def test_a_program_that_hangs_is_ended_and_named():
    with pytest.raises(HotlapError, match=r"sleep did not finish within 0\.1 s"):
        run_within(0.1, ["sleep", "600"])


def test_a_running_program_that_hangs_is_ended_and_named():
    async def wait():
        process = await asyncio.create_subprocess_exec("sleep", "600")
        with pytest.raises(HotlapError, match="the copy did not finish within"):
            await errors_within(0.1, process, "the copy")
        return await process.wait()

    assert asyncio.run(wait()) == -signal.SIGKILL


def test_a_failure_is_the_callers_to_judge():
    done = run_within(600, ["sh", "-c", "cat; exit 3"], input=b"text")
    assert (done.returncode, done.stdout) == (3, b"text")


def test_git_is_ended_when_a_file_of_its_repository_never_answers(tmp_path):
    git(tmp_path, "init", "-q")
    os.mkfifo(tmp_path / ".git/index")
    with pytest.raises(GitError, match="did not finish within"):
        git(tmp_path, "status", seconds=0.2)
