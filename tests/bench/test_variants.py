import json
from contextlib import closing

import pytest

from hotlap.bench.formats.command_output import read_cell_output
from hotlap.bench.formats.reader import read_path
from hotlap.bench.history.records import read_history
from hotlap.bench.results import Cell
from hotlap.bench.variants import told_apart
from hotlap.store.database import Database
from tests.shared import SHARED, needs_shared


def v3(setting, value, run=0):
    arguments = {"rate": setting, "result_filename": f"{run}.json", "port": 8000 + run}
    beside = {"date": str(run), "duration": value, "completed": run}
    metric = {"name": "ttft_ms", "benchmark_values": [value], "extra_info": beside}
    benchmark = {"name": "b", "extra_info": {"args": arguments}}
    return json.dumps([{"benchmark": benchmark, "model": {"name": "m"}, "metric": metric}])


def v3_metric(setting, value):
    metric = {"name": "ttft_ms", "benchmark_values": [value], "extra_info": {"length": setting}}
    return json.dumps([{"benchmark": {"name": "m"}, "metric": metric}])


def google(setting, value):
    context = {"executable": f"./p{setting}", "date": str(value), "load_avg": [value]}
    return json.dumps({"context": context, "benchmarks": [{"name": "m", "real_time": value}]})


def pytest_benchmark(setting, value):
    test = {"fullname": "m", "stats": {"median": value}, "extra_info": {"threads": setting}}
    return json.dumps({"machine_info": {}, "benchmarks": [test]})


def csv_batch(setting, value):
    return f"name,batch_size,abs_latency\nm,{setting},{value}\n"


def csv_column(setting, value):
    return f"name,threads,abs_latency,stddev\nm,{setting},{value},0.{value}\n"


def compared(project, *arguments):
    outcome = project.hotlap("bench", "compare", *arguments, "--json")
    assert outcome.out, outcome.text
    gated = (one for one in outcome.json["findings"] if one["verdict"] != "not_gated")
    return outcome.status, {one["cell"]["model"]: one["verdict"] for one in gated}


@needs_shared
def test_one_slow_request_rate_of_four_fails(project):
    folder = SHARED / "faults/benchmarks/vllm-qps"
    rates = {"1": "same", "4": "same", "16": "same", "inf": "regressed"}
    expected = {f"meta-llama/Llama-3.1-8B[request_rate={rate}]": v for rate, v in rates.items()}
    assert compared(project, folder / "base", folder / "new") == (1, expected)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (v3, "rate="),
        (v3_metric, "length="),
        (google, "program=p"),
        (pytest_benchmark, "threads="),
        (csv_batch, "batch_size="),
        (csv_column, "threads="),
    ],
)
def test_records_that_differ_in_a_setting_are_not_repeats(project, write, name):
    suffix = "csv" if write in (csv_batch, csv_column) else "json"
    for side, values in (("base", (10, 900)), ("new", (30, 900))):
        for setting, value in enumerate(values, 1):
            project.write(f"{side}/{setting}.{suffix}", write(setting, value))
    expected = {f"m[{name}1]": "regressed", f"m[{name}2]": "same"}
    assert compared(project, "base", "new") == (1, expected)


def test_the_name_of_a_dynamo_file_is_a_setting_but_its_runs_number_is_not(tmp_path):
    for name in ("fp16-run1", "fp16-run2", "int8-run1"):
        (tmp_path / f"{name}_performance.csv").write_text(csv_batch(1, 10))
    [sweeps] = told_apart(read_path(tmp_path, pytest.fail))
    names = [sweep.results[0].cell.model for sweep in sweeps]
    assert names == ["m[file=fp16]", "m[file=fp16]", "m[file=int8]"]


def test_repeats_are_pooled_and_a_lost_setting_has_vanished(project):
    for run in range(2):
        project.write(f"base/{run}.json", v3(1, 10 + run / 100, run))
        project.write(f"new/{run}.json", v3(1, 10, run + 2))
    assert compared(project, "base", "new") == (0, {"m": "same"})
    project.write("base/more.json", v3(2, 10))
    verdicts = {"m[rate=1]": "same", "m[rate=2]": "vanished"}
    assert compared(project, "base", "new", "--only", "m") == (1, verdicts)
    assert compared(project, "base", "new", "--ignore-setting", "rate") == (0, {"m": "same"})
    assert "rate 2 → 1" in project.hotlap("bench", "compare", "base/more.json", "new").out
    assert (
        '"rate"?'
        in project.hotlap("bench", "compare", "base", "new", "--ignore-setting", "rat").err
    )


def test_history_keeps_settings_apart_that_were_imported_one_by_one(project):
    project.commit()
    for rate, value in ((1, 10), (2, 900)):
        assert not project.hotlap(
            "bench", "import", project.write("r.json", v3(rate, value))
        ).status
    with closing(Database(project.home)) as database:
        identity = database.value("SELECT identity FROM sweeps")
        history = read_history(database, identity, "refs/heads/main", 9)
    found = {series.cell.model: [one.value for one in points] for series, points in history}
    assert found == {"m[rate=1]": [10], "m[rate=2]": [900]}


def test_a_command_that_prints_several_settings_keeps_them_all():
    printed = json.dumps([*json.loads(v3(1, 10)), *json.loads(v3(2, 900))])
    metrics = read_cell_output(Cell(model="m"), printed).metrics
    assert list(metrics) == ["m[rate=1]:ttft_ms", "m[rate=2]:ttft_ms"]
