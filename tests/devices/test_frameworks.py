"""DeepSpeed's and verl's own code reads the lists that jobs get.

Neither can be imported without PyTorch, so the functions are taken out of their files.
"""

import ast
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import uv

from hotlap.devices import visible
from hotlap.devices.model import Device


def lease(kind):
    return [Device(kind, f"GPU-{n}f", n, nodes=(f"/dev/gpu{n}",), listed_as=str(n)) for n in (2, 3)]


@pytest.fixture(scope="module")
def function_of(package_index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", folder, "deepspeed==0.16.9", "verl==0.5.0"], check=True)

    def load(file, name):
        tree = ast.parse((folder / file).read_bytes())
        (found,) = (node for node in ast.walk(tree) if getattr(node, "name", "") == name)
        found.returns, names = None, {"os": os, "SLOT_LIST_START": ":", "SLOT_SEP": ","}
        exec(ast.unparse(found), names)
        return names[name]

    return load


def test_deepspeeds_launcher_reads_a_lease_as_its_slots(function_of):
    parse = function_of("deepspeed/launcher/runner.py", "parse_node_config")
    for alone, slots in ((True, [0, 1]), (False, [2, 3])):
        listed = visible.variables(lease("cuda"), alone=alone)["CUDA_VISIBLE_DEVICES"]
        assert parse(f"localhost:{listed}") == ("localhost", slots)
    with pytest.raises(ValueError, match="GPU-2f"):
        parse("localhost:GPU-2f")


@pytest.mark.parametrize("kind", ["cuda", "rocm"])
def test_a_verl_worker_keeps_its_lease(function_of, monkeypatch, kind):
    set_up = function_of("verl/single_controller/base/worker.py", "_setup_env_cuda_visible_devices")
    ray = SimpleNamespace(ray_noset_visible_devices=lambda: False)
    monkeypatch.setitem(sys.modules, "verl.utils.ray_utils", ray)
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", env := visible.variables(lease(kind), alone=False))
        set_up(None)
        assert env["CUDA_VISIBLE_DEVICES"] == "2,3"
        env["ROCR_VISIBLE_DEVICES"] = "2,3"
        with pytest.raises(ValueError, match="ROCR_VISIBLE_DEVICES"):
            set_up(None)
