"""The questions that people bring to the dashboard, and its answers."""

import random
import re

import httpx

from hotlap.bench.history.records import Point, Series
from hotlap.bench.results import Cell
from hotlap.server.web.views.benchmarks import Chart, Trend, TrendStep, in_plain_unit
from hotlap.server.web.wording import short_names
from hotlap.store.database import Database
from hotlap.store.reports import origin_of
from hotlap.testing.history import stored
from hotlap.testing.results import CaseAttempt, CaseResult, SuiteReport
from tests.project import job, wait_for
from tests.server.serving import NAME, TOKEN, Server


def text_of(server, path):
    html = server.http.get(path).raise_for_status().text
    return " ".join(re.sub("<[^>]+>", "", html.partition("<main")[2]).split())


def test_who_has_the_devices_and_why_each_job_waits(project):
    project.declare_devices(3)
    holds = "- run: echo began >> TRACE; exec sleep 600".replace("TRACE", str(project.trace_file))
    project.workflow(job(holds).replace("self-hosted", "gpu"))
    server = Server(project, "concurrent-jobs = 1").start()
    [first] = server.push()
    wait_for(lambda: project.trace)
    [second] = server.push()
    server.waiting(second, f"(1 slot, in use by run {first})")

    project.start("lease", "--", "sleep", "600")
    local = project.start_run()
    wait_for(lambda: len(project.trace) == 2)

    def holders():
        found = [one["holder"] for one in server.get("workers")[0]["devices"]]
        return all(found) and all(one["user"] or one["run"] == first for one in found) and found

    assert sorted(one["run"] or 0 for one in wait_for(holders)) == [0, first, 3]
    assert [one["fault"] for one in server.get("workers")[0]["devices"]] == [""] * 3
    assert 'href="/runs/3/jobs/1"' in server.http.get("/workers").text
    server.waiting(second, f"(in use by run {first}, leased by the user ")
    project.start_run()
    assert server.waiting(4, "waiting for 1 device")["name"] == "a"

    server.post("runs/3/cancel")
    assert "HOTLAP_TOKEN cancelled it" in project.finish(local).text
    [usage] = server.get("usage")
    assert usage["device_hours"] == usage["job_hours"] > 0
    assert usage["runs"] in (2, 3)


def test_whether_the_branch_is_green(project):
    project.workflow("name: CI\n" + job("- run: exit 1"))
    project.workflow("name: Extra\n" + job("- run: exit 1", continue_on_error="true"), "x.yml")
    server = Server(project).start()
    red, allowed = map(server.ended, server.push("Übung macht den Meister"))
    assert 'banner failure" id="why"' in server.http.get(f"/runs/{red['id']}").text
    assert 'banner warning" id="why"' in server.http.get(f"/runs/{allowed['id']}").text
    assert len(server.get("runs", q="MEISTER übung")) == 2

    (project.root / ".github/workflows/x.yml").unlink()
    project.workflow("name: CI\n" + job("- run: exit 0"))
    project.run()
    grid = server.http.get("/grid").text
    assert re.findall(r'class="cell (\w+)" href', grid) == ["failure", "tolerated"]
    assert len(re.findall(r'class="job[\w ]* failure"', grid)) == 1

    project.workflow("on: push\njobs: {a: {stpes: []}}")
    [invalid] = server.push()
    assert f'class="cell failure" href="/runs/{invalid}"' in server.http.get("/grid").text


def test_since_when_a_test_is_red(project):
    project.workflow(job("- run: 'true'"))
    server, shas = Server(project).start(), []
    database = Database(project.home)
    for title, outcome in (("Fine", "passed"), ("Break it", "failed"), ("Later", "failed")):
        run = server.ended(*server.push(title))
        shas.append(run["sha"])
        results = [CaseResult("math.py::test_Add", (CaseAttempt(outcome, 1),))]
        results += [CaseResult(f"test_many[{n}]", (CaseAttempt("passed", 1),)) for n in range(130)]
        stored.record(database, origin_of(database, run["id"], 1), SuiteReport(results=results))

    assert [one["since"] for one in server.get("tests/failing")] == [shas[1]]
    assert f"Since {shas[1][:7]} Break it; it last passed at {shas[0][:7]}" in text_of(
        server, "/tests"
    )
    assert [one["sha"] for one in server.get("tests/history", test="test_add")] == shas[::-1]
    assert len(server.get("tests/history", test="add math", outcome="failed", skip=1)) == 1
    assert server.get("tests/history", test="add", branch="other") == []
    assert f"{shas[2][:7]} Later" in text_of(server, "/tests?test=ADD")
    assert 'href="/runs/3"' in server.http.get("/tests?test=ADD").text
    pages = [text_of(server, f"/tests?test=many&skip={skip}") for skip in (0, 100)]
    assert [
        (one.count("test_many["), " Next " in one.partition("Keyboard")[0]) for one in pages
    ] == [(100, True), (30, False)]


