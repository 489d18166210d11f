"""`hotlap bench run` on cells that are commands: statuses, leases, clean-up and resuming."""

import csv
import json
import signal
import sys

import pytest

from tests.project import processes_with, wait_for

CELL = """#!/bin/sh
echo "$1 $CUDA_VISIBLE_DEVICES" >> "$TRACE"
case $1 in
crash) kill -SEGV $$;;
killed) kill -KILL $$;;
full) echo "CUDA out of memory. Tried to allocate 2 GiB" >&2; exit 1;;
error) printf 'no such \\033[2Jkernel\\n' >&2; exit 4;;
hang) setsid tail -f "$TRACE" & wait;;
leaves) tail -f "$TRACE" > /dev/null & ;;
silent) exit;;
wrong) echo '{"status": "fail_accuracy"}'; exit;;
table) printf 'dev,name,batch_size,speedup,abs_latency\\n\\ncpu,table,4,1.5,20\\n' > "$2"; exit;;
gate) [ -e "$TRACE.open" ] || tail -f "$TRACE";;
esac
echo warming up; echo '{"latency_ms": [3, 1, 2]}'
"""


@pytest.fixture
def bench(project):
    project.write("cell.sh", CELL)
    project.env["TRACE"] = str(project.trace_file)

    def write(*models, more=""):
        head = '[suites.own]\ncommand = "./cell.sh {model} {csv}"\n'
        project.write("suite.toml", f"{head}models = {json.dumps(models)}\n{more}")

    return write


def saved(project):
    return json.loads((project.root / "bench-results/hotlap-results.json").read_text())


def ran(project):
    return [line.split()[0] for line in project.trace]


def tails(project):
    return processes_with(str(project.trace_file))


def test_a_new_folder_of_results_is_no_uncommitted_work(project, bench):
    bench("fine")
    project.commit()
    assert project.hotlap("bench", "run", "suite.toml").status == 0
    assert saved(project)["results"] and not project.git("status", "--porcelain")


def test_a_suites_own_axes_reach_its_command_and_name_its_cells(project):
    project.write("cell.sh", CELL)
    project.env["TRACE"] = str(project.trace_file)
    head = '[suites.own]\ncommand = "./cell.sh {model}-{clients}-{tp}"\nmodels = ["m"]\n'
    axes = 'axes = { tp = [1, 2], clients = [1, 8, 64] }\n[[exclude]]\nmodel = "clients=64"'
    project.write("suite.toml", head + axes)
    assert project.hotlap("bench", "run", "suite.toml", "--only", "m,tp=2").status == 0
    assert ran(project) == ["m-1-2", "m-8-2"]
    names = [one["cell"]["model"] for one in saved(project)["results"]]
    assert names == ["m[clients=1 tp=2]", "m[clients=8 tp=2]"]
    for axes, mistake in (("{ depth = [1] }", 'has "{depth}"'), ("{ tp = 1 }", "a table of lists")):
        project.write("suite.toml", f"{head}axes = {axes}")
        refused = project.hotlap("bench", "run", "suite.toml")
        assert refused.status == 2 and "suite.toml:4:" in refused.err and mistake in refused.err


def test_one_failure_costs_one_cell(project, bench):
    statuses = {
        "crash": "fail_to_run",
        "killed": "OOM",
        "full": "OOM",
        "error": "fail_to_run",
        "hang": "timeout",
        "silent": "fail_to_run",
        "wrong": "fail_accuracy",
        "leaves": "pass",
        "table": "pass",
        "$(touch x); a b": "pass",
    }
    bench(*statuses, more='[[include]]\nmodel = "hang"\ntimeout = 1')
    outcome = project.hotlap("bench", "run", "suite.toml")
    assert outcome.status == 1
    results = {one["cell"]["model"]: one for one in saved(project)["results"]}
    assert {name: one["status"] for name, one in results.items()} == statuses
    assert results["crash"]["reason"] == "crashed with SIGSEGV"
    assert results["leaves"]["metrics"]["abs_latency"]["samples"] == [3, 1, 2]
    assert "exited with status 4: no such kernel" in outcome.out
    assert "[ 9/10] ✓ own/table/default/inference/cpu/performance  20 ms, 1.50x" in outcome.out
    log = next(line for line in outcome.out.splitlines() if "logs/own-full" in line).strip()
    assert "Tried to allocate" in (project.root / log).read_text()
    table = project.root / "bench-results/inductor_default_own_notset_inference_cpu_performance.csv"
    latencies = [
        float(row["abs_latency"]) for row in csv.DictReader(table.read_text().splitlines())
    ]
    assert latencies == [0] * 7 + [2, 20, 2]
    assert not (project.root / "x").exists()
    wait_for(lambda: not tails(project))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_sweep_leaves_no_process_and_resumes(project, bench, stop):
    bench("a", "gate", "b")
    project.commit()
    sweep = project.start("bench", "run", "suite.toml")
    wait_for(lambda: tails(project))
    if stop == signal.SIGINT:
        assert "another sweep is writing" in project.hotlap("bench", "run", "suite.toml").err
    sweep.send_signal(stop)
    assert project.finish(sweep).status == (-stop if stop == signal.SIGKILL else 130)
    wait_for(lambda: not tails(project))
    (project.shared / "trace.open").touch()
    outcome = project.hotlap("bench", "run", "suite.toml", "--json")
    assert (outcome.status, ran(project)) == (0, ["a", "gate", "gate", "b"])
    assert "resuming, with 1 done" in outcome.err
    assert [one["cell"]["model"] for one in outcome.json["results"]] == ["a", "gate", "b"]


