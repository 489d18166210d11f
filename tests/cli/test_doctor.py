"""`gpu_box` stands in for the GPUs, and scripts for the programs that are to be found faulty."""

import os

import pytest

from tests.devices import gpu_box
from tests.project import USERS, needs, wait_for


def checks(project, status):
    outcome = project.hotlap(
        "doctor", "--json", env={"DOCKER_HOST": f"unix://{project.scratch}/none"}
    )
    assert outcome.status == status, outcome.text
    return {one["name"]: one for one in outcome.json["checks"]}


@needs("cc")
@pytest.mark.parametrize("user", USERS)
def test_each_free_gpu_is_tried_under_its_own_lease(project, user):
    gpu_box.install(project, user)
    project.env["CUDA_FULL_CARD"] = "2"
    holder = project.start("lease", "sh", "-c", f'echo >> "{project.trace_file}"; exec sleep 600')
    try:
        wait_for(lambda: project.trace)
        found = checks(project, 1)
    finally:
        holder.terminate()
        holder.wait(60)
    assert {
        found[name]["status"]
        for name in ("SQLite", "state folder", "sandbox", "writable system", "git")
    } == {"ok"}
    assert not os.path.exists("/etc/hotlap-doctor")
    assert found["network"]["status"] == "ok"
    assert user != "root" or found["cgroups"]["status"] == "ok"
    assert found["cgroups"]["status"] == "ok" or "not enforced" in found["cgroups"]["found"]
    held, well, full = (found[f"cuda GPU-{n}"] for n in range(3))
    assert (held["status"], well["status"], full["status"]) == ("skipped", "ok", "failed")
    assert well["found"] == "allocated memory on GPU-1"
    assert "cuMemAlloc_v2 gave CUDA_ERROR_OUT_OF_MEMORY" in full["found"] and full["fix"]


def test_faulty_programs_and_a_damaged_database_each_have_a_consequence_and_a_fix(project):
    scripts = {
        "git": "exit 0",
        "node": "echo v18.19.0",
        "docker": "echo permission denied >&2; exit 1",
    }
    for name, script in scripts.items():
        folder = project.write(f"../bin/{name}", f"#!/bin/sh\n{script}").parent.resolve()
    project.write("../state/history.sqlite", "not a database " * 100)
    project.env |= {"PATH": str(folder), "HOME": str(project.scratch)}
    project.env.pop("NVM_DIR", None)
    (folder / "sh").symlink_to("/bin/sh")
    found = checks(project, 1)
    fixes = {"state folder": "HOTLAP_HOME", "git": "2.34", "Node.js": "20", "Docker": "usermod"}
    for name, fix in fixes.items():
        assert found[name]["consequence"] and fix in found[name]["fix"]

    project.write("../.nvm/versions/node/v24.1.0/bin/node", "#!/bin/sh\necho v24.1.0")
    node = checks(project, 1)["Node.js"]
    assert (node["status"], node["found"]) == ("ok", "v24.1.0")


@needs("unshare")
def test_a_fuse_device_that_cannot_be_opened_is_a_warning(project):
    project.use_sandbox("root")
    if not os.path.exists("/dev/fuse"):
        pytest.skip("needs /dev/fuse")
    assert checks(project, 0)["FUSE"]["status"] == "ok"
    forbid = 'mount --bind -o nodev /dev/fuse /dev/fuse && exec "$@"'
    project.prefix += ["unshare", "--mount", "sh", "-c", forbid, "sh"]
    fuse = checks(project, 0)["FUSE"]
    assert (fuse["status"], fuse["found"]) == ("warning", "/dev/fuse: Permission denied")
    assert "chmod 666 /dev/fuse" in fuse["fix"]


@needs("unshare")
def test_the_doctor_and_a_run_give_the_same_fix_for_a_refused_sandbox(project):
    """Where no more namespaces are allowed, on a machine whose files say "container"."""
    project.use_sandbox("root")
    forbid = "mount -t tmpfs none /run; touch /run/.containerenv; "
    forbid += 'echo 0 > /proc/sys/user/max_pid_namespaces; exec "$@"'
    project.prefix += ["unshare", "-Urm", "sh", "-ec", forbid, "sh"]
    found = checks(project, 1)
    assert found["sandbox"]["status"] == "failed" and "--privileged" in found["sandbox"]["fix"]
    assert found["git"]["status"] == "ok"
    assert found["sandbox"]["fix"] in project.run_steps("- run: echo", status=2).err
