"""All that a release offers is still there. Additions are welcome."""

import json
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.project import job
from tests.release.facts import assert_kept, lost, shape
from tests.release.installation import PRESENT, PROBES, Installation
from tests.release.sample import (
    SECRET,
    break_a_green_job,
    import_benchmark_history,
    run_sample,
    write_latency,
    write_sample,
)
from tests.server.serving import NAME, Server

pytestmark = pytest.mark.xdist_group("release-interface")


@pytest.fixture
def both(release, tmp_path_factory):
    """A project with the release, and one with the present code."""
    with (
        Installation(tmp_path_factory.mktemp("released"), release) as released,
        Installation(tmp_path_factory.mktemp("present"), PRESENT) as present,
    ):
        yield released, present


def side_by_side(function, projects):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, projects))


def test_an_addition_passes_and_any_other_change_is_named():
    released = {"a": [{"b": 1}], "c": {}}
    assert lost(released, {"a": [{"b": 1, "d": 2}, 3], "c": {"e": 4}}) == []
    assert lost(released, {"a": [{"b": 2}]}) == [".a[].b = 1", ".c"]
    assert lost(shape(released), shape({"a": [{"b": "1"}], "c": {}})) == [".a[].b = 'number'"]


def test_an_altered_release_is_found_out_and_is_what_its_jobs_run(both, release, tmp_path):
    renames = {
        "--skip-step": "--omit-step",
        "peak_memory": "most_memory",
        "hotlap %(": "altered %(",
    }
    for file in shutil.copytree(release, tmp_path / "src").rglob("*.py"):
        text = file.read_text()
        if any(old in text for old in renames):
            file.write_text(
                re.sub("|".join(map(re.escape, renames)), lambda m: renames[m[0]], text)
            )
    _, altered = both
    altered.install(tmp_path / "src")

    assert ".hotlap run.--skip-step" in lost(*(one.probe("commands") for one in both))
    assert lost(*(one.probe("api") for one in both)) == [".run.attributes.DeviceUse.peak_memory"]
    assert altered.run_steps('- run: hotlap --version > "$TRACE"').trace[0].startswith("altered ")


def test_commands_keep_their_arguments_and_flags(both):
    assert_kept(*(project.probe("commands") for project in both))


def test_the_python_api_keeps_its_signatures_and_classes(both):
    assert_kept(*(project.probe("api") for project in both))


KEYWORDS = {
    "event": "workflow_dispatch",
    "directory": ".",
    "workflows": [".github/workflows/w.yml"],
    "jobs": ["a"],
    "matrix": {"n": ["2"]},
    "all": True,
    "ref": "refs/heads/topic",
    "base": "main",
    "changed_files": ["file"],
    "event_file": "event.json",
    "inputs": {"one": "input"},
    "input_files": ["values"],
    "secrets": {"ONE": "secret"},
    "secret_files": ["values"],
    "env": {"ONE": "env"},
    "env_files": ["values"],
    "vars": {"ONE": "var"},
    "var_files": ["values"],
    "platforms": {"self-hosted": "-self-hosted"},
    "skip_steps": ["skipped"],
    "skip_actions": ["example/skipped"],
    "replace_actions": {"example/replaced": "action"},
    "concurrent_jobs": 1,
    "require_all": True,
    "offline": True,
    "isolation": "none",
    "share": [],
    "cpu": True,
}
USES_KEYWORDS = """
    on:
      workflow_dispatch:
        inputs: {one: {}, two: {}}
    jobs:
      a:
        runs-on: [self-hosted, gpu]
        strategy: {matrix: {n: [1, 2]}}
        steps:
          - {id: skipped, run: exit 1}
          - uses: example/skipped@v1
          - uses: example/replaced@v1
          - run: >-
              echo $GITHUB_REF ${{ github.event.word }} $ONE $two
              ${{ inputs.one }} ${{ inputs.two }} ${{ secrets.ONE }} ${{ secrets.TWO }}
              ${{ vars.ONE }} ${{ vars.TWO }} >> TRACE
      b:
        runs-on: self-hosted
        steps: [run: exit 1]
"""


