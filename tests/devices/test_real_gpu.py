"""Discovery against a real NVIDIA driver."""

import os
import shutil
import subprocess
import sys

import pytest

from hotlap.devices import discovery, visible
from hotlap.devices.probes import nvidia_library, nvidia_smi
from tests.project import USERS, job

SMI = shutil.which("nvidia-smi")

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.xdist_group("gpu"),
    pytest.mark.skipif(
        not (SMI and nvidia_library.has_driver()), reason="this machine has no NVIDIA GPU"
    ),
]

HOLD_A_GPU = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
count, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
if cuda.cuInit(0) == 0:
    assert cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
    assert cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(256 << 20)) == 0
print(count.value, flush=True)
sys.stdin.read()
"""


def gpus():
    return [
        device for device in discovery.find_devices([], os.environ).devices if device.kind == "cuda"
    ]


def start_job(lease):
    env = os.environ | visible.variables(lease, alone=False)
    command = [sys.executable, "-c", HOLD_A_GPU]
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_nvml_and_nvidia_smi_agree():
    library, tool = nvidia_library.probe(), nvidia_smi.probe(SMI, os.environ)
    assert library.found and library.versions == tool.versions
    for ours, theirs in zip(library.found, tool.found, strict=True):
        assert (ours.number, ours.aliases) == (theirs.number, theirs.aliases)
        for field in ("id", "model", "nodes"):
            assert getattr(ours.device, field) == getattr(theirs.device, field)
        assert ours.device.memory == pytest.approx(theirs.device.memory, abs=1 << 20)
        assert ours.device.reading.fault == theirs.device.reading.fault


def test_cuda_sees_nothing_without_a_lease():
    with start_job([]) as job:
        assert job.stdout.readline() == b"0\n"


def test_cuda_sees_its_lease_and_the_reading_shows_it():
    before = gpus()[-1]
    with start_job([before]) as job:
        assert job.stdout.readline() == b"1\n"
        during = gpus()[-1].reading
    assert during.used_memory >= before.reading.used_memory + (256 << 20)
    assert len(during.processes) > len(before.reading.processes)


@pytest.mark.parametrize("user", USERS)
def test_a_sandboxed_job_computes_on_its_lease_and_its_memory_is_measured(project, user):
    project.use_sandbox(user)
    project.show_devices()
    project.write("hold.py", HOLD_A_GPU)
    steps = f"""
        - uses: actions/checkout@v4
        - run: sleep 5 | {sys.executable} hold.py >> "$TRACE"
    """
    project.workflow(job(steps).replace("self-hosted", "nvidia"))
    assert project.run().trace == ["1"]
    assert project.last_run()["jobs"][0]["devices"][0]["peak_memory"] >= 256 << 20
    assert project.run_steps(steps).trace == ["0"]


def test_the_environment_report_has_the_gpu_and_its_driver(project):
    project.show_devices()
    report = project.hotlap("env").out
    assert gpus()[0].model in report and nvidia_library.probe().versions["nvidia"] in report
