"""Times an ML job after a one-line edit: cold, warm, its tests alone, and act's second run.

The job checks out, sets up Python, installs wheels that are on disk, installs the project in place
and runs its tests. The project is a small one of our own, or a copy of the folder that you give.
"""

import argparse
import itertools
import shlex
import shutil
import statistics
import subprocess
import sys
import tomllib
from pathlib import Path

from trials import Trial, act_run, hotlap_run, hotlap_to_time, own_state, scratch_folder
from workloads import commit_all

_MOST_ABOVE_TESTS = 2  # seconds
_MOST_SLOWDOWN = 0.1
_EDITS = 3
_WORKFLOW = """\
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {{python-version: "{python}"}}
      - run: pip install {install}
      - run: pip install -e .
      - run: {tests} && tail -1 {edit}
"""
# The real action cannot run offline. As with it, what act's jobs install stays in the tool cache.
_SETUP_PYTHON_FOR_ACT = """\
inputs: {{python-version: {{}}}}
runs:
  using: composite
  steps:
    - shell: bash
      run: echo {venv}/bin >> $GITHUB_PATH
"""
_OWN_PROJECT = {
    "pyproject.toml": '[project]\nname = "model"\nversion = "1"\n',
    "model/__init__.py": "",
    "model/layers.py": "import torch\n\n\ndef double(x):\n    return torch.add(x, x)\n",
    "tests/test_layers.py": "import torch\nfrom model.layers import double\n\n\n"
    "def test_double():\n    assert double(torch.ones(3)).sum() == 6\n",
}


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", type=Path, help="a folder with a Python project")
    parser.add_argument("--install", default="torch pytest", help="pip's arguments")
    parser.add_argument("--tests", default="pytest -q", help="the last step")
    parser.add_argument("--edit", default="model/layers.py", help="the file that gets a line")
    parser.add_argument("--rounds", type=int, default=1, help="of cold runs")
    parser.add_argument("--hotlap", type=Path, help="a command to time, in place of a new install")
    parser.add_argument("--python", default=sys.executable, help="the Python to install it on")
    return parser.parse_args()


def make_project(root: Path, arguments: argparse.Namespace) -> Path:
    if arguments.project:
        shutil.copytree(arguments.project, root, ignore=shutil.ignore_patterns(".git", ".github"))
    python = "{}.{}".format(*sys.version_info)
    workflow = {
        ".github/workflows/ci.yml": _WORKFLOW.format(**vars(arguments) | {"python": python})
    }
    for name, text in (workflow if arguments.project else workflow | _OWN_PROJECT).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return commit_all(root)


def make_environment(scratch: Path, project: Path, install: str) -> dict[str, str]:
    """Downloads the wheels, and installs them for act and the bare tests. Gives pip's variables."""
    pip, wheels = [f"{scratch}/venv/bin/pip", "--quiet"], scratch / "wheels"
    settings = project / "pyproject.toml"
    system = (
        tomllib.loads(settings.read_text()).get("build-system", {}) if settings.exists() else {}
    )
    wanted = [
        *shlex.split(install),
        *system.get("requires", ()),
        "setuptools",
        "wheel",
        "editables",
    ]
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    subprocess.run([*pip, "wheel", "--wheel-dir", wheels, *wanted], cwd=project, check=True)
    offline = ["--no-index", "--find-links", str(wheels)]
    subprocess.run([*pip, "install", *offline, *shlex.split(install)], cwd=project, check=True)
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


class EditedRuns:
    def __init__(self, project: Path, edited: str, env: dict[str, str]) -> None:
        self._project, self._edited, self._env = project, edited, env
        self._numbers = itertools.count(1)

    def seconds(self, *argv: str) -> float:
        """After a new edit, which the command must print."""
        line = f"# Edit number {next(self._numbers)}."
        with (self._project / self._edited).open("a") as file:
            print(f"\n{line}", file=file)
        return Trial(argv, self._project, self._env, line.encode(), proofs=1).seconds()

    def median(self, *argv: str) -> float:
        return statistics.median(self.seconds(*argv) for _ in range(_EDITS))


def time_act(runs: EditedRuns, scratch: Path) -> float:
    (action := scratch / "setup-python").mkdir()
    (action / "action.yml").write_text(_SETUP_PYTHON_FOR_ACT.format(venv=scratch / "venv"))
    return runs.median(*act_run(), "--local-repository", f"actions/setup-python@v5={action}")


def time_tests(
    scratch: Path, project: Path, arguments: argparse.Namespace, env: dict[str, str]
) -> float:
    """In a copy, so that what they write does not reach the jobs."""
    copy = Path(shutil.copytree(project, scratch / "bare"))
    activate = f". {scratch}/venv/bin/activate"
    Trial(["sh", "-c", f"{activate} && pip install -e ."], copy, env).seconds()
    script = f"{activate} && {arguments.tests} && tail -1 {arguments.edit}"
    return EditedRuns(copy, arguments.edit, env).median("sh", "-c", script)


def main(scratch: Path) -> bool:
    arguments = read_arguments()
    hotlap = hotlap_run(hotlap_to_time(arguments, scratch))
    project = make_project(scratch / "project", arguments)
    env = own_state(scratch) | make_environment(scratch, project, arguments.install)
    runs = EditedRuns(project, arguments.edit, env)
    turns = [
        (runs.seconds(*hotlap, "--cold"), runs.seconds(*hotlap, "--refresh"))
        for _ in range(arguments.rounds)
    ]
    cold, watched = map(statistics.median, zip(*turns, strict=True))
    warm = runs.median(*hotlap, "--warm")
    act, tests = time_act(runs, scratch), time_tests(scratch, project, arguments, env)
    print("Seconds   cold  cold, making layers     warm  tests alone  act's second run")
    print(f"{cold:14.2f} {watched:20.2f} {warm:8.2f} {tests:12.2f} {act:17.2f}")
    above, slowdown = warm - tests, watched / cold - 1
    print(f"A warm run takes {above:.2f} s more than its tests (goal: {_MOST_ABOVE_TESTS} s).")
    print(f"Making layers slows a cold run by {slowdown:.1%} (goal: {_MOST_SLOWDOWN:.0%}).")
    return above <= _MOST_ABOVE_TESTS and slowdown < _MOST_SLOWDOWN


if __name__ == "__main__":
    with scratch_folder() as temporary:
        sys.exit(not main(temporary))