def test_run_and_plan_keep_their_keywords(both):
    released, present = both
    script = "from hotlap.local.request import Request; print(*Request.__dataclass_fields__)"
    assert {*KEYWORDS} == {
        *subprocess.check_output([released.python, "-c", script], text=True).split()
    }

    present.workflow(USES_KEYWORDS.replace("TRACE", str(present.trace_file)))
    steps = "[{shell: bash, run: 'true'}]"
    present.write(
        "action/action.yml",
        f"{{name: A, description: B, runs: {{using: composite, steps: {steps}}}}}",
    )
    present.write("event.json", '{"word": "payload"}')
    present.write("values", "two=filed")
    present.commit()
    said = present.probe("keywords", json.dumps(KEYWORDS))
    assert said == {"planned": ["a (2)"], "ran": ["a (2): success"]}
    assert present.trace == [
        "refs/heads/topic payload env filed input filed secret filed var filed"
    ]


SETTINGS = Path(__file__).with_name("every_setting.toml").read_text()
_OPTIONS = """
batch-size = 2
sequence-length = 16
image-size = 32
revision = "main"
seed = 1
warm-up = 1
seconds = 1
precision = 0.1
clock = "cpu"
tolerance = 0.1
timeout = 60
python = "python3"
env = { A = "b" }
"""
_AXES = """
backends = ["eager", "inductor", "aot_inductor", "aot_eager"]
dtypes = ["float32", "float16", "bfloat16", "amp"]
modes = ["inference", "training"]
devices = ["cpu", "cuda", "mps"]
kinds = ["performance", "accuracy"]
"""
_CELL = """
suite = "timm"
model = "resnet18"
backend = "eager"
dtype = "float32"
mode = "inference"
device = "cpu"
kind = "accuracy"
"""
SUITE = f"""{_AXES}{_OPTIONS}
[suites.timm]{_AXES}{_OPTIONS}
[[suites.timm.models]]
name = "resnet18"{_OPTIONS}
[suites.text]
source = "huggingface"
models = ["a/b"]
[suites.bench]
checkout = "torchbench"
commit = "0123456"
models = ["a"]
[suites.own]
function = "models.py:build"
models = ["a"]
[suites.any]
command = "echo {{suite}} {{model}} {{backend}} {{dtype}} {{mode}} {{device}} {{kind}} {{batch-size}} {{python}} {{csv}}"
models = ["a"]
[[exclude]]{_CELL}
reason = "too large"
[[include]]{_CELL}{_OPTIONS}
"""
# A file with every key, and a command that reads it all and does no more.
FILES = {
    "settings": (SETTINGS, ("secret", "list", NAME, "--config", "file.toml")),
    "suite": (SUITE, ("bench", "run", "file.toml", "--list")),
}


def read(project, text, command):
    project.write("file.toml", text)
    return project.hotlap(*command)


@pytest.mark.parametrize("kind", FILES)
def test_every_key_of_a_file_is_still_read(both, kind):
    released, (text, command) = both[0], FILES[kind]
    # The release answers a strange key with all the keys that its table may have.
    strange = "zzzz = 1\n" + re.sub(r"(?m)^\[.*\n", r"\g<0>zzzz = 1\n", text)
    tables = re.findall(r"expected one of: (.*)", read(released, strange, command).err)
    assert len(tables) == strange.count("zzzz")
    headers = " ".join(re.findall(r"(?m)^\[.*", text))
    written = {*re.findall(r"(?m)^([\w-]+) =", text), *re.findall(r"\w+", headers)}
    assert {key for table in tables for key in table.split(", ")} <= written

    before, after = (read(project, text, command) for project in both)
    assert (before.status, after.status) == (0, 0), before.err + after.err


