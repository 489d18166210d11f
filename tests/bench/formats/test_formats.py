import json

import pytest

from hotlap.bench.formats.command_output import read_cell_output
from hotlap.bench.formats.reader import read_path
from hotlap.bench.formats.sweep_folder import OWN_FILE, load_sweep, save_sweep
from hotlap.bench.results import Cell, CellResult, Sweep, metric
from hotlap.common.errors import HotlapError
from tests.shared import SHARED, needs_shared

CLEAN = (
    "dev,name,batch_size,speedup,abs_latency\n"
    "cpu,bert,4,1.25,1234.5\n"
    "cpu,t5,8,1.125,22.25\n"
    "cpu,gpt,0,0.0,0.0\n"
)


def read(path):
    return [one for sweep in read_path(path, pytest.fail) for one in sweep.results]


def values(result):
    return {name: found.value for name, found in result.metrics.items()}


@pytest.fixture
def parse(tmp_path):
    def parse(content, name="results.csv"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name)

    return parse


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\n\n\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        "Nightly results, 3 March,,,\n\n" + CLEAN.replace("abs_latency", "Abs Latency"),
        "\n".join(",".join(reversed(line.split(","))) for line in CLEAN.splitlines()),
        "Nightly, 3 March\n# dev,name,speedup\n" + CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace("\n", ";\n").replace("latency;", "latency;Note, if any"),
        CLEAN.replace(",", ";").replace("batch_size", '"batch\nsize"'),
        CLEAN.replace("cpu,t5", CLEAN.splitlines()[0] + "\ncpu,t5"),
    ],
)
def test_csv_reads_the_same_however_it_was_saved(parse, content):
    assert [
        (one.cell.model, one.status, one.batch_size, values(one)) for one in parse(content)
    ] == [
        ("bert", "pass", 4, {"speedup": 1.25, "abs_latency": 1234.5}),
        ("t5", "pass", 8, {"speedup": 1.125, "abs_latency": 22.25}),
        ("gpt", "fail_to_run", 0, {}),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("22.25", "fast"), ":3:1: abs_latency is 'fast', which is not a number"),
        (CLEAN.replace("22.25", "22,25"), ":3:1: this row has 6 fields and the header has 5"),
        (CLEAN.replace("22.25", "-1"), ":3:1: abs_latency is below zero"),
        (CLEAN[:-9], ":4:1: this row has 3 fields"),
        ('name,abs_latency\na,"1,234"\n', "may mark decimals or thousands"),
        ("name,speedup,speedup\na,1,2\n", 'two columns "speedup"'),
        ("name,accuracy\na,0.93\n", "accuracy is '0.93'; write a status"),
        ("model,time\na,1\n", "these are not benchmark results"),
        ('[{"benchmark": {"name": "b"},\n "metric": ]', ":2:12: this is not valid JSON"),
        ('[{"benchmark": {"name": "b"}, "metric": {}}]', "missing required field `name`"),
    ],
)
def test_bad_files_get_a_message_that_names_the_cause(parse, content, message):
    with pytest.raises(HotlapError) as caught:
        parse(content)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("backend", "suite", "dtype", "name"),
    [
        ("inductor", "torchbench", "float32", "inductor_inductor_torchbench_notset"),
        ("eager", "timm_models", "amp", "inductor_eager_timm_models_amp"),
        ("aot_inductor", "huggingface", "bfloat16", "aot_inductor_huggingface_bfloat16"),
        ("no_cudagraphs", "timm_models", "amp", "inductor_no_cudagraphs_timm_models_amp"),
    ],
)
def test_saved_csv_has_pytorchs_name_and_reads_back(tmp_path, backend, suite, dtype, name):
    def cell(model, kind="performance"):
        settings = {"suite": suite, "backend": backend, "dtype": dtype}
        return Cell(model=model, mode="inference", device="mps", kind=kind, **settings)

    sweep = Sweep(
        results=(
            CellResult(cell("=1+1"), "pass", {"abs_latency": metric("abs_latency", 2.5, (2, 3))}),
            CellResult(cell("big"), "OOM"),
            CellResult(cell("odd"), "skipped"),
            CellResult(cell("big", "accuracy"), "fail_accuracy"),
        )
    )
    save_sweep(sweep, tmp_path)
    assert load_sweep(tmp_path) == sweep
    assert read(tmp_path) == list(sweep.results)
    lines = (tmp_path / f"{name}_inference_mps_performance.csv").read_text().splitlines()
    assert lines[0].startswith("dev,name,batch_size,speedup,abs_latency,compilation_latency,")
    assert lines[1].startswith("mps,'=1+1,0,,2.500000,")
    assert lines[2:] == ["mps,big" + ",0" * 14]
    with (tmp_path / f"{name}_inference_mps_performance.csv").open("a") as edited:
        edited.write("\n")
    warnings = []
    assert read_path(tmp_path, warnings.append) == [sweep]
    assert ["which was changed" in one for one in warnings] == [True]
    (tmp_path / OWN_FILE).unlink()
    assert [(one.cell, one.status) for one in read(tmp_path)] == [
        (cell("big", "accuracy"), "fail_accuracy"),
        (cell("=1+1"), "pass"),
        (cell("big"), "fail_to_run"),
    ]


