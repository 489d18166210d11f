"""`hotlap bench run` with real PyTorch, real models and real ONNX Runtime."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import needs

ROOT = Path(__file__).parents[3]
MODELS = """
    import ctypes
    import time
    import torch

    class Net(torch.nn.Module):
        def __init__(self, fault):
            super().__init__()
            self.fault = fault
            self.layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())

        def forward(self, x):
            y = self.layers(x)
            if self.fault == "breaks":
                torch._dynamo.graph_break()
            if self.fault == "gradient" and torch.compiler.is_compiling():
                y = y + (y - y.detach()) * 0.02
            if self.fault == "rounds" and y.dtype != torch.float64:
                y = y * 1.01
            if self.fault == "full":
                torch.empty(1 << 60, dtype=torch.uint8)
            if self.fault == "waits":
                time.sleep(0.05)
            return {"y": y.tanh(), "best": [y.argmax()]}

    class OnAnEdge(torch.nn.Module):
        # Its ReLU gets exactly 0, or from a backend that rounds otherwise, a little more.
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(8))

        def forward(self, x):
            rounding = 1e-9 if torch.compiler.is_compiling() else 0
            return x + (self.weight - 1 + rounding).relu()

    def build(model, batch_size=4):
        if model == "unlucky":
            return OnAnEdge(), torch.randn(batch_size, 8)
        if model == "crashes":
            ctypes.string_at(0)
        if model == "declines":
            raise NotImplementedError("not on this device")
        return Net(model), torch.randn(batch_size, 8)
"""
OWN = 'seconds = 0.2\n[suites.own]\nfunction = "models.py:build"\n'


def sweep(project, python, suite, status, *arguments):
    project.write("models.py", MODELS)
    project.write("suite.toml", suite)
    options = ("--python", python, "--json", *arguments)
    outcome = project.hotlap("bench", "run", "suite.toml", *options, env={"OMP_NUM_THREADS": "1"})
    assert outcome.status == status, outcome.err
    return outcome.json["results"]


@pytest.fixture
def hub(frameworks, project):
    """The user's own cache of models, which a test's HOME would hide."""
    code = "import huggingface_hub as h; h.hf_hub_download('distilbert/distilgpt2', 'config.json'); print(h.constants.HF_HUB_CACHE)"
    done = subprocess.run(
        [frameworks / "python", "-c", code], capture_output=True, text=True, check=False
    )
    if done.returncode:
        pytest.skip("the Hugging Face hub cannot be reached")
    project.env["HF_HUB_CACHE"] = done.stdout.strip()


def test_a_function_can_import_from_the_repositorys_root(project, frameworks):
    project.write("models.py", MODELS)
    project.write("benchmarks/cases.py", "from models import build")
    suite = OWN.replace("models.py", "cases.py") + 'kinds = ["performance"]'
    arguments = (project.write("benchmarks/suite.toml", suite), "--python", frameworks.parent)
    outcome = project.hotlap("bench", "run", *arguments)
    assert outcome.status == 0, outcome.text


@needs("g++")
def test_inductor_and_aot_inductor_are_timed_and_checked(project, frameworks):
    suite = f'{OWN}models = ["fine"]\nbackends = ["inductor", "aot_inductor"]\n[[exclude]]\nbackend = "aot_inductor"\nkind = "performance"'
    timed, *checked = sweep(project, frameworks.parent, suite, 0)
    assert [one["status"] for one in checked] == ["pass", "pass"]
    assert checked[0]["outputs"] == checked[1]["outputs"]
    assert list(checked[0]["outputs"]) == ["output.y", "output.best.0"]
    metrics = timed["metrics"]
    assert len(metrics["abs_latency"]["samples"]) == len(timed["baseline"]) >= 6
    assert (metrics["unique_graphs"]["value"], metrics["graph_breaks"]["value"]) == (1, 0)
    assert metrics["compilation_latency"]["value"] > metrics["abs_latency"]["value"] / 1000
    assert 0.05 < metrics["dynamo_peak_mem"]["value"] < 5
    assert timed["environment"]["torch"].startswith("2.13")
    assert sorted(one.name for one in project.root.glob("bench-results/*.csv")) == [
        "aot_inductor_own_notset_inference_cpu_accuracy.csv",
        "inductor_inductor_own_notset_inference_cpu_accuracy.csv",
        "inductor_inductor_own_notset_inference_cpu_performance.csv",
    ]


def test_each_fault_gets_its_status(project, frameworks):
    suite = f"""{OWN}models = ["crashes", "declines", "full", "rounds"]