def test_a_limited_token_sees_nothing_of_other_repositories(site):
    database = Database(site.project.home)
    results = [CaseResult("test_private", (CaseAttempt("failed", 1),))]
    stored.record(database, origin_of(database, site.eventful, 1), SuiteReport(results=results))
    paths = site.get("openapi.json")["paths"]
    asked = [re.sub(r"{\w+}", "1", path) for path in paths if "get" in paths[path]]
    asked += [
        "/",
        "/grid",
        "/tests",
        "/benchmarks",
        "/usage",
        "/workers",
        "/runs/1",
        "/runs/1/jobs/1",
    ]
    asked += ["/runs/1/jobs/1/steps/2", "/runs/1/jobs/1/search"]

    def revealing(repository):
        made = site.project.hotlap("token", "create", repository[:5], "-R", repository)
        headers = {"Authorization": f"Bearer {made.out.strip()}"}
        answers = {
            path: site.http.get(path, headers=headers, params=query | {"q": "e", "test": "private"})
            for query in ({}, {"repository": NAME})
            for path in asked
        }
        signs = "Speed up|leaked|test_private|hand.yml|topic/"
        return {path for path, one in answers.items() if re.search(signs, one.text)}

    assert revealing("other/project") == set()
    assert revealing(NAME.upper()) >= {"/", "/tests", "/usage", "/runs/1", "/api/v1/tests/history"}


def test_wrong_tokens_are_slowed_down_and_those_in_use_go_on(site):
    def status(token, address):
        headers = {"Authorization": f"Bearer {token}", "X-Forwarded-For": address}
        return client.get("/api/v1/repositories", headers=headers).status_code

    with httpx.Client(base_url=site.url, trust_env=False, timeout=60) as client:
        assert status(TOKEN, "192.0.2.1") == 200
        assert {status("revoked", "192.0.2.1") for _ in range(30)} == {401}
        for address in ("192.0.2.1", "192.0.2.2"):
            answers = [status(f"guess-{n}", address) for n in range(40)]
            assert (answers[:19], 429 in answers) == ([401] * 19, True)
        assert (status(TOKEN, "192.0.2.1"), status(TOKEN, "192.0.2.3")) == (200, 200)


def test_long_names_of_a_matrix_stay_apart():
    chance = random.Random(0)
    for _ in range(300):
        axes = [
            ["linux.g5.12xlarge.nvidia.gpu." + "x" * chance.randrange(9) + end for end in ends]
            for ends in chance.choices(["a", "ab", "abc"], k=chance.randint(1, 4))
        ]
        names = {f"unit tests ({', '.join(map(chance.choice, axes))})" for _ in range(8)}
        short = short_names(names, 26)
        assert len(set(short.values())) == len(names)
        assert max(map(len, short.values())) <= 26
    names = [f"integration tests (ubuntu-22.04, cuda-12.4, {n})" for n in (1, 2)]
    assert list(short_names(names, 26).values()) == ["… 1", "… 2"]


def test_charts_have_a_plain_unit_and_labels_that_do_not_overlap():
    series = Series(1, "", Cell(model="m"), "latency", "", "ms", "lower")
    shown = in_plain_unit(Trend(series, [Point(1.235e-05, "", None, 0)], []))
    assert (round(shown.points[0].value, 6), shown.series.unit) == (12.35, "ns")
    steps = [TrendStep(n, 1, 1, n / 100, "worse") for n in (50, 52, 54, 90)]
    assert Chart(range(100)).label_rows(steps) == {90: 0, 54: 0, 52: 1}
