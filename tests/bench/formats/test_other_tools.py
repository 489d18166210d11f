"""asv, Criterion, github-action-benchmark and SGLang, in the shapes that those tools write."""

import json
import math

import pytest

from hotlap.bench.formats.reader import read_path
from hotlap.common.errors import HotlapError


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def read(path):
    """Any warning fails the test."""
    return {
        one.cell.model: {name: (m.value, m.better) for name, m in one.metrics.items()} or one.status
        for sweep in read_path(path, pytest.fail)
        for one in sweep.results
    }


def asv_run(folder, commit, seconds=0.002, python="3.12"):
    save(folder / "benchmarks.json", {"ops.track_rate": {"type": "track", "unit": "tokens/s"}})
    save(folder / "box/machine.json", {"machine": "box", "version": 1})
    results = {
        "ops.Sort.time_sort": [
            [seconds, math.nan, 0.5, None],
            [["10", "1000"], ["'a'", "'b'"]],
            "v",
        ],
        "ops.time_broken": [None, [], "v"],
        "ops.time_sampled": [[0.002], [], "v", [[0.001, 0.002, 0.004]]],
        "ops.peakmem_buffer": [[4096], []],
        "ops.track_rate": [[812], []],
    }
    document = {
        "commit_hash": commit,
        "params": {"cpu": "EPYC", "num_cpu": "2", "machine": "box", "python": python},
        "result_columns": ["result", "params", "version", "samples"],
        "results": results,
        "version": 2,
    }
    return save(folder / f"box/{commit[:8]}-py{python}.json", document)


def test_asv_has_a_cell_for_each_combination_and_tells_a_skip_from_a_failure(tmp_path):
    asv_run(tmp_path, "a" * 40)
    assert read(tmp_path) == {
        "ops.Sort.time_sort(10, 'a')": {"abs_latency": (2, "lower")},
        "ops.Sort.time_sort(10, 'b')": "skipped",
        "ops.Sort.time_sort(1000, 'a')": {"abs_latency": (500, "lower")},
        "ops.Sort.time_sort(1000, 'b')": "fail_to_run",
        "ops.time_broken": "fail_to_run",
        "ops.time_sampled": {"abs_latency": (2, "lower")},
        "ops.peakmem_buffer": {"peak_memory": (4096, "lower")},
        "ops.track_rate": {"track_rate": (812, "higher")},
    }
    (tmp_path / "benchmarks.json").unlink()
    assert read(tmp_path)["ops.track_rate"] == {"track_rate": (812, "neither")}


def test_asvs_history_is_imported_by_commit_and_never_pooled(project):
    for seconds in (0.002, 0.003):
        commit = project.commit()
        asv_run(project.scratch / "asv", commit, seconds)
        newest = asv_run(project.scratch / "asv", commit, 0.01, python="3.9")
    pooled = project.hotlap("bench", "compare", newest, project.scratch / "asv")
    assert pooled.status == 2 and "of several commits" in pooled.err
    assert project.hotlap("bench", "import", project.scratch / "asv").out.count("Imported 16") == 2
    findings = project.hotlap("bench", "compare", "HEAD~1", "main", "--json").json["findings"]
    slower = [one["cell"]["model"] for one in findings if one["verdict"] == "regressed"]
    assert slower == ["ops.Sort.time_sort(10, 'a')[python=3.12]"]


def criterion_run(folder, nanoseconds):
    save(folder / "benchmark.json", {"group_id": "gemm", "full_id": "gemm/256"})
    save(
        folder / "sample.json", {"iters": [2, 4, 6], "times": [n * nanoseconds for n in (2, 4, 6)]}
    )
    save(folder / "estimates.json", {"median": {"point_estimate": nanoseconds}})
    save(folder / "tukey.json", [1, 2, 3, 4])
    (folder / "raw.csv").write_text("group,function,value\ngemm,,256\n")


def test_of_criterions_baselines_only_the_newest_counts_unless_one_is_named(tmp_path):
    for name, nanoseconds in {"new": 3e6, "base": 2e6, "main": 1e6}.items():
        criterion_run(tmp_path / "gemm/256" / name, nanoseconds)
    save(tmp_path / "gemm/256/change/estimates.json", {"median": {"point_estimate": 0.5}})
    assert len(read_path(tmp_path, pytest.fail)) == 1
    for path, value in {"": 3, "gemm/256/main": 1, "gemm/256/base/estimates.json": 2}.items():
        assert read(tmp_path / path) == {"gemm/256": {"abs_latency": (value, "lower")}}


def test_the_actions_times_have_one_unit_and_other_directions_come_from_words(tmp_path):
    entries = [
        {"name": "decode", "unit": "ns/iter", "value": "2000000", "range": "± 3", "extra": "x"},
        {"name": "load", "unit": "Seconds", "value": 2},
        {"name": "load", "unit": "MB/s", "value": 90},
        {"name": "loss", "unit": "req/s", "value": 70},
        {"name": "GPU use", "unit": "Percent", "value": 50},
        {"name": "broken", "unit": "ms", "value": None},
    ]
    assert read(save(tmp_path / "output.json", entries)) == {
        "decode": {"abs_latency": (2, "lower")},
        "load[metric=abs_latency]": {"abs_latency": (2000, "lower")},
        "load[metric=MB/s]": {"MB/s": (90, "higher")},
        "loss": {"req/s": (70, "higher")},
        "GPU use": {"Percent": (50, "neither")},
        "broken": "fail_to_run",
    }


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([{"name": "a", "unit": "ms", "value": "1,5"}], r"\$\[0\].value"),
        ({"commit_hash": "a", "results": {}, "version": 1}, "asv update"),
        ({"commit_hash": "a", "result_columns": ["result"], "results": {"t": [[1, 2]]}}, "t lacks"),
        ({"full_id": "alone"}, "sample.json"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, document, cause):
    with pytest.raises(HotlapError, match=cause):
        read(save(tmp_path / "benchmark.json", document))


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"slo_attainment": 0.99}, "same"),
        ({"slo_attainment": 0.5}, "regressed"),
        ({"completed": 50}, "regressed"),
        ({"completed": 99, "errors": ["", "timed out"]}, "crashed"),
    ],
)
def test_sglangs_lost_requests_and_missed_objectives_fail(project, change, verdict):
    run = {"backend": "sglang", "request_rate": 4, "completed": 100, "mean_ttft_ms": 9}
    run |= {"slo_attainment": 1.0, "server_info": {"decode": [{"model_path": "m"}]}}
    base = save(project.root / "base.jsonl", run)
    new = save(project.root / "new.jsonl", run | change)
    worst = project.hotlap("bench", "compare", base, new, "--json").json["findings"][0]
    assert (worst["cell"]["model"], worst["verdict"]) == ("m", verdict)
