import pytest

from hotlap import events
from hotlap.server.web.dependencies import LARGEST
from hotlap.server.web.views.benchmarks import Chart
from hotlap.server.web.views.grid import COMMITS, read_grid
from hotlap.server.web.views.run_layout import lay_out
from hotlap.store.database import Database
from hotlap.store.recorder import Recorder, create_run
from hotlap.store.records import JobRecord

MAIN = "refs/heads/main"


def store(database, sha, *conclusions, ref=MAIN, identity="a/b"):
    github = {"repository": "a/b", "workflow": "CI", "event_name": "push", "ref": ref, "sha": sha}
    run, _ = create_run(database, "", identity, "ci.yml", github)
    for number, conclusion in enumerate(conclusions, 1):
        Recorder(database)(events.JobQueued(run, number, "test", f"test ({number})", None))
        Recorder(database)(events.JobFinished(run, number, conclusion))


def grid(database, before=LARGEST, job="", merged=False):
    found = read_grid(database, "a/b", MAIN, before=before, job=job, merged=merged)
    return found, [(one.sha, *(cell.state for cell in one.cells.values())) for one in found.commits]


def test_the_grid_keeps_commits_in_order_and_marks_flakes_and_breaks(tmp_path):
    database = Database(tmp_path)
    store(database, "old", "failure", "success")
    store(database, "new", "success", "failure")
    store(database, "old", "success", "success")
    store(database, "topic", "failure", ref="refs/heads/topic")
    store(database, "sent", "failure", identity="a/b#remote")
    store(database, "newest", "success", "cancelled")
    found, rows = grid(database)
    assert rows == [
        ("newest", "success", "cancelled"),
        ("new", "success", "failure"),
        ("old", "flaky", "success"),
    ]
    assert found.broken == {("CI", "test (2)")}
    assert grid(database, merged=True)[1][1:] == [("new", "failure"), ("old", "flaky")]
    assert grid(database, job="(2)")[0].workflows == {"CI": ["test (2)"]}
    for number in range(COMMITS - 1):
        store(database, str(number), "success")
    assert grid(database, before=grid(database)[0].commits[-1].first_run)[1] == rows[1:]


def test_the_graph_draws_only_the_edges_that_others_do_not_imply():
    def job(name, *needs, conclusion="success"):
        blank = dict.fromkeys(JobRecord.__struct_fields__)
        return JobRecord(**blank | {"id": name, "needs": needs, "conclusion": conclusion})

    matrix = [job("test", "build")] * 20 + [job("test", "build", conclusion="failure")]
    called = [job("docs/html", "build"), job("docs/links", "docs/html")]
    graph = lay_out([job("build"), *matrix, *called, job("ship", "build", "test", "docs")])
    nodes = {node.id: node for node in graph.nodes}
    assert nodes["build"].x < nodes["test"].x == nodes["docs/html"].x < nodes["docs/links"].x
    assert nodes["docs/links"].x < nodes["ship"].x
    assert nodes["test"].y + nodes["test"].height < nodes["docs/html"].y
    assert len(graph.edges) == 5
    assert nodes["test"].shown[0].conclusion == "failure"
    assert lay_out([job("a"), job("b")]) is None


@pytest.mark.parametrize("values", [[0], [5, 5], [-3, 8], [1e-9, 2e-9], [1e15, 1e15 + 1]])
def test_a_chart_holds_any_values(values):
    chart = Chart(values)
    assert all(0 <= chart.y(value) <= 100 for value in values)
    assert 2 <= len(chart.ticks) <= 7
