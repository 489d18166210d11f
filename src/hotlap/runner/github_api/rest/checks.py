"""Commit statuses and check runs."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hotlap.runner.github_api.call import (
    ApiCall,
    Json,
    Paged,
    RestRoutes,
    counted_list,
    invalid,
    shown,
)
from hotlap.runner.github_api.rest.code import commit_sha, repository

routes = RestRoutes()

_Summary = Annotated[str, Meta(max_length=65_535)]


class _Annotation(Struct):
    path: str
    start_line: int
    end_line: int
    annotation_level: Literal["notice", "warning", "failure"]
    message: str


class _Output(Struct):
    summary: _Summary
    title: str | None = None
    text: _Summary | None = None
    annotations: Annotated[list[_Annotation], Meta(max_length=50)] = []


_CHECK_RUN = {
    **dict.fromkeys(["name", "details_url", "external_id", "started_at", "completed_at"], str),
    "status": Literal["queued", "in_progress", "completed"],
    "conclusion": Literal[
        "action_required", "cancelled", "failure", "neutral", "success", "skipped", "timed_out"
    ],
    "output": _Output,
}


@routes.on("POST /statuses/{name}", "statuses", 201)
def create_status(call: ApiCall, ref: str) -> Json:
    state = Literal["error", "failure", "pending", "success"]
    description = Annotated[str, Meta(max_length=140)]
    fields = call.fields("state", state=state, context=str, description=description, target_url=str)
    return _status(call, call.create("status", commit_sha(call, ref), fields))


@routes.on("GET /statuses/{path}", "statuses")
@routes.on("GET /commits/{path}/statuses", "statuses")
def statuses(call: ApiCall, ref: str) -> list[Json]:
    return [_status(call, one) for one in call.records("status", commit_sha(call, ref))[::-1]]


@routes.on("GET /commits/{path}/status", "statuses")
def combined_status(call: ApiCall, ref: str) -> Paged:
    sha = commit_sha(call, ref)
    latest = list({one["context"].lower(): one for one in statuses(call, sha)[::-1]}.values())
    states, url = {one["state"] for one in latest}, f"{call.url}/commits/{sha}"
    waiting = "success" if states == {"success"} else "pending"
    around = {
        "state": "failure" if states & {"error", "failure"} else waiting,
        "sha": sha,
        "total_count": len(latest),
        "repository": repository(call),
        "commit_url": url,
        "url": f"{url}/status",
    }
    return Paged("statuses", latest, around)


def _status(call: ApiCall, record: Json) -> Json:
    blanks = {"context": "default", "description": None, "target_url": None, "avatar_url": None}
    url = f"{call.url}/statuses/{record['subject']}"
    return blanks | shown(record, "SC") | {"creator": call.user(), "url": url}


@routes.on("POST /check-runs", "checks", 201)
def create_check_run(call: ApiCall) -> Json:
    sha = commit_sha(call, call.fields("name head_sha", name=str, head_sha=str)["head_sha"])
    return _check_run(call, call.create("check run", sha, _check_run_fields(call)))


@routes.on("PATCH /check-runs/{n}", "checks")
def update_check_run(call: ApiCall, number: str) -> Json:
    return _check_run(call, call.update("check run", number, _check_run_fields(call)))


def _check_run_fields(call: ApiCall) -> Json:
    fields = call.fields(**_CHECK_RUN)
    if fields.get("status") == "completed" and "conclusion" not in fields:
        raise invalid("CheckRun", "conclusion", "missing_field")
    return fields | ({"status": "completed"} if "conclusion" in fields else {})


@routes.on("GET /check-runs/{n}", "checks")
def check_run(call: ApiCall, number: str) -> Json:
    return _check_run(call, call.record("check run", number))


@routes.on("GET /commits/{path}/check-runs", "checks")
def check_runs(call: ApiCall, ref: str) -> Paged:
    found = [
        one
        for one in (
            _check_run(call, one) for one in call.records("check run", commit_sha(call, ref))
        )
        if call.query.get("check_name") in (None, one["name"])
        and call.query.get("status") in (None, one["status"])
    ]
    return counted_list("check_runs", found[::-1])


@routes.on("GET /check-runs/{n}/annotations", "checks")
def annotations(call: ApiCall, number: int | str) -> list[Json]:
    """Each update adds to them."""
    record = call.record("check run", number)
    blanks = dict.fromkeys(["start_column", "end_column", "title", "raw_details"])
    return [
        blanks | one | {"blob_href": f"{call.html_url}/blob/{record['subject']}/{one['path']}"}
        for write in call.writes("check run")
        if write.id == record["id"]
        for one in write.fields.get("output", {}).get("annotations", ())
    ]


def _check_run(call: ApiCall, record: Json) -> Json:
    number, given = record["id"], record.get("output", {})
    url = f"{call.url}/check-runs/{number}"
    output = {key: given.get(key) for key in ("title", "summary", "text")}
    output["annotations_count"] = len(annotations(call, number))
    return {
        **dict.fromkeys(["conclusion", "details_url", "external_id", "app"]),
        "status": "queued",
        "started_at": record["created_at"],
        "pull_requests": [],
        "completed_at": record["updated_at"] if "conclusion" in record else None,
        **shown(record, "CR"),
        "head_sha": record["subject"],
        "output": output | {"annotations_url": f"{url}/annotations"},
        "check_suite": {"id": int(call.job.github["run_id"])},
        "url": url,
        "html_url": f"{call.html_url}/runs/{number}",
    }
