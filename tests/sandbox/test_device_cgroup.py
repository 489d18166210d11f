"""Harmless character devices stand in for accelerators. The cgroups are the kernel's."""

import os
import subprocess

import pytest

from hotlap.sandbox import device_cgroup
from hotlap.sandbox.cgroup_tree import groups_of, remove_group


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_each_version_of_cgroups_that_is_here_refuses_only_the_denied_devices():
    versions = groups_of("self").keys() & device_cgroup.HIERARCHIES
    assert versions
    script = "read _; for node in zero full random; do head -c 1 /dev/$node 2>&1 > /dev/null; done"
    denied = device_cgroup.device_numbers(["/dev/zero", "/dev/random", "/dev/absent"])
    for hierarchy in versions:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            ["sh", "-c", script], text=True, env={"PATH": os.defpath}, **pipes
        ) as job:
            group = device_cgroup.confine(job.pid, denied, hierarchy)
            zero, random = job.communicate("\n")[0].splitlines()
        remove_group(group)
        assert "/dev/zero" in zero and "/dev/random" in random and "not permitted" in zero
        assert not group.exists()
