"""The released commits, and a Python in which one of them or the present code is installed."""

import io
import json
import site
import subprocess
import tarfile
import venv
from pathlib import Path

import pytest

import hotlap
from tests.project import Project

RELEASES = [
    "4d335482fcf20f542d946d918315d4a1b628f9e3",
]
PRESENT = Path(hotlap.__file__).parents[1]
PROBES = Path(__file__).with_name("probes")


def unpack(commit, folder):
    """The commit's `src`."""
    git = ["git", "-C", Path(__file__).parents[2]]
    if subprocess.run(
        [*git, "cat-file", "-e", commit], capture_output=True, check=False
    ).returncode:
        pytest.skip(f"needs the released commit {commit[:7]}; run `git fetch --unshallow`")
    archive = subprocess.check_output([*git, "archive", commit, "src"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder / "src"


class Installation(Project):
    """A project whose `hotlap` is in a virtual environment with this Python and its libraries.

    PYTHONPATH would not do: the `hotlap` on a job's PATH ignores it.
    """

    def __init__(self, scratch, source):
        super().__init__(scratch)
        self.env.pop("PYTHONPATH", None)
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile its code
        self._prefix = self.scratch / "venv"
        venv.create(self._prefix, symlinks=True)
        self.python = str(self._prefix / "bin/python")
        self.command = [self.python, "-m", "hotlap"]
        self.install(source)

    def install(self, source):
        """In place of what was there, as an upgrade does."""
        [packages] = self._prefix.glob("lib/*/site-packages")
        libraries = (f"import site; site.addsitedir({one!r})" for one in site.getsitepackages())
        (packages / "hotlap.pth").write_text("\n".join([str(source), *libraries]))
        self.source = source
        script = "import hotlap; print(hotlap.__file__)"
        found = subprocess.check_output([self.python, "-I", "-c", script], text=True)
        assert Path(found.strip()) == source / "hotlap/__init__.py"

    def succeed(self, *arguments, env=None):
        outcome = self.hotlap(*arguments, env=env)
        assert outcome.status == 0, outcome.text
        return outcome

    def probe(self, name, *arguments):
        """What a script of `probes/` prints when this installation runs it."""
        command = [self.python, "-P", PROBES / f"{name}.py", *arguments]
        return json.loads(subprocess.check_output(command, cwd=self.root, env=self.env))
