"""What containers are given. This Docker has no GPU, so those options are checked as text."""

import os
import re
import shlex
import signal
import stat

import pytest
from msgspec.structs import replace

from hotlap.devices.model import Device, DeviceInventory
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.inside.docker.devices import narrow_devices
from hotlap.sandbox.inside.docker.options import read_run_arguments
from tests.docker import uses_docker
from tests.project import job, wait_for

NVIDIA = [Device("cuda", f"GPU-{n}", n, nodes=(f"/dev/nvidia{n}",)) for n in range(4)]
AMD = [Device("rocm", str(n), n, nodes=(f"/dev/dri/renderD{128 + n}",)) for n in range(4)]
BOTH = """--gpus '"device=GPU-2,GPU-3"' --env NVIDIA_VISIBLE_DEVICES=GPU-2,GPU-3"""
LISTED = "--env NVIDIA_VISIBLE_DEVICES=GPU-2,GPU-3"
NONE = "--env NVIDIA_VISIBLE_DEVICES=void"


def narrowed(options, machine, lease, tmp_path, **more):
    inventory = DeviceInventory(
        tuple(machine), tuple(node for one in machine for node in one.nodes)
    )
    arguments, notes = read_run_arguments([*shlex.split(options), "image", "--gpus", "all"]), []
    narrow_devices(
        arguments, JobDevices(lease, inventory, tmp_path).for_containers(), notes.append, **more
    )
    assert arguments.operands == ["image", "--gpus", "all"]
    return shlex.join(arguments.option_words()), notes


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--gpus all", BOTH),
        ("--gpus=all", BOTH),
        ("--gpus 8", BOTH),
        ("""--gpus '"device=0,1"'""", BOTH),
        ("--gpus device=0,1", BOTH),
        ("-e NVIDIA_VISIBLE_DEVICES=all", BOTH),
        ("--gpus device=1", """--gpus '"device=GPU-3"' --env NVIDIA_VISIBLE_DEVICES=GPU-3"""),
        ("--gpus count=1", """--gpus '"device=GPU-2"' --env NVIDIA_VISIBLE_DEVICES=GPU-2"""),
        ("--gpus device=GPU-0", NONE),
        ("""--gpus 'all,"capabilities=compute,utility"'""", f"""--gpus '"device=GPU-2,GPU-3","capabilities=compute,utility"' {LISTED}"""),
        ("--runtime=nvidia", f"--runtime nvidia {LISTED}"),
        ("--runtime nvidia --gpus all", f"--runtime nvidia {BOTH}"),
        ("--device nvidia.com/gpu=all", f"--device nvidia.com/gpu=GPU-2 --device nvidia.com/gpu=GPU-3 {LISTED}"),
        ("--device /dev/nvidia0 --device /dev/nvidiactl", f"--device /dev/nvidiactl --device /dev/nvidia2 --device /dev/nvidia3 {LISTED}"),
        ("--rm --device /dev/fuse", f"--rm --device /dev/fuse {NONE}"),
    ],
)  # fmt: skip
def test_nvidia_options_are_narrowed_to_the_lease(options, expected, tmp_path):
    assert narrowed(options, NVIDIA, NVIDIA[2:], tmp_path)[0] == expected


@pytest.mark.parametrize(
    "dri", ["/dev/dri", "/dev/dri/", "/dev/dri:/dev/dri", "/dev/dri/renderD128"]
)
def test_amd_options_are_narrowed_and_the_devices_renumbered(dri, tmp_path):
    options = f"-e HIP_VISIBLE_DEVICES=3 --device=/dev/kfd --device {dri}"
    expected = f"-e HIP_VISIBLE_DEVICES=0 --device /dev/kfd --device /dev/dri/renderD131 {NONE}"
    assert narrowed(options, AMD, AMD[3:], tmp_path)[0] == expected


NUMBERED = [replace(device, listed_as=str(device.index)) for device in NVIDIA]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--gpus device=2,3", BOTH),
        ("--gpus device=3", """--gpus '"device=GPU-3"' --env NVIDIA_VISIBLE_DEVICES=GPU-3"""),
        ("-e CUDA_VISIBLE_DEVICES=2,3 --gpus all", f"-e CUDA_VISIBLE_DEVICES=0,1 {BOTH}"),
        ("-e CUDA_VISIBLE_DEVICES=3 --gpus all", f"-e CUDA_VISIBLE_DEVICES=1 {BOTH}"),
        ("-e CUDA_VISIBLE_DEVICES=0 --privileged --gpus all", f"-e CUDA_VISIBLE_DEVICES=GPU-2 --privileged {BOTH}"),
    ],
)  # fmt: skip
def test_the_jobs_own_numbers_mean_the_same_cards_in_a_container(options, expected, tmp_path):
    assert narrowed(options, NUMBERED, NUMBERED[2:], tmp_path)[0] == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--gpus all", "0,1"), ("--gpus device=1", "0"), ("--privileged", "GPU-2,GPU-3")],
)
def test_a_jobs_container_is_told_names_that_fit_what_it_sees(options, expected, tmp_path):
    devices = JobDevices(NUMBERED[2:], DeviceInventory(tuple(NUMBERED)), tmp_path, True)
    arguments = read_run_arguments(shlex.split(options))
    narrow_devices(arguments, devices.for_containers(), print, by_default=True)
    assert devices.container_env(arguments)["CUDA_VISIBLE_DEVICES"] == expected