def test_no_setting_is_merely_ignored(both):
    wrong = re.sub(r"(?m)^([\w-]+ =).*", r"\1 [1, {}]", SETTINGS)
    lines = {str(n) for n, line in enumerate(wrong.splitlines(), 1) if line.endswith("[1, {}]")}
    for project in both:
        refusal = read(project, wrong, FILES["settings"][1]).err
        assert lines <= {*re.findall(r"file\.toml:(\d+):", refusal)}, refusal


def variables(project):
    """What Hotlap reads from its environment, and what it sets for the programs that it runs."""
    project.declare_devices(1)
    names = "env | grep -o '^\\(HOTLAP\\|GITHUB\\|RUNNER\\)_[A-Z_]*'"
    steps = f'- run: |\n    {names} >> "$TRACE"; echo "passed $ONE $TWO" >> "$TRACE"; exit 1'
    project.workflow(job(steps).replace("self-hosted", "[self-hosted, gpu]"))
    passing = {"HOTLAP_PASS_ENV": "ONE:TWO", "ONE": "1", "TWO": "2"}
    found = {
        "job": project.run(env=passing, status=1).trace,
        "shell": project.succeed("shell", "-c", names).out.split(),
        "lease": project.succeed("lease", "--", "sh", "-c", names).out.split(),
        "folders": [(project.scratch / name).is_dir() for name in ("state", "leases")],
    }
    for name in ("CONCURRENT_JOBS", "ISOLATION", "MAX_STATE_SIZE", "REF_PROTECTED", "CONFIG"):
        refused = project.hotlap("devices", env={f"HOTLAP_{name}": "nonsense"})
        found[name] = refused.status == 2 and "nonsense" in refused.err
    return found


def test_variables_are_still_read_and_set(both):
    released, present = side_by_side(variables, both)
    assert all(released.values())
    assert {"HOTLAP_JOB_DIR", "HOTLAP_LEASE", "passed 1 2"} <= {*released["job"]}
    assert "HOTLAP_STEP" in released["shell"]
    assert_kept(released, present)


def inlined(value, schemas):
    """A schema's name is no part of the API, and nor is prose."""
    if isinstance(value, list):
        return [inlined(item, schemas) for item in value]
    if not isinstance(value, dict):
        return value
    if "$ref" in value:
        return inlined(schemas[value["$ref"].rpartition("/")[2]], schemas)
    prose = ("title", "summary", "description", "operationId")
    return {
        key: inlined(item, schemas)
        for key, item in value.items()
        if not (key in prose and isinstance(item, str))
    }


def routes(project):
    """Those of a fleet's server, which starts without an answer from Temporal."""
    project.command = [project.python, "-P", PROBES / "every_route.py"]
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        settings = f'[temporal]\naddress = "127.0.0.1:{silent.getsockname()[1]}"'
        server = Server(project, settings).start()
        document = server.get("openapi.json")
        server.stop()
    paths = inlined(document["paths"], document["components"]["schemas"])
    for operation in (one for methods in paths.values() for one in methods.values()):
        operation.pop("tags", None)
        listed = operation.get("parameters", [])
        operation["parameters"] = {f"{one['in']} {one['name']}": one for one in listed}
        operation["needs"] = " ".join(sorted(one["name"] for one in listed if one["required"]))
    return paths


def test_routes_keep_their_methods_parameters_and_shapes(both):
    released, present = side_by_side(routes, both)
    assert {"/grid", "/webhooks/{forge}", "/api/v1/fleet/join", "/api/v1/remote/runs"} < {*released}
    assert_kept(released, present)


