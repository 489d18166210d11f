import os
import signal
import subprocess
import sys

import pytest
import uv
from hypothesis import settings

from tests.project import Project

pytest_plugins = [
    "tests.docker",
    "tests.frameworks",
    "tests.github.openapi",
    "tests.quick",
    "tests.skips",
    "tests.toolkit",
]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would every command that a test interrupts.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def package_index():
    command = [uv.find_uv_bin(), "pip", "compile", "--no-cache", "--python", sys.executable, "-"]
    env = os.environ | {"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "15"}
    if subprocess.run(command, input=b"six", env=env, capture_output=True, check=False).returncode:
        pytest.skip("the package index cannot be reached")


@pytest.fixture
def access_times(tmp_path):
    if os.statvfs(tmp_path).f_flag & os.ST_NOATIME:
        pytest.skip("needs a file system that keeps access times")
