"""Container jobs on GitHub's real runner, with a real Docker.

Stood in for: the registry, and NVIDIA's hook, which notes the cards that Docker asks it for.
"""

import os
import shutil

import pytest

from tests.docker import running_daemon
from tests.project import wait_for

pytestmark = pytest.mark.slow

NVIDIA_HOOK = r"""#!/bin/sh
bundle=$(sed 's/.*"bundle":"\([^"]*\)".*/\1/')
grep -o 'NVIDIA_VISIBLE_DEVICES=[^"]*' "$bundle/config.json" | tail -n 1 >> "$0.asked"
"""
SETTINGS = """
    [[runners]]
    labels = ["gpu"]
    devices = 2
    env = { FROM_SETTINGS = "yes" }
"""


@pytest.fixture(scope="module")
def gpu_daemon(tmp_path_factory):
    hook = tmp_path_factory.mktemp("nvidia") / "nvidia-container-runtime-hook"
    hook.write_text(NVIDIA_HOOK)
    hook.chmod(0o755)
    with running_daemon(os.environ | {"PATH": f"{hook.parent}:{os.environ['PATH']}"}) as daemon:
        daemon.asked_of_nvidia = hook.with_suffix(".asked")
        yield daemon


@pytest.fixture
def docker(gpu_daemon, box, project):
    real = shutil.which("docker")
    client = project.write("../bin/docker", f'#!/bin/sh\n[ "$1" = pull ] || exec {real} "$@"')
    project.env["PATH"] = f"{client.parent.resolve()}:{project.env['PATH']}"
    project.env["DOCKER_HOST"] = gpu_daemon.host
    project.declare_devices(4, SETTINGS)
    settings = project.write("../box.toml", "share-docker = true")
    box.start("--config", settings)
    return gpu_daemon


def container_job(github, script):
    container = {"image": "busybox", "options": "--gpus all"}
    return github.queue({"runs-on": "gpu", "container": container, "steps": [{"run": script}]})


@pytest.mark.xdist_group("gpu-docker")
def test_gpus_all_means_the_lease_and_hotlaps_commands_work_inside(docker, box, project, github):
    local = project.start("lease", "--devices", "2", "--", "sleep", "999")
    wait_for(box.holders)

    job = container_job(github, 'echo "has $CUDA_VISIBLE_DEVICES $FROM_IMAGE $FROM_SETTINGS"; hotlap devices; test -d $HOTLAP_JOB_DIR; mkdir owned-by-root')  # fmt: skip

    github.finished(job)
    local.terminate()
    project.finish(local)
    box.stop()
    assert "has GPU-2,GPU-3 yes yes" in job.log and "cuda  GPU-3" in job.log
    assert docker.asked_of_nvidia.read_text().split()[-1] == "NVIDIA_VISIBLE_DEVICES=GPU-2,GPU-3"
    assert docker.leftovers() == []
    assert project.last_run()["jobs"][0]["notes"] == []


@pytest.mark.xdist_group("gpu-docker")
def test_kill_9_leaves_no_container(docker, box, project, github):
    container_job(github, "touch started; sleep 999")
    wait_for(lambda: list(project.home.glob("work/*/runner/work/widgets/widgets/started")), 200)
    assert docker.leftovers()

    box.process.kill()

    wait_for(lambda: not docker.leftovers(), 200)
    assert box.holders() == []