TESTS = """
    def test_passes(): pass
    def test_fails(): assert 0
"""
# In this order, in the sample project after its run.
SCENARIO = f"""
    plan pull_request
    plan -W ../needy.yml
    run -l
    check . ../invalid.yml
    eval github
    runs
    show 1
    logs 1
    artifacts 1
    why 1
    why 3
    why --log ../job.log
    rerun 1 --failed -s TOKEN={SECRET}
    devices
    lease -- env -u HOTLAP_LEASE HOTLAP_LEASES=../leases python -m hotlap devices --json
    env --diff ../env.json
    assert env python no-such-package
    assert clean-tree
    assert size source.txt --max-growth 1%
    assert size .github --max 1B
    assert size .github --max-growth 1% --baseline .github/actions
    test --shard 1/1 --junitxml ../report.xml --store-durations --json -- test_it.py
    shard --shards 2
    tests import junit.xml
    tests merge ../report.xml
    tests flaky
    tests slow
    tests history test_sum
    bench run suite.toml --list
    bench run suite.toml
    bench import ../measured.csv
    bench compare 1 bench-results --confirm
    bench changes
    bench changes ../series.json
    bench bisect suite.toml HEAD~2
    token create reader
    token list
    secret list {NAME} --config ../server.toml
    dispatch ci.yml -R {NAME}
"""
PAGES = ("/sign-in", "/settings", "/dispatch", "/runs/1", "/runs", "/grid", "/tests", "/benchmarks")


def answers(project):
    """The shape of what each command prints, the fields of each page's forms, and the metrics."""
    write_sample(project)
    import_benchmark_history(project)
    project.workflow(job("- run: exit 0").replace("push", "release"), "other.yml")
    project.write("../needy.yml", job("- run: echo ${{ secrets.ABSENT }}"))
    project.write("../invalid.yml", "on: push\njobs: 1")
    project.write("../job.log", "ModuleNotFoundError: No module named 'widgets'\n")
    project.write("../series.json", json.dumps({"latency": [5, 5.1, 5, 9, 9.1, 9]}))
    project.write("test_it.py", TESTS)
    project.commit()
    found = {"run": run_sample(project, "--json").json}
    break_a_green_job(project)
    for milliseconds in (10, 15):
        write_latency(project, milliseconds)
        project.commit()
    project.write("source.txt", "longer than it was")
    project.env["PATH"] = f"{Path(project.python).parent}:{project.env['PATH']}"  # for pytest
    found["env"] = project.succeed("env", "--json").json
    # A saved report that differs: the system's entry stands in for another Python's.
    other = found["env"]["components"] | {"python": found["env"]["components"]["system"]}
    project.write("../env.json", json.dumps(found["env"] | {"components": other}))
    server = Server(project).start()
    env = server.client_env
    for line in SCENARIO.strip().splitlines():
        words = line.split()
        outcome = project.hotlap(*words, *([] if "--json" in words else ["--json"]), env=env)
        assert outcome.out, f"{line}: {outcome.err}"
        found[line.strip()] = outcome.json
    server.ended(found[f"dispatch ci.yml -R {NAME}"]["id"])
    pages = {page: server.http.get(page).raise_for_status().text for page in PAGES}
    metrics = server.http.get("/metrics").text
    server.stop()
    found["gc"] = project.succeed("gc", "--all", "--json").json
    field = r'<(?:input|select|textarea|button)\b[^>]* name="([^"]+)"'
    return {
        "json": shape(found),
        "forms": {page: re.findall(field, text) for page, text in pages.items()},
        "metrics": re.findall(r"(?m)^# TYPE (hotlap.*)", metrics),
    }


def test_json_keeps_its_keys_forms_their_fields_and_metrics_their_names(both):
    released, present = side_by_side(answers, both)
    commands = both[0].probe("commands")
    with_json = [name.removeprefix("hotlap ") for name in commands if "--json" in commands[name]]
    untried = [
        name
        for name in with_json
        if not any(f"{line} ".startswith(f"{name} ") for line in released["json"])
    ]
    assert untried == []
    assert "'holder': {" in str(released["json"]), "no device was leased"
    assert_kept(released, present)
