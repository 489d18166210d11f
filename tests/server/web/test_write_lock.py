"""The server answers readers while another process is writing to its database."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx

from tests.project import job, wait_for
from tests.server.serving import NAME

PAGES = (
    "/",
    "/grid",
    "/tests",
    "/benchmarks",
    "/workers",
    "/settings",
    "/runs/1",
    "/runs/1/jobs/1",
)
API = ("runs", "runs/1", "runs/1/why", "runs/1/attempts", "runs/1/jobs/1/log", "runs/1/artifacts")
API += ("queue", "workers", "deliveries", "tokens", f"secrets?repository={NAME}")
READS = ("/healthz", "/metrics", *PAGES, *(f"/api/v1/{path}" for path in API))


@contextmanager
def write_lock(site):
    with closing(sqlite3.connect(site.project.home / "history.sqlite", timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_reads_are_answered_and_a_tokens_use_is_recorded_afterwards(site, stranger):
    def last_use():
        return next(one["used"] for one in site.get("tokens") if one["name"] == "new")

    secret = site.post("tokens", name="new", role="admin")["token"]
    stranger.headers["Authorization"] = f"Bearer {secret}"
    with write_lock(site):
        assert {path: stranger.get(path).status_code for path in READS} == dict.fromkeys(READS, 200)
        assert last_use() is None
    assert wait_for(last_use)


def test_reads_are_answered_while_the_service_itself_waits_for_the_lock(site):
    def is_waiting():
        """Even a list of workflows asks the service's thread, for the forge's token."""
        try:
            site.http.get("/api/v1/workflows", params={"repository": NAME}, timeout=2)
        except httpx.ReadTimeout:
            return True

    def keys():
        return [one["key"] for one in site.get("deliveries")]

    with ThreadPoolExecutor() as pool:
        with write_lock(site):
            webhook = pool.submit(site.webhook, "watch", {"action": "started"}, "held up")
            wait_for(is_waiting)
            statuses = {path: site.http.get(path).status_code for path in READS}
            assert statuses == dict.fromkeys(READS, 200)
            assert site.webhook("watch", {}, secret="another").status_code == 401
            assert not webhook.done() and "held up" not in keys()
        assert webhook.result().status_code == 202
    assert "held up" in keys()


def test_a_killed_run_is_shown_at_once_and_closed_afterwards(site):
    local = site.project.write("../local.yml", job("- run: echo from a laptop; sleep 600"))
    process = site.project.start_run("-W", local)
    run = wait_for(lambda: site.get("runs", status="in_progress"))[0]["id"]
    wait_for(lambda: "from a laptop\n" in site.http.get(f"/api/v1/runs/{run}/jobs/1/log").text)
    with write_lock(site):
        process.kill()
        process.wait()
        assert site.run(run)["conclusion"] is None
        assert site.http.get("/").status_code == 200
    assert site.ended(run)["conclusion"] == "interrupted"
