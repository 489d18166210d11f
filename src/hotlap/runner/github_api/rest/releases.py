"""The event's release and those that the run makes. Of an asset, only its size and digest stay."""

import hashlib
from typing import Any

from hotlap.runner.github_api.call import (
    ApiCall,
    Json,
    NotServed,
    RestRoutes,
    first,
    invalid,
    shown,
)
from hotlap.runner.github_api.rest.code import default_ref, head_time

routes = RestRoutes()

_FIELDS = {
    **dict.fromkeys(["tag_name", "target_commitish", "name", "body", "make_latest"], str),
    **dict.fromkeys(["draft", "prerelease", "generate_release_notes"], bool),
}


@routes.on("GET /releases", "contents")
def releases(call: ApiCall) -> list[Json]:
    known = {one["id"]: one for one in call.records("release")}
    if given := call.event.get("release"):
        own = {"id": 1, "created_at": head_time(call)} | given
        changes = known.pop(own["id"], {})
        known = {own["id"]: own | changes} | known
    return [_release(call, one) for one in reversed(known.values())]


@routes.on("GET /releases/{n}", "contents")
def release(call: ApiCall, number: int | str) -> Json:
    return first(one for one in releases(call) if one["id"] == int(number))


@routes.on("GET /releases/tags/{path}", "contents")
def release_of_tag(call: ApiCall, tag: str) -> Json:
    return first(one for one in releases(call) if one["tag_name"] == tag and not one["draft"])


@routes.on("GET /releases/latest", "contents")
def latest_release(call: ApiCall) -> Json:
    call.job.note("asked GitHub's API for the latest release; it knows only the run's own")
    return first(one for one in releases(call) if not one["draft"] and not one["prerelease"])


@routes.on("POST /releases", "contents", 201)
def create_release(call: ApiCall) -> Json:
    fields = call.fields("tag_name", **_FIELDS)
    if any(one["tag_name"] == fields["tag_name"] and not one["draft"] for one in releases(call)):
        raise invalid("Release", "tag_name", "already_exists")
    return _release(call, call.create("release", fields["tag_name"], fields))


@routes.on("PATCH /releases/{n}", "contents")
def edit_release(call: ApiCall, number: str) -> Json:
    tag = release(call, number)["tag_name"]
    call.write("update", "release", int(number), tag, call.fields(**_FIELDS))
    return release(call, number)


@routes.on("DELETE /releases/{n}", "contents", 204)
def delete_release(call: ApiCall, number: str) -> None:
    call.delete("release", number)


@routes.on("GET /releases/{n}/assets", "contents")
def assets(call: ApiCall, number: int | str) -> Any:
    return release(call, number)["assets"]


@routes.on("POST /releases/{n}/assets", "contents", 201)
def upload_asset(call: ApiCall, number: str) -> Json:
    target, name = release(call, number), call.query.get("name")
    if not name:
        raise invalid("ReleaseAsset", "name", "missing_field")
    if any(one["name"] == name for one in target["assets"]):
        raise invalid("ReleaseAsset", "name", "already_exists")
    digest, size = hashlib.sha256(), 0
    for block in call.upload:
        digest.update(block)
        size += len(block)
    fields = {"name": name, "size": size, "digest": f"sha256:{digest.hexdigest()}"}
    return _asset(call, call.create("release asset", target["tag_name"], fields))


@routes.on("GET /releases/assets/{n}", "contents")
def asset(call: ApiCall, number: str) -> Json:
    if "octet-stream" in call.accept:
        raise NotServed("downloading a release's asset")
    return _asset(call, call.record("release asset", number))


@routes.on("DELETE /releases/assets/{n}", "contents", 204)
def delete_asset(call: ApiCall, number: str) -> None:
    call.delete("release asset", number)


def _release(call: ApiCall, record: Json) -> Json:
    tag, url = record["tag_name"], f"{call.url}/releases/{record['id']}"
    return {
        "name": None,
        "body": None,
        "draft": False,
        "prerelease": False,
        "author": call.user(),
        "target_commitish": default_ref(call).removeprefix("refs/heads/"),
        "published_at": None if record.get("draft") else record["created_at"],
        **shown(record, "RL"),
        "assets": [_asset(call, one) for one in call.records("release asset", tag)],
        "url": url,
        "html_url": f"{call.html_url}/releases/tag/{tag}",
        "assets_url": f"{url}/assets",
        "upload_url": f"{url}/assets{{?name,label}}",
        **{f"{kind}_url": f"{call.url}/{kind}/{tag}" for kind in ("zipball", "tarball")},
    }


def _asset(call: ApiCall, record: Json) -> Json:
    page = f"{call.html_url}/releases/download/{record['subject']}/{record['name']}"
    return shown(record, "RA") | {
        "state": "uploaded",
        "label": None,
        "download_count": 0,
        "uploader": call.user(),
        "content_type": "application/octet-stream",
        "url": f"{call.url}/releases/assets/{record['id']}",
        "browser_download_url": page,
    }