def test_a_jobs_container_that_names_no_device_gets_the_lease(tmp_path):
    assert narrowed("", NVIDIA, NVIDIA[2:], tmp_path, by_default=True) == (BOTH, [])


def test_without_a_lease_a_container_gets_nothing_and_the_job_is_told(tmp_path):
    words, notes = narrowed("--gpus all --privileged", NVIDIA, [], tmp_path)
    assert words == f"--privileged {NONE}"
    assert "--privileged can reach devices outside" in notes[0] and "`--gpus all`" in notes[1]


def test_numbers_as_ids_are_narrowed_once_through_nested_leases(project):
    """A script that prints its arguments stands in for docker."""
    project.write("hotlap.toml", "".join(f'[[devices]]\nid = "{n}"\n' for n in range(4)))
    tool = project.write("../bin/docker", '#!/bin/sh\ncase "$*" in run*) echo "$*";; esac')
    env = {"PATH": f"{tool.parent}:{project.env['PATH']}", "CUDA_VISIBLE_DEVICES": "1,2"}
    outer = ["lease", "--devices", 2]
    own_list = project.hotlap(*outer, "docker", "run", "--gpus", '"device=1,2"', "x", env=env)
    assert '"device=1,2"' in own_list.out
    inner = [*project.command, "lease", "docker", "run", "--gpus", "all", "x"]
    assert '"device=1"' in project.hotlap(*outer, *inner, env=env).out


@pytest.fixture
def box(project, docker):
    """Two device nodes that containers do not have by default stand in for accelerators."""
    folder = project.shared / "dev"
    folder.mkdir()
    for number in (0, 1):
        os.mknod(folder / f"accel{number}", stat.S_IFCHR | 0o666, os.makedev(1, 5))
    tables = (
        f'[[devices]]\nkind = "npu"\nid = "{n}"\nnodes = ["{folder}/accel{n}"]\n' for n in (0, 1)
    )
    project.write("hotlap.toml", "".join(tables))
    project.nodes = folder
    return project


def is_held(project):
    return any(one["holder"] for one in project.hotlap("devices", "--json").json["devices"])


@uses_docker
def test_containers_get_only_the_leased_node(box):
    look = f"echo has $(ls {box.nodes})"
    script = f"docker run --rm --device {box.nodes} busybox sh -c '{look}'"
    for text in (job(f"- run: {script}"), job(f"- run: {look}", container="busybox")):
        box.workflow(text.replace("self-hosted", "npu"))
        assert "] has accel0\n" in box.run().out
    assert box.hotlap("lease", "--kind", "npu", "sh", "-c", script).out == "has accel0\n"


@uses_docker
@pytest.mark.parametrize("isolation", ["sandbox", "none"])
def test_a_killed_runs_containers_end_before_its_lease_does(box, docker, isolation):
    steps = '- run: docker run -d busybox sleep 500; echo up >> "$TRACE"; sleep 500'
    box.workflow(job(steps).replace("self-hosted", "npu"))
    run = box.start_run("--isolation", isolation)
    wait_for(lambda: box.trace)
    count = f"docker -H {docker.host} ps -q | wc -l"
    waiting = box.start("lease", "--kind", "npu", "--devices", 2, "sh", "-c", count)
    wait_for(lambda: box.hotlap("devices", "--json").json["queue"])
    run.send_signal(signal.SIGKILL)
    assert box.finish(waiting).out == "0\n"
    box.hotlap("gc")


@uses_docker
def test_a_commands_lease_lasts_as_long_as_its_container(box, docker):
    script = f"echo $(docker run -d --rm busybox sleep 500) > {box.trace_file}; sleep 500"
    front = box.start("lease", "--kind", "npu", "sh", "-c", script)
    (container,) = wait_for(lambda: box.trace)
    os.killpg(front.pid, signal.SIGKILL)
    assert is_held(box)
    docker("rm", "-f", container)
    wait_for(lambda: not is_held(box))


@uses_docker
@pytest.mark.parametrize("image", ["busybox", "debian"])
def test_hotlap_works_in_a_jobs_container(box, debian_image, image):
    steps = """
        - run: |
            hotlap lease -- sh -c 'echo "leased $ASCEND_RT_VISIBLE_DEVICES"'
            hotlap env
            hotlap assert env no-such-package || echo "refused with $?"
    """
    box.workflow(job(steps, container=image).replace("self-hosted", "npu"))
    out = box.run().out
    assert "] leased 0\n" in out and "] refused with 1\n" in out
    assert re.search(r"devices +1 +2\n", box.hotlap("env", "--diff", "last").out)
