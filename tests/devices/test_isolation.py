"""Which cards a job's programs reach. `gpu_box` stands in for the cards and their driver."""

import sys

import pytest

from hotlap.sandbox.cgroup_tree import groups_of
from hotlap.sandbox.devices import narrow_device_lists
from tests.devices import gpu_box
from tests.project import USERS, job, needs, wait_for

pytestmark = needs("cc")


def beside_a_lease_of_the_first_card(project):
    hold = f'cards >> "{project.trace_file}"; exec sleep 600'
    holder = project.start("lease", "sh", "-c", hold)
    assert wait_for(lambda: project.trace) == ["GPU-0"]
    return holder


def run_on(project, label, script, *arguments):
    project.write("script.sh", script)
    steps = '- uses: actions/checkout@v4\n- run: sh -e script.sh >> "$TRACE"'
    project.workflow(job(steps).replace("self-hosted", label))
    return project.run(*arguments)


@pytest.mark.parametrize("user", USERS)
def test_a_job_reaches_only_its_lease_whatever_becomes_of_its_list(project, user):
    gpu_box.install(project, user)
    holder = beside_a_lease_of_the_first_card(project)
    script = f"""
        echo $CUDA_VISIBLE_DEVICES; cards
        CUDA_VISIBLE_DEVICES=0 cards  # as `deepspeed --num_gpus 1` does
        env -u CUDA_VISIBLE_DEVICES cards
        hotlap lease cards
        cat /dev/nvidia0 2>&1 | grep -o 'No such file'  # ROCr skips a GPU on that error.
        {sys.executable} -c 'import os; os.openpty()'; echo > /dev/shm/file; cat /dev/null
    """
    try:
        trace = run_on(project, "t4-2", script).trace
        unsandboxed = run_on(
            project, "t4-2", "echo $CUDA_VISIBLE_DEVICES; cards", "--isolation", "none"
        )
    finally:
        holder.terminate()
        holder.wait(60)
    assert trace == ["0,1", "GPU-1 GPU-2", "GPU-1", "GPU-1 GPU-2", "GPU-1", "No such file"]
    assert unsandboxed.trace == ["1,2", "GPU-1 GPU-2"]


@pytest.mark.parametrize("user", USERS)
def test_a_job_without_a_lease_reaches_no_card(project, user):
    gpu_box.install(project, user)
    assert run_on(project, "ubuntu-latest", "env -u CUDA_VISIBLE_DEVICES cards").trace == ["none"]


def test_root_cannot_make_another_cards_node_even_on_purpose(project):
    gpu_box.install(project, "root")
    script = f"""
        for minor in {gpu_box.MINORS[0]} {gpu_box.MINORS[1]}; do
            mknod /tmp/$minor c 1 $minor && echo made || echo refused
        done
        grep -o 'hotlap-devices-.*' /proc/self/cgroup
    """
    *trace, group = run_on(project, "t4", script).trace
    assert trace == ["made", "refused"]
    assert not any((parent / group).exists() for parent in groups_of("self").values())


def test_a_device_whose_nodes_are_unknown_keeps_its_number_among_all_the_cards(project):
    gpu_box.install(project, "root")
    project.write("../driver/nvidia-smi", "#!/bin/sh\nexit 9")
    project.write("hotlap.toml", '[[devices]]\nid = "2"')
    assert run_on(project, "gpu", "cards").trace == ["GPU-2"]


def test_nvidia_uvm_is_loaded_before_the_sandbox_or_else_the_fix_is_named(project):
    gpu_box.install(project, "root", has_uvm=False)
    outcome = run_on(project, "t4", "cards")
    assert outcome.trace == ["none"] and "nvidia-modprobe -u -c=0" in outcome.out
    project.env["CAN_LOAD_UVM"] = "yes"  # Jobs do not get it.
    outcome = run_on(project, "t4", "cards")
    assert outcome.trace == ["GPU-0"] and "nvidia-modprobe" not in outcome.out


@pytest.mark.parametrize(
    ("own", "cards"),
    [
        ({}, "4,5,6"),
        ({"ROCR": "1,2"}, "5,6"),
        ({"HIP": "1"}, "5"),
        ({"CUDA": "0"}, "4"),
        ({"ROCR": "1,2", "HIP": "1"}, "6"),
    ],
)
def test_a_workflows_own_amd_lists_become_one_list_within_the_lease(own, cards):
    lease = {"HIP_VISIBLE_DEVICES": "4,5,6", "CUDA_VISIBLE_DEVICES": "4,5,6"}
    wanted = lease | {f"{name}_VISIBLE_DEVICES": text for name, text in own.items()}
    assert narrow_device_lists(wanted, lease, pytest.fail) == dict.fromkeys(lease, cards)


def test_a_workflow_cannot_reorder_the_cards_that_its_numbers_name():
    lease = {"CUDA_VISIBLE_DEVICES": "2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert (
        narrow_device_lists(lease | {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, lease, print) == lease
    )
