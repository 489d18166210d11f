import json
import sys
from contextlib import closing

import msgspec
import numpy as np
import pytest

from hotlap.bench.history import records as history
from hotlap.bench.results import Cell, CellResult, Sweep, masked, metric
from hotlap.store import benchmarks
from hotlap.store.database import Database

IDENTITY = "https://github.com/example/widgets"
MAIN = "refs/heads/main"


def sweep(value, number, model="m", **origin):
    latency = {"abs_latency": metric("abs_latency", value, (value, value))}
    origin = {"ref": MAIN, "commit": f"{number:02}" * 20, "committed": 1 + number} | origin
    return Sweep(results=(CellResult(Cell(model=model), "pass", latency),), **origin)


@pytest.fixture
def database(project):
    with closing(Database(project.home)) as opened:
        yield opened


def newest(database):
    return history.unpack_sweeps(benchmarks.newest_of_ref(database, IDENTITY, MAIN))


def test_a_branch_stands_for_the_newest_commit_of_each_suite(database):
    nightly, shards = sweep(1, 1, suite_file="nightly"), [sweep(1, 3, model) for model in "ab"]
    others = [sweep(1, 2), sweep(1, 4, dirty=True), sweep(1, 5, ref="refs/heads/other")]
    for one in (nightly, *shards, *others):
        history.store_sweep(database, IDENTITY, one)
    assert newest(database) == [nightly, *shards]


def test_points_outlive_their_samples_and_stay_with_their_repository(database, monkeypatch):
    monkeypatch.setattr(benchmarks, "WHOLE_SWEEPS", 1)
    for one in (sweep(30, 3), sweep(10, 1), sweep(18, 2), sweep(22, 2)):
        history.store_sweep(database, IDENTITY, one)
    [series] = history.list_series(database, IDENTITY)
    assert [one.value for one in history.read_points(database, IDENTITY, series.id)] == [10, 20, 30]
    assert history.read_points(database, "another", series.id) == []
    assert benchmarks.of_commit(database, IDENTITY, "01" * 20) == []
    assert newest(database) == [sweep(30, 3)]


def test_changes_names_the_commits_and_history_tells_the_gate_its_noise(project, database):
    levels = np.random.default_rng(0).lognormal(0, 0.06, 30) * np.repeat([10, 20], 15)
    for number, level in enumerate(levels.tolist()):
        history.store_sweep(database, IDENTITY, sweep(level, number))
    listed = project.hotlap("bench", "changes").out
    assert f"{'14' * 5}..{'15' * 5}  worse" in listed
    assert "1 step in 1 series of up to 30 commits" in listed
    project.write("new.json", msgspec.json.encode(sweep(float(levels[-1]) * 1.08, 31)))
    compared = [
        project.hotlap("bench", "compare", base, "new.json", "--json").json["findings"][0]
        for base in ("main", "29" * 20)
    ]
    assert [one["verdict"] for one in compared] == ["unsure", "regressed"]


def test_jobs_record_results_and_compare_with_the_branch(project):
    project.workflow(f"""
        on: [push, pull_request]
        jobs:
          a:
            runs-on: self-hosted
            steps:
              - uses: actions/checkout@v4
              - run: |
                  {sys.executable} -m hotlap bench import r.csv --branch main
                  {sys.executable} -m hotlap bench compare main r.csv --base-optional
        """)
    project.write("r.csv", "name,abs_latency\nm,10\n")
    project.commit()
    assert "judging NEW alone" in project.run().text
    project.git("switch", "-qc", "slow")
    project.write("r.csv", "name,abs_latency\nm,12\n")
    project.commit()
    assert "Failed: 1 slower" in project.run(status=1).text
    # The job named main as its branch, but a run speaks only for its own ref.
    for sides in (("main", "slow"), ("1", "last")):
        [finding] = project.hotlap("bench", "compare", *sides, "--json").json["findings"]
        assert (finding["base"], finding["new"]) == (10, 12)
    missing = project.hotlap("bench", "compare", "mian", "r.csv")
    assert (missing.status, "there are results for slow, main" in missing.err) == (2, True)


def test_import_files_results_under_the_commit_that_is_named(project, database):
    measured = project.commit()
    project.commit()
    project.write("r.csv", "name,abs_latency\nm,10\ncrashed,0\n")
    outcome = project.hotlap("bench", "import", "r.csv", "--commit=HEAD~1", "--hardware=A100")
    assert f"2 results for {measured[:10]} on main: 1 pass, 1 fail_to_run" in outcome.out
    [series] = history.list_series(database, IDENTITY, MAIN)
    [point] = history.read_points(database, IDENTITY, series.id)
    assert (series.hardware, point.commit, point.value) == ("A100", measured, 10)


def test_secrets_are_masked_in_every_text():
    cell = Cell(model="s3cret", suite="s3cret")
    metrics = {"s3cret": metric("time", 1, unit="s3cret")}
    texts = {"s3cret": "s3cret"}
    result = CellResult(cell, "s3cret", metrics, "s3cret", hardware="s3cret", environment=texts)
    origin = dict.fromkeys(("suite_file", "commit", "ref"), "s3cret")
    report = Sweep(results=(result,), left_out=(cell,), environment=texts, **origin)
    clean = masked(msgspec.json.encode(report), lambda text: text.replace("s3cret", "***"))
    assert b"s3cret" not in clean
    assert json.loads(clean)["results"][0]["metrics"]["***"]["value"] == 1


def test_a_job_of_a_matrix_is_compared_with_its_own_past(project):
    project.workflow("""
        on: push
        jobs:
          a:
            runs-on: self-hosted
            strategy: {fail-fast: false, matrix: {torch: [old, new]}}
            steps:
              - uses: actions/checkout@v4
              - run: |
                  hotlap bench import ${{ matrix.torch }}.csv
                  hotlap bench compare main ${{ matrix.torch }}.csv --base-optional
        """)
    project.write("old.csv", "name,abs_latency\nm,40\n")
    project.write("new.csv", "name,abs_latency\nm,10\n")
    project.commit()
    project.run()
    project.git("switch", "-qc", "slow")
    project.write("new.csv", "name,abs_latency\nm,12\n")
    project.commit()
    assert project.run(status=1).text.count("Passed") == 1
    findings = project.hotlap("bench", "compare", "main", "slow", "--json").json["findings"]
    assert [(one["cell"]["model"], one["base"], one["new"]) for one in findings] == [
        ("m[matrix.torch=new]", 10, 12),
        ("m[matrix.torch=old]", 40, 40),
    ]


def test_a_commands_cell_goes_on_from_when_it_was_called_float32(project, database):
    def results(dtype, value, number):
        latency = {"abs_latency": metric("abs_latency", value)}
        cells = (
            Cell(suite="own", model="m", dtype=dtype),
            Cell(suite="timm", model="n", dtype="amp"),
        )
        measured = tuple(CellResult(cell, "pass", latency) for cell in cells)
        return msgspec.structs.replace(sweep(value, number), results=measured)

    for name, one in {
        "old.json": results("float32", 10, 1),
        "new.json": results("", 12, 2),
    }.items():
        history.store_sweep(database, IDENTITY, one)
        project.write(name, msgspec.json.encode(one))
    series = history.read_history(database, IDENTITY, MAIN, 10)
    assert [(one.cell.dtype, len(points)) for one, points in series] == [("", 2), ("amp", 2)]
    findings = project.hotlap("bench", "compare", "old.json", "new.json", "--json").json["findings"]
    assert [one["verdict"] for one in findings] == ["regressed"] * 2
