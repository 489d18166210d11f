"""`hotlap env` and `hotlap assert env`, in a real Python whose packages the tests write."""

import ast
import codecs
import json
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

from hotlap.checks.environment.inspection import find_mismatches
from hotlap.checks.environment.report import Accelerator, Component
from tests.project import processes_with, wait_for
from tests.shared import ROOT

SEGFAULT = "import ctypes\nctypes.string_at(0)\n"
TORCH = """
from types import SimpleNamespace as Names
__version__ = {version!r}
version = Names(cuda={cuda!r}, hip={hip!r})
cuda = Names(is_available=lambda: False)
backends = Names(openmp=Names(is_available=lambda: {openmp}))
"""
NVIDIA_SMI = """#!/bin/sh
echo '<nvidia_smi_log><driver_version>470.82.01</driver_version><cuda_version>11.4</cuda_version>
<gpu id="0"><product_name>Tesla T4</product_name><uuid>GPU-1</uuid><minor_number>0</minor_number>
<fb_memory_usage><total>15360 MiB</total><used>0 MiB</used></fb_memory_usage></gpu></nvidia_smi_log>'
"""


class Python:
    """An empty environment, first on the project's PATH."""

    def __init__(self, project):
        self.root = project.shared / "python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.root], check=True)
        self.packages = next(self.root.glob("lib/*/site-packages"))
        project.env["PATH"] = f"{self.root}/bin:{project.env['PATH']}"
        for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CC", "CXX", "PYTHONPATH"):
            project.env.pop(name, None)

    def install(self, name, version, code=""):
        (self.packages / f"{name}.py").write_text(textwrap.dedent(code))
        record = self.packages / f"{name}-0.dist-info"
        record.mkdir(exist_ok=True)
        (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    def install_torch(self, version="2.1.2+cu124", cuda="12.4", hip=None, openmp=True):
        self.install("torch", version, TORCH.format(**locals()))

    def add_program(self, name, text):
        (self.root / "bin" / name).write_text(text)
        (self.root / "bin" / name).chmod(0o755)

    def add_nvcc(self, release):
        text = f"Cuda compilation tools, release {release}, V{release}.131"
        self.add_program("nvcc", f"#!/bin/sh\necho '{text}'\n")


@pytest.fixture
def python(project):
    return Python(project)


def report(project, *arguments, env=None):
    outcome = project.hotlap("env", "--json", *arguments, env=env)
    assert outcome.status == 0, outcome.text
    return outcome.json


def holding(project, *assertions):
    outcome = project.hotlap("assert", "env", "--json", *assertions)
    held = [one["assertion"] for one in outcome.json["assertions"] if one["holds"]]
    assert outcome.status == (0 if len(held) == len(assertions) else 1)
    return held


def test_real_torch_and_onnx_runtime(project, frameworks):
    project.show_devices()
    project.env["PATH"] = f"{frameworks}:{project.env['PATH']}"
    ask = "import torch, onnxruntime as o; print(torch.__version__, torch.version.cuda, o.__version__)"
    torch, cuda, runtime = subprocess.check_output(
        [frameworks / "python", "-c", ask], text=True
    ).split()
    project.write("hotlap.toml", '[[devices]]\nid = "0"\nmodel = "Tesla V100"\n')
    found = report(project)
    parts = found["components"]
    assert (parts["torch"]["status"], parts["torch"]["version"]) == ("ok", torch)
    assert parts["torch"]["facts"].get("cuda", "None") == cuda
    assert (parts["onnxruntime"]["status"], parts["onnxruntime"]["version"]) == ("ok", runtime)
    assert "CPU" in parts["onnxruntime"]["facts"]["providers"]
    cpu_builds = [text.split()[0] for text in found["warnings"] if "is a CPU build" in text]
    # Which build of torch an index serves under the plain version is its own choice.
    assert cpu_builds == ["torch"] * (cuda == "None") + ["onnxruntime"]
    true = ["torch==2.13.*", "openmp", "onnxruntime>=1.17", "Jinja2"]
    assert holding(project, *true, "torch==2.1.*", "cuda==9.2", "rocm") == true


def test_broken_installs_are_findings(project, python):
    python.install("torch", "2.1.0", SEGFAULT)
    python.install("jax", "0.4.1", "raise ImportError('libcudnn.so.8: cannot open\\nthe file')")
    python.install("paddle", "2.6.0", "import os\nos._exit(0)")
    python.install("deepspeed", "0.14.0", "raise SystemExit('no accelerator')")
    python.install("torch_xla", "2.1.0", "import atexit, os\natexit.register(os.abort)")
    python.install("transformers", "4.40.0", "import os\nos.write(1, b'\\xff' * 10**7 + b'\\n{hi')")
    parts = report(project)["components"]
    broken = {name for name, one in parts.items() if one["status"] == "broken"}
    assert broken == {"torch", "jax", "paddle", "deepspeed", "torch_xla"}
    assert parts["torch"]["version"] == "2.1.0"
    assert parts["torch"]["remark"].startswith("crashed with SIGSEGV at /")
    assert parts["jax"]["remark"] == "ImportError: libcudnn.so.8: cannot open the file"
    assert parts["paddle"]["remark"] == "ended without an answer"
    assert parts["deepspeed"]["remark"] == "SystemExit: no accelerator"
    assert "SIGABRT" in parts["torch_xla"]["remark"]
    assert parts["transformers"]["remark"] == "prints when it is loaded: {hi"
    assert parts["onnxruntime"]["status"] == "missing"
    assert "2.1.0 broken" in project.hotlap("env").out
    assert holding(project, "torch", "cuda", "openmp", "transformers") == ["transformers"]


def hang_with_a_child(project, python):
    marker = f"{project.scratch}/sleeper"
    child = [sys.executable, "-c", "import time; time.sleep(600)", marker]
    python.install("jax", "0.4.1", f"import subprocess\nsubprocess.run({child})")
    return marker


def test_a_hanging_import_is_ended_with_its_children(project, python):
    marker = hang_with_a_child(project, python)
    jax = report(project, "--timeout", "5")["components"]["jax"]
    assert jax["status"] == "broken" and "no answer in 5 s" in jax["remark"]
    wait_for(lambda: not processes_with(marker))


def test_an_interrupt_ends_the_probes(project, python):
    marker = hang_with_a_child(project, python)
    process = project.start("env")
    wait_for(lambda: processes_with(marker))
    process.send_signal(signal.SIGINT)
    assert project.finish(process).status == 130
    wait_for(lambda: not processes_with(marker))


def test_probes_run_side_by_side(project, python):
    for name, other in (("deepspeed", "transformers"), ("transformers", "deepspeed")):
        meet = f"import os, time\nopen('{name}.up', 'w')\nwhile not os.path.exists('{other}.up'): time.sleep(0.01)"
        python.install(name, "1.0", meet)
    parts = report(project)["components"]
    assert parts["deepspeed"]["status"] == parts["transformers"]["status"] == "ok"


def test_outside_a_repository_and_beside_a_frameworks_source(project, python):
    shutil.rmtree(project.root / ".git")
    project.write("torch/__init__.py", "raise ImportError('not built')")
    (python.packages / "jax").mkdir()
    parts = report(project)["components"]
    assert parts["python"]["facts"]["path"] == f"{python.root}/bin/python"
    assert parts["torch"]["status"] == parts["jax"]["status"] == "missing"


def test_a_machine_with_nothing_on_path(project, python):
    parts = report(project, env={"PATH": str(project.shared)})["components"]
    assert {parts[name]["status"] for name in ("python", "torch", "cc", "openmp")} == {"missing"}
    parts = report(project, "--python", python.root, env={"PATH": str(project.shared)})[
        "components"
    ]
    assert parts["python"]["status"] == "ok"


def test_the_probe_is_written_for_python_3_8():
    ast.parse((ROOT / "src/hotlap/checks/inside/probe.py").read_text(), feature_version=(3, 8))


def test_compilers_and_openmp(project, python):
    parts = report(project, env={"CC": "env gcc"})["components"]
    version = subprocess.check_output(["gcc", "-dumpfullversion"], text=True).strip()
    assert (parts["cc"]["version"], parts["cc"]["facts"]["family"]) == (version, "gcc")
    assert parts["openmp"]["status"] == "ok" and float(parts["openmp"]["version"]) >= 4.5
    apple = (
        '#!/bin/sh\n[ "$1" = --version ] && echo "Apple clang version 15.0.0 (clang-1500.3.9.4)"\n'
    )
    python.add_program("cc", apple)
    python.add_program("hipcc", "#!/bin/sh\necho 'HIP version: 6.1.40091-a8dbc0c19'\n")
    parts = report(project, env={"CXX": "no-such-compiler"})["components"]
    assert (parts["cc"]["version"], parts["hipcc"]["version"]) == ("15.0.0", "6.1.40091")
    assert (parts["openmp"]["status"], parts["cxx"]["status"]) == ("missing", "broken")


def test_an_old_driver_and_another_toolkit_are_warned_of(project, python):
    python.add_program("nvidia-smi", NVIDIA_SMI)
    python.add_nvcc("11.4")
    python.install_torch()
    text = project.hotlap("env").out
    assert "1 x Tesla T4 (cuda, 15 GiB)" in text
    assert "torch is built for CUDA 12.4, but driver 470.82.01 runs at most CUDA 11.4" in text
    assert "nvcc is 11.4.131 but torch is built for CUDA 12.4, so CUDA extensions will not" in text
    true = ["devices", "devices==1", "driver>=470", "nvcc==11.4"]
    assert holding(project, *true, "devices>=2", "driver>=525.60.13") == true


@pytest.mark.parametrize(
    ("facts", "driver", "kind", "warning"),
    [
        ({"build": "cpu"}, "12.2", "cuda", "is a CPU build"),
        ({"build": "cpu"}, "", "", None),
        ({"build": "cpu"}, "", "tpu", None),
        ({"build": "cuda", "cuda": "12.4", "gpus": "0"}, "", "rocm", "AMD GPUs"),
        ({"build": "cuda", "cuda": "12.4", "gpus": "0"}, "", "", None),
        ({"build": "cuda", "cuda": "12.4"}, "12.0", "cuda", None),
        ({"build": "cuda", "cuda": "11.8"}, "12.0", "cuda", None),
        ({"build": "cuda", "cuda": "10.2"}, "10.1", "cuda", "update the driver"),
        ({"build": "cuda", "cuda": "13.0", "gpus": "0"}, "12.8", "cuda", "update the driver"),
        ({"build": "cuda", "cuda": "13.0", "gpus": "1"}, "12.8", "cuda", None),
        ({"build": "cuda", "cuda": "12.4", "gpus": "0"}, "12.0", "cuda", "can use none"),
    ],
)
def test_a_build_against_the_machine(facts, driver, kind, warning):
    parts = {
        "torch": Component("ok", "2", facts),
        "driver": Component("ok", "1", {"cuda": driver}),
    }
    found = list(find_mismatches(parts, [Accelerator(kind, "0")] if kind else []))
    assert [warning in text for text in found] == [True] if warning else not found


@pytest.mark.parametrize(("size", "warnings"), [("64 MiB", 1), ("1024 MiB", 0)])
def test_small_shared_memory(size, warnings):
    assert len(list(find_mismatches({"shm": Component("ok", "", {"size": size})}, []))) == warnings


def test_assertions_are_about_torchs_build(project, python):
    python.add_nvcc("11.8")
    python.install_torch()
    true = [
        "torch==2.1.*",
        "torch==2.1.2",
        "cuda==12.4",
        "cuda==12",
        "cuda>=12.1,<13",
        "openmp",
        "python>=3.11",
    ]
    false = ["torch==2.10.*", "cuda==12.1", "cuda==11.8", "cuda==1", "cuda!=12", "rocm"]
    assert holding(project, *true) == holding(project, *true, *false) == true
    assert "write 'torch==2.1.*'" in project.hotlap("assert", "env", "torch==2.1").out
    python.install_torch("2.5.0a0+git1234", cuda=None, hip="6.1.40091-a8d", openmp=False)
    true = ["torch==2.5.*", "torch>=2.4", "rocm==6.1"]
    assert holding(project, *true, "cuda", "openmp") == true


def test_without_torch_assertions_are_about_the_toolchain(project, python):
    python.add_nvcc("11.8")
    assert holding(project, "cuda==11.8", "openmp", "cuda==12.4", "torch") == [
        "cuda==11.8",
        "openmp",
    ]


def test_an_assertion_runs_only_the_probes_it_needs(project, python):
    python.install_torch()
    python.install("my_kernels", "1.2", "open('touched', 'w')")
    python.install("jax", "1.2", "open('touched', 'w')")
    for program in ("nvcc", "nvidia-smi", "cc"):
        python.add_program(program, "#!/bin/sh\ntouch touched\n")
    true = ["My.Kernels==1.2", "cuda", "openmp"]
    assert holding(project, *true, "my-kernels>2", "absent") == true
    assert not (project.root / "touched").exists()


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["plain", "bom", "powershell"],
)
def test_diff_against_a_file(project, python, encode):
    python.install_torch()
    project.write("saved.json", encode(project.hotlap("env", "--json").out))
    assert project.hotlap("env", "--diff", "saved.json").out.startswith(
        "Nothing differs from saved.json."
    )
    python.install_torch("2.2.0", cuda="12.1")
    python.install("jax", "0.4.1", SEGFAULT)
    (comparison,) = report(project, "--diff", "saved.json")["comparisons"]
    assert [tuple(one.values()) for one in comparison["differences"]] == [
        ("torch", "2.1.2+cu124", "2.2.0"),
        ("torch.cuda", "12.4", "12.1"),
        ("jax", "missing", "0.4.1 (broken)"),
    ]


