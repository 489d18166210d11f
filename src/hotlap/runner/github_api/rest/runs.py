"""The run itself, with its jobs and artifacts."""

from hotlap.events import Artifact
from hotlap.runner.github_api.call import (
    ApiCall,
    Json,
    NotServed,
    Paged,
    RestRoutes,
    counted_list,
    first,
    timestamp,
)
from hotlap.runner.github_api.rest.code import repository
from hotlap.runner.services.http import HttpResponse
from hotlap.source.payloads import text_at

routes = RestRoutes()

_ATTEMPT = r"(?:/attempts/\d+)?"
_CONCLUSIONS = {"unavailable": "skipped", "interrupted": "cancelled"}  # GitHub lacks these two.
_LISTS = "jobs logs check_suite artifacts cancel rerun workflow"


def _own_run(call: ApiCall, number: str) -> Json:
    if number != call.job.github["run_id"]:
        raise NotServed("reading other runs")
    return call.job.bridge.wait(call.job.storage.run_record())


def _head(call: ApiCall) -> Json:
    github = call.job.github
    sha = text_at(call.event, "pull_request", "head", "sha") or github["sha"]
    return {"head_sha": sha, "head_branch": github["head_ref"] or github["ref_name"]}


@routes.on("GET /actions/runs/{n}" + _ATTEMPT, "actions")
def run(call: ApiCall, number: str) -> Json:
    record, github, url = (
        _own_run(call, number),
        call.job.github,
        f"{call.url}/actions/runs/{number}",
    )
    return {
        "id": record["id"],
        "node_id": f"WFR_{number}",
        "workflow_id": 0,
        "name": github["workflow"],
        "display_title": record["title"],
        "path": record["path"],
        "run_number": record["number"],
        "run_attempt": int(github["run_attempt"]),
        "event": record["event"],
        "status": "in_progress",
        "conclusion": None,
        **dict.fromkeys(
            ["created_at", "updated_at", "run_started_at"], timestamp(record["started"])
        ),
        **dict.fromkeys(["actor", "triggering_actor"], call.user(github["actor"])),
        **dict.fromkeys(["repository", "head_repository"], repository(call)),
        "head_commit": call.event.get("head_commit"),
        "pull_requests": [],
        **_head(call),
        "url": url,
        "html_url": f"{call.html_url}/actions/runs/{number}",
        **{f"{name}_url": f"{url}/{name}" for name in _LISTS.split()},
    }


@routes.on("GET /actions/runs/{n}" + _ATTEMPT + "/jobs", "actions")
def jobs(call: ApiCall, number: str) -> Paged:
    record = _own_run(call, number)
    return counted_list("jobs", [_job(call, record, one) for one in record["jobs"]])


@routes.on("GET /actions/jobs/{n}", "actions")
def job(call: ApiCall, number: str) -> Json:
    listed: list[Json] = jobs(call, call.job.github["run_id"]).items
    return first(one for one in listed if one["id"] == int(number))


def _job(call: ApiCall, run: Json, one: Json) -> Json:
    number, runs = one["number"], f"actions/runs/{run['id']}"
    return {
        "id": number,
        "node_id": f"CR_{number}",
        "run_id": run["id"],
        **_head(call),
        **_progress(one),
        "started_at": timestamp(one["started"] or run["started"]),
        "created_at": timestamp(run["started"]),
        "steps": [_progress(step) | {"number": step["number"]} for step in one["steps"]],
        "workflow_name": call.job.github["workflow"],
        "run_attempt": int(call.job.github["run_attempt"]),
        **dict.fromkeys(["runner_id", "runner_name", "runner_group_id", "runner_group_name"]),
        "labels": [],
        "url": f"{call.url}/actions/jobs/{number}",
        "run_url": f"{call.url}/{runs}",
        "html_url": f"{call.html_url}/{runs}/job/{number}",
        "check_run_url": f"{call.url}/check-runs/{number}",
    }


def _progress(one: Json) -> Json:
    started, conclusion = one["started"], one["conclusion"]
    return {
        "name": one["name"],
        "status": "completed" if conclusion else "in_progress" if started else "queued",
        "conclusion": _CONCLUSIONS.get(conclusion, conclusion),
        "started_at": started and timestamp(started),
        "completed_at": one["finished"] and timestamp(one["finished"]),
    }


@routes.on("GET /actions(?:/runs/{n})?/artifacts", "actions")
def artifacts(call: ApiCall, number: str = "") -> Paged:
    if number:
        _own_run(call, number)
    every = [_artifact(call, one) for one in call.job.bridge.wait(call.job.artifacts.all())]
    named = [one for one in every if call.query.get("name") in (None, one["name"])]
    return counted_list("artifacts", named[::-1])


@routes.on("GET /actions/artifacts/{n}", "actions")
def artifact(call: ApiCall, number: str) -> Json:
    return _artifact(call, _stored(call, number))


@routes.on("GET /actions/artifacts/{n}/zip", "actions")
def download_artifact(call: ApiCall, number: str) -> HttpResponse:
    file = call.job.blobs.new_file()
    call.job.bridge.wait(call.job.artifacts.fetch_whole(_stored(call, number), file))
    url = call.job.blobs.download_url(file, {"Content-Type": "application/zip"})
    return HttpResponse(status=302, headers={"Location": url})


@routes.on("DELETE /actions/artifacts/{n}", "actions", 204)
def delete_artifact(call: ApiCall, number: str) -> None:
    call.job.bridge.wait(call.job.artifacts.delete(_stored(call, number)))


def _stored(call: ApiCall, number: str) -> Artifact:
    return first(
        one for one in call.job.bridge.wait(call.job.artifacts.all()) if one.id == int(number)
    )


def _artifact(call: ApiCall, one: Artifact) -> Json:
    url = f"{call.url}/actions/artifacts/{one.id}"
    return {
        "id": one.id,
        "node_id": f"AR_{one.id}",
        "name": call.job.artifacts.given_name(one.name),
        "size_in_bytes": one.size,
        "digest": f"sha256:{one.digest}",
        "expired": False,
        "expires_at": None,
        **dict.fromkeys(["created_at", "updated_at"], timestamp(one.created)),
        "workflow_run": {"id": int(call.job.github["run_id"]), **_head(call)},
        "url": url,
        "archive_download_url": f"{url}/zip",
    }