def test_results_of_other_code_are_never_resumed_or_kept(project, bench):
    bench("a", "gate", more='dtypes = ["float16"]')
    sweep = project.start("bench", "run", "suite.toml")
    wait_for(lambda: tails(project))
    sweep.terminate()
    project.finish(sweep)
    project.write("cell.sh", CELL + "# changed\n")
    assert "not resuming" in project.hotlap("bench", "run", "suite.toml", "--only", "a").err
    assert ran(project) == ["a", "gate", "a"]
    bench("a")
    project.hotlap("bench", "run", "suite.toml")
    tables = [one.name for one in project.root.glob("bench-results/*.csv")]
    assert tables == ["inductor_default_own_notset_inference_cpu_performance.csv"]


def test_shards_add_up_in_one_folder_and_a_finished_sweep_runs_again(project, bench):
    bench("a", "b", "c")
    first = project.hotlap("bench", "run", "suite.toml", "--shard=1/2", "--processes=2", "--json")
    assert [cell["model"] for cell in first.json["left_out"]] == ["b"]
    for _ in range(2):
        project.hotlap("bench", "run", "suite.toml", "--shard=2/2")
    assert ran(project) == list("acacbb")
    assert [one["cell"]["model"] for one in saved(project)["results"]] == list("acacb")
    assert not saved(project).get("left_out")


def test_a_cell_waits_for_its_device_and_sees_no_other(project, bench):
    project.declare_devices(1)
    bench("a", more='devices = ["cuda", "mps", "cpu"]')
    holder = project.start(
        "lease", "--", "sh", "-c", 'echo held >> "$TRACE"; exec tail -f "$TRACE"'
    )
    wait_for(lambda: project.trace)
    sweep = project.start("bench", "run", "suite.toml")
    wait_for(lambda: "waiting for 1 device" in sweep.output.with_suffix(".err").read_text())
    assert project.trace == ["held"]
    holder.terminate()
    outcome = project.finish(sweep)
    assert (outcome.status, outcome.trace) == (0, ["held", "a GPU-0", "a "])
    assert "1 cell skipped: it needs 1 mps device, and this machine has 1 cuda" in outcome.out
    assert saved(project)["results"][0]["hardware"] == "Tesla V100"


def test_nothing_runs_after_a_mistake_and_nothing_measured_is_no_success(project, bench):
    bench("a", more='devices = ["cuda"]')
    for arguments, said in [
        (["--shard", "3/2"], "K from 1 to N"),
        (["--python", "nowhere"], 'no Python at "nowhere"'),
        (["--output", "cell.sh"], "cannot write to cell.sh"),
        ([], "every cell was skipped"),
    ]:
        outcome = project.hotlap("bench", "run", "suite.toml", *arguments)
        assert (outcome.status, outcome.trace) == (2, [])
        assert said in outcome.err
    listed = project.hotlap("bench", "run", "suite.toml", "--list", "--json").json
    assert [one["skipped"] for one in listed] == [
        "it needs 1 cuda device, and this machine has none"
    ]


def test_a_commands_python_imports_from_the_root_but_installed_packages_come_first(project):
    project.write("library.py", "LATENCY = 7")
    project.write("psutil.py", "raise SystemExit('unbuilt sources')")
    project.write(
        "bench/load.py", "import psutil, json, library; print(json.dumps({'ms': library.LATENCY}))"
    )
    project.write("bench/suite.toml", "[suites.own]\ncommand = \"sh -c '{python} load.py'\"")
    [result] = project.hotlap(
        "bench", "run", "bench/suite.toml", "--python", sys.executable, "--json"
    ).json["results"]
    assert (result["status"], result["metrics"]["ms"]["value"]) == ("pass", 7)