def test_diff_against_a_run(project, python):
    python.install_torch()
    python.install("jax", "0.4.1", "import os\nraise OSError('refused ' + os.getenv('TOKEN', ''))")
    project.workflow("""
        on: push
        jobs:
          whole:
            runs-on: self-hosted
            env: {TOKEN: "${{ secrets.TOKEN }}"}
            steps: [run: hotlap env, run: hotlap assert env openmp]
          gate:
            runs-on: self-hosted
            steps: [run: hotlap assert env torch==9]
    """)
    project.run("-s", "TOKEN=hunter2-hunter2", status=1)
    kept = "".join(file.read_text() for file in project.home.glob("runs/*/environment-*"))
    assert "refused ***" in kept and "hunter2" not in kept
    assert project.hotlap("artifacts", "--json").json == []
    python.install_torch("2.2.0")
    by_job = {one["against"]: one for one in report(project, "--diff", "last")["comparisons"]}
    whole, gate = by_job["run 1, job whole"], by_job["run 1, job gate"]
    changed = {"name": "torch", "before": "2.1.2+cu124", "now": "2.2.0"}
    assert changed in whole["differences"] and not whole["not_compared"]
    assert gate["differences"] == [changed] and "jax" in gate["not_compared"]
    text = project.hotlap("env", "--diff", "1", "-j", "gate").out
    assert "Differs from run 1, job gate" in text and "whole" not in text
    assert 'did you mean "gate"' in project.hotlap("env", "--diff", "1", "-j", "gat").err