@needs_shared
def test_pytorchs_own_files():
    timings = read(SHARED / "samples/dynamo/expected_ci_perf_inductor_torchbench.csv")
    assert (len(timings), timings[0].cell.model) == (54, "BERT_pytorch")
    assert values(timings[0])["abs_latency"] == 22.2879
    statuses = {r.status for r in read(SHARED / "samples/dynamo/inductor_torchbench_inference.csv")}
    assert {"pass", "pass_due_to_skip", "model_fail_to_load"} <= statuses
    rows = read(SHARED / "samples/benchmark-v3/json-each-row.json")
    assert [one.cell.device for one in rows] == ["cpu", "cpu", "cuda"]
    assert values(rows[0]) == {"compile_time_instruction_count": 3086359081}
    [phone] = read(SHARED / "samples/benchmark-v3/do_not_overwrite_runners_info.json")
    assert phone.hardware == "Apple iPhone 15"
    assert [one.better for one in phone.metrics.values()] == ["lower"]


def test_v3_keeps_an_accuracy_status_with_its_counters(parse):
    common = {"benchmark": {"name": "TorchInductor"}, "model": {"name": "m", "origins": ["timm"]}}
    metrics = [
        {"name": "accuracy", "extra_info": {"benchmark_values": ["pass", "fail_accuracy"]}},
        {"name": "accuracy", "extra_info": {"benchmark_values": ["pass"]}},
        {"name": "graph_breaks", "benchmark_values": [3]},
    ]
    [one] = parse("\n".join(json.dumps(common | {"metric": one}) for one in metrics), "v3.json")
    assert (str(one.cell), one.status) == ("timm/m/accuracy", "fail_accuracy")
    assert values(one) == {"graph_breaks": 3}


def test_pytest_benchmark_is_read_in_milliseconds(parse):
    test = {"fullname": "t.py::test_a", "stats": {"median": 0.002, "data": [0.001, 0.002, 0.004]}}
    machine = {"cpu": {"brand_raw": "Xeon"}}
    [one] = parse({"machine_info": machine, "benchmarks": [test]}, "p.json")
    assert (one.cell.model, one.hardware) == ("t.py::test_a", "Xeon")
    assert one.metrics["abs_latency"] == metric("abs_latency", 2, (1, 2, 4))


def test_google_benchmark_has_repetitions_as_samples_and_errors_as_failures(parse):
    def row(time, **more):
        return {"name": "a", "run_name": "a", "real_time": time, "time_unit": "s", **more}

    rows = [row(1, items_per_second=9), row(3, items_per_second=3), row(7, aggregate_name="stddev")]
    rows.append({"name": "b", "error_occurred": True, "error_message": "no device"})
    good, bad = parse({"context": {"num_cpus": 2}, "benchmarks": rows}, "g.json")
    assert good.metrics["abs_latency"].samples == (1000, 3000)
    assert good.metrics["items_per_second"].better == "higher"
    assert (bad.status, bad.reason) == ("fail_to_run", "no device")


@needs_shared
def test_vllms_serving_results_gate(project):
    files = (SHARED / f"faults/benchmarks/vllm-raw/{side}.json" for side in ("base", "new"))
    outcome = project.hotlap("bench", "compare", *files, "--json")
    verdicts = {one["metric"]: one["verdict"] for one in outcome.json["findings"]}
    assert verdicts == {"median_ttft_ms": "regressed", "request_throughput": "regressed"}
    assert outcome.status == 1


def test_a_serving_run_has_its_settings_and_fails_with_its_requests(parse):
    run = {"backend": "sglang", "request_rate": float("inf"), "completed": 9, "concurrency": 3.2}
    run |= {"p99_itl_ms": 7, "std_itl_ms": 1, "server_info": {"model_path": "m", "tp_size": 2}}
    good, bad = parse(f"{json.dumps(run)}\n{json.dumps(run | {'num_prompts': 10})}", "s.jsonl")
    assert (str(good.cell), values(good)) == (
        "m/sglang/performance",
        {"p99_itl_ms": 7, "completed": 9},
    )
    assert good.settings == {"request_rate": "inf", "tp_size": "2", "completed": "9"}
    assert (bad.status, bad.reason) == ("fail_to_run", "1 of its requests failed")


def test_a_folder_is_read_once_and_what_is_passed_over_is_named(tmp_path):
    (tmp_path / "x_performance.csv").write_text(CLEAN)
    (tmp_path / "x_performance.json").write_text("the same again, as PyTorch writes it")
    (tmp_path / "y_performance.csv").touch()
    (tmp_path / "package.json").write_text("{}")
    warnings = []
    assert [len(one.results) for one in read_path(tmp_path, warnings.append)] == [3, 0]
    assert ["package.json" in one for one in warnings] == [True]


@pytest.mark.parametrize(
    "fact",
    [
        '"latency_ms": NaN',
        '"latency_ms": "4"',
        '"latency_ms": []',
        '"latency_ms": 0',
        '"loss": NaN',
    ],
)
def test_a_commands_broken_number_is_not_dropped(fact):
    with pytest.raises(HotlapError, match=fact.split('"')[1]):
        read_cell_output(Cell(model="m"), f'{{{fact}, "steps": 3}}')
    assert read_cell_output(Cell(model="m"), f'{{{fact}, "status": "OOM"}}').status == "OOM"


def test_a_commands_last_json_counts():
    cell = Cell(model="m")
    printed = (
        '{"latency_ms": 9}\n{not json\n{\n "latency_ms": [1, 2, 6], "tokens_per_sec": 5}\nbye\n'
    )
    assert values(read_cell_output(cell, printed)) == {"abs_latency": 2, "tokens_per_sec": 5}
    with pytest.raises(HotlapError, match="printed no JSON"):
        read_cell_output(cell, "done\n")