kinds = ["accuracy"]
[suites.compiled]
function = "models.py:build"
models = ["gradient", "unlucky", "breaks"]
backends = ["aot_eager"]
modes = ["training"]
[[exclude]]
model = ["gradient", "unlucky"]
kind = "performance"
[[exclude]]
model = "breaks"
[[include]]
model = "breaks"
dtype = "amp"
kind = "performance"
[[include]]
suite = "own"
model = "waits"
kind = "performance"
clock = "cpu"
"""
    results = {one["cell"]["model"]: one for one in sweep(project, frameworks.parent, suite, 1)}
    for model, status, reason in [
        ("crashes", "model_fail_to_load", "crashed with SIGSEGV"),
        ("declines", "skipped", "not on this device"),
        ("full", "OOM", "RuntimeError"),
        ("rounds", "fail_accuracy", "output.y is off by 0.00"),
        ("gradient", "fail_accuracy", "gradient of layers.0.weight is off by 0.02 of its size"),
        ("unlucky", "pass", "with slightly other weights; with its own, gradient of weight is off"),
    ]:
        assert results[model]["status"] == status, results[model]
        assert results[model]["reason"].startswith(reason)
    assert results["breaks"]["metrics"]["graph_breaks"]["value"] > 0
    assert results["waits"]["metrics"]["abs_latency"]["value"] < 50
    assert results["waits"]["hardware"].endswith("1 thread, CPU time")


def test_closeness(frameworks):
    code = """
import torch
from inside.closeness import TOLERANCES, differences, fingerprint, gradient_fingerprint

torch.manual_seed(0)
exact = torch.randn(100_000, dtype=torch.float64) * 1e-6
exact[0] = -torch.inf

def judge(own, eager=exact.float(), name="output"):
    found = differences({name: own}, {name: eager}, {name: exact}, TOLERANCES["float32"])
    print(f"{name} {found[name]}".split(";")[0] if found else "fine")

def changed(place, value):
    return exact.float().index_fill(0, torch.tensor(place), value)

judge(exact.float() * 1.00001)
judge(exact.float() * 1.001, name="gradient of w")
judge(exact.float() * 1.02, eager=exact.float() * 0.99)
judge(exact.float() * 1.001)
judge(changed(99_999, exact[-1].item() + 1e-8))
judge(changed(5, torch.nan))
judge(changed(0, 0))
judge(exact.float()[1:])
judge(exact.half())
plain, scaled, moved = (fingerprint({"o": one})["o"] for one in (exact, exact * 1.01, exact.flip(0)))
print([max(abs(a - b) for a, b in zip(plain, one)) > 0.005 for one in (scaled, moved)])

def gradient(*parts):
    named = {f"gradient of {n}": torch.tensor(part) for n, part in enumerate(parts)}
    return gradient_fingerprint(named)

print([gradient([1, 2]) == one for one in (gradient([2], [1]), gradient([1, 3]), gradient([1, -2]))])
"""
    command = [frameworks / "python", "-Bc", f"import sys; sys.path[0] = sys.argv[1]\n{code}"]
    printed = subprocess.check_output([*command, ROOT / "src/hotlap/bench"], text=True)
    assert printed.splitlines() == [
        *["fine"] * 3,
        "output is off by 0.001 of its size on average",
        "output is off by 0.01 of its size in one place",
        *["output is NaN or infinite in other places than the reference"] * 2,
        "output has the shape [99999], not [100000]",
        "output is torch.float16, not torch.float32",
        "[True, True]",
        "[True, False, False]",
    ]


@pytest.mark.usefixtures("hub")
def test_a_slice_of_the_example_runs_in_a_job(project, frameworks):
    shutil.copy(ROOT / "examples/torch-benchmarks/suite.toml", project.root)
    project.env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), project.env["PATH"]])
    steps = f"""
        - uses: actions/checkout@v5
        - run: >
            hotlap bench run suite.toml --only distilgpt2,eager,float32,inference
            --python {frameworks.parent} --output {project.shared}
    """
    cache = ("--share", project.env["HF_HUB_CACHE"])
    assert "2 pass." in project.run_steps(steps, *cache, "--env=OMP_NUM_THREADS=1").out

    def row(kind):
        table = project.shared / f"inductor_eager_huggingface_notset_inference_cpu_{kind}.csv"
        (only,) = csv.DictReader(table.read_text().splitlines())
        return only

    assert (row("accuracy")["name"], row("accuracy")["accuracy"]) == (
        "distilbert/distilgpt2",
        "pass",
    )
    assert row("performance")["batch_size"] == "2"
    assert float(row("performance")["abs_latency"]) > 0


@pytest.mark.usefixtures("hub")
def test_the_onnx_runtime_example(project, frameworks):
    shutil.copy(ROOT / "examples/onnx-runtime/encoder.py", project.root)
    suite = (ROOT / "examples/onnx-runtime/suite.toml").read_text()
    timed, checked = sweep(project, frameworks.parent, suite, 0, "--only", "all")
    assert len(timed["metrics"]["abs_latency"]["samples"]) == len(timed["baseline"]) == 20
    assert (checked["cell"]["kind"], checked["status"]) == ("accuracy", "pass")


@pytest.mark.gpu
@needs("nvidia-smi")
def test_every_backend_on_cuda(project):
    """It uses the PyTorch on PATH, since the tests' own is built for the CPU."""
    project.show_devices()
    axes = 'devices = ["cuda"]\nbackends = ["eager", "inductor", "aot_inductor"]\ndtypes = ["float16", "amp"]\nmodes = ["inference", "training"]'
    results = sweep(project, "python3", f'{OWN}models = ["fine"]\n{axes}', 0)
    assert sum(one["status"] == "pass" for one in results) == 20
    assert 0 < results[0]["metrics"]["dynamo_peak_mem"]["value"] < 0.1
