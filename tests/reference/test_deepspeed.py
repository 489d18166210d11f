"""DeepSpeed's nv-inference.

Stood in for: the repository and its setup-venv action, the torch and torchvision GPU wheels, and
github.com/huggingface/transformers. On GitHub's runner, also actions/checkout and GitHub itself.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.project import needs, wait_for
from tests.reference.stand_ins import tarball, wheel
from tests.scalesets.actions_service import ActionsService
from tests.scalesets.box import Box

pytestmark = needs("apt-get")

SETUP_VENV = """
    runs:
      using: composite
      steps:
        - shell: bash
          run: |
            dpkg-deb --root-owner-group --build ci/deb /tmp/aio.deb
            sudo apt install -y /tmp/aio.deb
            python -m pip install --user --upgrade virtualenv
            python -m venv unit-test-venv
            . unit-test-venv/bin/activate
            echo "PATH=$PATH" >> "$GITHUB_ENV"
            printf '%s\\n' TORCH_CACHE=/blob/torch_cache 'PYTEST_OPTS=-v -p no:cacheprovider' >> "$GITHUB_ENV"
"""
TESTS = """
    import os, shutil, sys, time
    import pytest, torch, transformers

    def trace(line):
        with open(os.environ["TRACE"], "a") as file:
            print(line, file=file)

    @pytest.mark.inference_ops
    def test_ops(request):
        assert torch.__version__.startswith(request.config.getoption("--torch_ver"))
        open("/blob/checkpoint", "w").close()
        trace(f"{os.path.basename(sys.prefix)} aio={bool(shutil.which('aio-stand-in'))}")
        time.sleep(int(os.environ.get("HOLD", 0)))

    @pytest.mark.inference
    def test_inference():
        trace(f"worker={os.environ['PYTEST_XDIST_WORKER'][:2]}")
"""


@pytest.fixture
def deepspeed(project, reference, wheels):
    reference("deepspeed-nv-inference.yml", "nv-inference.yml")
    wheel(wheels, "torch", "2.1.2", "class cuda:\n    is_available = staticmethod(lambda: False)")
    wheel(wheels, "torchvision", "0.16.2")
    transformers = project.on_github("huggingface/transformers")
    transformers.write("pyproject.toml", '[project]\nname = "transformers"\nversion = "1"')
    transformers.write("transformers.py", "")
    transformers.commit()
    project.write(".github/workflows/setup-venv/action.yml", SETUP_VENV)
    project.write(
        "ci/deb/DEBIAN/control",
        "Package: aio-stand-in\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n",
    )
    project.write("ci/deb/usr/bin/aio-stand-in", "#!/bin/sh\n")
    project.write("deepspeed/__init__.py", "def report():\n    print('DeepSpeed report')")
    project.write(
        "pyproject.toml",
        """
        [project]
        name = "deepspeed"
        version = "1"
        scripts.ds_report = "deepspeed:report"
        optional-dependencies = { dev = ["pytest", "pytest-forked", "pytest-xdist"], 1bit = [], autotuning = [], inf = [] }
        [tool.setuptools]
        packages = ["deepspeed"]
    """,
    )
    project.write(
        "tests/conftest.py",
        'def pytest_addoption(parser):\n    parser.addoption("--torch_ver"); parser.addoption("--cuda_ver")',
    )
    project.write("tests/unit/inference/test_inference.py", TESTS)
    project.commit()
    project.env["HOTLAP_SHARE"] += f":{project.github}:/blob=~/blob"
    project.declare_devices(1)
    return ["pull_request"]


def host_packages():
    pythons = (Path(sys.executable).resolve(), "/usr/bin/python3")
    lists = [subprocess.check_output([one, "-m", "pip", "list"]) for one in pythons]
    return lists, Path("/var/lib/dpkg/status").read_bytes()


def test_it_runs_green_cancels_an_older_run_and_leaves_the_host_as_it_was(project, deepspeed, user):
    before = host_packages()
    older = project.start_run(*deepspeed, "--env", "HOLD=500")
    wait_for(lambda: project.trace or older.poll() is not None, 400)

    outcome = project.run(*deepspeed)

    assert outcome.trace == ["unit-test-venv aio=True", "worker=gw"]
    assert "a newer run or job took its place" in project.finish(older).out
    assert host_packages() == before
    assert (project.user_home / "blob/checkpoint").exists() and not (
        project.user_home / ".local"
    ).exists()


@needs("actions-runner")
@pytest.mark.parametrize("user", ["plain"])
def test_it_passes_on_githubs_runner(project, deepspeed):
    before = host_packages()
    workflow = yaml.safe_load((project.root / ".github/workflows/nv-inference.yml").read_text())
    definition = workflow["jobs"]["unit-tests"] | {"env": {"TRACE": str(project.trace_file)}}
    project.declare_devices(1, f"[[runners]]\nlabels = {definition['runs-on']}")
    project.git("clone", "-q", ".", project.github / "example/widgets")
    clone = "{shell: bash, run: 'git clone https://github.com/$GITHUB_REPOSITORY .'}"
    checkout = tarball({"checkout/action.yml": f"runs: {{using: composite, steps: [{clone}]}}"})

    with ActionsService() as github, Box(project, github) as box:
        github.actions["actions/checkout"] = checkout
        box.start()
        github.finished(github.queue(definition, "pull_request", "refs/pull/1/merge"))
        box.stop()

    assert project.trace == ["unit-test-venv aio=True", "worker=gw"]
    assert host_packages() == before