@pytest.mark.parametrize(
    "make", ["echo '{}' >", "mkfifo", "mkdir", "ln -s $VALID", "truncate -s 1G"]
)
def test_what_is_no_report_is_not_kept(project, make):
    valid = project.shared / "valid.json"
    valid.write_text(json.dumps({"format": 1, "components": {}}))
    step = f'- run: {make} "$HOTLAP_JOB_DIR/environment.json"'
    assert (
        "did not keep the environment report"
        in project.run_steps(step, "--env", f"VALID={valid}").text
    )
    outcome = project.hotlap("env", "--diff", "last")
    assert outcome.status == 2 and "run 1 has no environment report" in outcome.err


def test_inside_a_job_the_store_stays_closed(project, python):
    env = {"HOTLAP_JOB_DIR": str(project.shared)}
    assert report(project, env=env) == json.loads((project.shared / "environment.json").read_text())
    outcome = project.hotlap("env", "--diff", "last", env=env)
    assert outcome.status == 2 and "a job cannot read other runs" in outcome.err
    outcome = project.hotlap("assert", "env", "python", env={"HOTLAP_JOB_DIR": "gone"})
    assert outcome.status == 0 and "will not keep this report" in outcome.err
    assert not project.home.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an environment report"),
        (b"[1]", "not an environment report"),
        (b'{"format": 2, "components": {}}', "not an environment report"),
        (b'{"format": 1, "comp', "not an environment report"),
        (b"\x89PNG\xff", "not UTF-8"),
    ],
)
def test_a_file_that_is_no_report(project, content, message):
    project.write("saved.json", content)
    outcome = project.hotlap("env", "--diff", "saved.json")
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env --diff absent.json", 'there is no file "absent.json"'),
        ("env --diff .", "cannot read this file"),
        ("env --diff 7", 'there is no run "7"'),
        ("env --diff last", "there are no runs yet"),
        ("env --job a", "--job needs --diff"),
        ("env --python nowhere", 'there is no Python at "nowhere"'),
        ("env --timeout nan", "above 0"),
        ("assert env", "Missing argument"),
        ("assert env torch=2.1", "is not an assertion"),
        ("assert env torch[cuda]", "more than a name and versions"),
        ("assert env openmp>=4", "write only openmp"),
    ],
)
def test_bad_arguments(project, arguments, message):
    outcome = project.hotlap(*arguments.split())
    assert outcome.status == 2 and message in outcome.err
