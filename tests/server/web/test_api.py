import io
import json
import re
import zipfile

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.project import job, wait_for
from tests.server.serving import NAME
from tests.server.web.samples import BRANCH, LINES, MARKUP


def test_runs_are_those_of_the_command_line_with_local_ones_too(site):
    project = site.project
    local = project.write("../local.yml", job("- run: echo from a laptop; sleep 600"))
    process = project.start_run("-W", local)
    run = wait_for(lambda: site.get("runs", status="in_progress", branch="main"))[0]["id"]
    wait_for(lambda: "from a laptop\n" in site.http.get(f"/api/v1/runs/{run}/jobs/1/log").text)
    process.kill()
    assert site.ended(run)["conclusion"] == "interrupted"
    assert "hotlap rerun" in site.http.post(f"/api/v1/runs/{run}/rerun").json()["detail"]

    assert site.get("runs") == project.hotlap("runs", "--json").json
    assert site.run(site.eventful) == project.hotlap("show", site.eventful, "--json").json
    assert [one["id"] for one in site.get("runs", branch=BRANCH, q="SPEED up")][-1] == site.eventful
    assert site.get("runs", q="%") == []
    pages = [site.http.get("/api/v1/runs?limit=1")]
    while "next" in pages[-1].links:
        pages.append(site.http.get(pages[-1].links["next"]["url"]))
    assert [run for page in pages for run in page.json()] == site.get("runs")


def test_logs_causes_and_artifacts_are_data_that_no_browser_runs(site):
    run, test = f"runs/{site.eventful}", f"runs/{site.eventful}/jobs/{site.jobs['test']}"
    log = site.http.get(f"/api/v1/{test}/log")
    assert log.headers["content-type"].startswith("text/plain")
    assert log.headers["x-content-type-options"] == "nosniff"
    assert log.text.splitlines()[:LINES] == [f"batch {n + 1} done" for n in range(LINES)]
    assert [hit["line"] for hit in site.get(f"{test}/search", q="BATCH 123456 ")] == [123456]
    (diagnosis,) = site.get(f"{run}/why")
    assert (diagnosis["cause"]["kind"], diagnosis["cause"]["number"]) == (
        "out of memory",
        LINES + 1,
    )

    (artifact,) = site.get(f"{run}/artifacts")
    download = site.http.get(f"/api/v1/{run}/artifacts/{artifact['id']}")
    assert download.headers["content-disposition"] == 'attachment; filename="report.zip"'
    assert download.headers["content-security-policy"].startswith("sandbox")
    assert (
        zipfile.ZipFile(io.BytesIO(download.content)).read("report.html").decode().strip() == MARKUP
    )


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/v1/runs/9999", 404, "there is no run 9999"),
        (f"/api/v1/runs/{10**30}", 422, "path.run"),
        ("/api/v1/runs/1/jobs/99/log", 404, "has no job 99"),
        ("/api/v1/runs/1/jobs/1/log?attempt=2", 404, "lost attempt 2"),
        ("/api/v1/runs/1/artifacts/99", 404, "may have expired"),
        ("/api/v1/runs?limit=0", 422, "query.limit"),
        ("/api/v1/benchmarks/99999", 404, "no series"),
        ("/api/v1/workflows?repository=example/widget", 400, f'did you mean "{NAME}"'),
        ("/static/..%2Fapp.py", 404, "Not Found"),
    ],
)
def test_a_bad_address_says_what_is_wrong(site, path, status, words):
    answer = site.http.get(path)
    assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text


def test_a_secret_is_never_given_back(site):
    address = f"/api/v1/secrets/DEPLOY_KEY?repository={NAME}"
    for body in ('{"valeu": "hunter2"}', '{"value": ["hunter2"]}', '{"value": "hunter2\\ud800"}'):
        answer = site.http.put(address, content=body, headers={"Content-Type": "application/json"})
        assert (answer.status_code, "hunter2" in answer.text) == (422, False)
    site.set_secret("DEPLOY_KEY", "hunter2")
    for text in (json.dumps(site.get("secrets", repository=NAME)), site.http.get("/settings").text):
        assert "DEPLOY_KEY" in text and "hunter2" not in text
    assert [site.http.delete(address).status_code for _ in range(2)] == [204, 400]


def test_the_openapi_document_is_whole(site):
    document = site.get("openapi.json")
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document))) <= set(schemas)
    record = site.run(site.eventful)
    assert (
        set(schemas["RunRecord"]["required"])
        <= set(record)
        <= set(schemas["RunRecord"]["properties"])
    )
    assert document["paths"]["/api/v1/dispatches"]["post"]["security"] == [{"token": ["admin"]}]
    assert document["paths"]["/healthz"]["get"]["security"] == []


def test_prometheus_reads_the_metrics(site):
    families = text_string_to_metric_families(site.http.get("/metrics").text)
    values = {(one.name, *one.labels.values()): one.value for f in families for one in f.samples}
    assert values["hotlap_runs_total", "failure", NAME] >= 1
    assert values["hotlap_jobs_total", "success", NAME] >= 1
    assert (values["hotlap_workers", "ready"], values["hotlap_jobs_waiting",]) == (1, 0)


def test_a_job_is_listed_with_its_worker_and_counted_while_it_runs(site):
    site.project.trace_file.touch()
    run = site.post("dispatches", repository=NAME, workflow="hand.yml")["id"]
    site.post(f"runs/{run}/approve", job=site.waiting(run, "approval")["job"])
    (placed,) = wait_for(lambda: site.get("workers")[0]["jobs"])
    (attempt,) = site.get(f"runs/{run}/attempts")
    assert placed == {"run": run, "job": 1, "name": "train", "started": attempt["started"]}
    assert "hotlap_jobs_running 1.0" in site.http.get("/metrics").text
    site.post(f"runs/{run}/cancel")
    site.ended(run)
    assert site.get("workers")[0]["jobs"] == []
