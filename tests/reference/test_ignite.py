"""Ignite's TPU tests.

Stood in for: the repository, the mkl, torch, torchvision and torch_xla wheels with the host that
serves the last, and the MNIST and Codecov actions. apt-get really installs OpenBLAS.
"""

import glob
import os
import shutil
from pathlib import Path

import pytest

from tests.project import needs
from tests.reference.stand_ins import https_proxy, javascript_action, wheel

pytestmark = needs("apt-get", "node", "openssl")

TESTS = """
    import os
    import pytest, ignite, torch_xla

    @pytest.mark.parametrize("name", ["steady", "flaky"])
    def test_on_tpu(name):
        with open(os.environ["TRACE"], "a") as file:
            print(name, file=file)
        assert os.path.exists("/tmp/MNIST")
        assert os.environ["LD_LIBRARY_PATH"].endswith(os.environ["pythonLocation"] + "/lib")
        assert name == "steady" or os.environ.get("USE_LAST_FAILED")
"""


@pytest.fixture
def ignite(project, reference, wheels):
    reference("ignite-tpu-tests.yml", "tpu-tests.yml")
    if not shutil.which("python3.10") and not glob.glob(
        f"{project.env['PYENV_ROOT']}/versions/3.10*"
    ):
        pytest.skip("needs Python 3.10")
    project.env["PLAIN_USER_REACHES"] = os.path.dirname(
        os.path.dirname(shutil.which("python3.10") or "")
    )
    for name, version in (("mkl", "2021.4.0"), ("torch", "2.9.dev1"), ("torchvision", "0.24.dev1")):
        wheel(wheels, name, version)
    xla = wheel(project.scratch, "torch_xla", "2.9", tag="cp310-cp310-linux_x86_64")
    mnist = 'fs.mkdirSync(env.INPUT_TARGET_DIR + "/MNIST");'
    javascript_action(
        project, "pytorch-ignite/download-mnist-github-action", "master", "target_dir", mnist
    )
    upload = 'fs.appendFileSync(env.TRACE, "codecov " + fs.readFileSync(env.INPUT_FILE));'
    javascript_action(
        project, "codecov/codecov-action", "v3", "file flags fail_ci_if_error", upload
    )
    project.git("branch", "-m", "master")
    project.write("requirements-dev.txt", "pytest")
    project.write(
        "setup.py", 'from setuptools import setup\nsetup(name="ignite", packages=["ignite"])'
    )
    project.write("ignite/__init__.py", "")
    project.write("tests/ignite/test_tpu.py", TESTS)
    project.write(
        "tests/run_tpu_tests.sh",
        "echo covered > coverage.xml\npytest ${USE_LAST_FAILED:+--last-failed} tests",
    )
    project.commit()
    with https_proxy(project.scratch, "storage.googleapis.com", xla.read_bytes()) as settings:
        project.env |= settings
        yield [
            "--env",
            "_PYTHON_HOST_PLATFORM=linux-x86_64",
        ]  # The wheel's URL names that platform.


def step_log(project, name):
    return next(one["log"] for one in project.hotlap("logs", "--json").json if one["step"] == name)


def test_it_runs_green_retries_only_what_failed_and_then_hits_the_cache(project, ignite, user):
    packages = Path("/var/lib/dpkg/status").read_bytes()

    first = project.run(*ignite)
    assert first.trace == ["steady", "flaky", "flaky", "codecov covered"]
    assert "Cache not found" in step_log(project, "Run actions/cache@v3")
    assert "skipped `apt-get" not in first.out

    project.run(*ignite)
    assert "Cache restored from key" in step_log(project, "Run actions/cache@v3")
    assert Path("/var/lib/dpkg/status").read_bytes() == packages
