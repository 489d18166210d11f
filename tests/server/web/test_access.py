import asyncio
import re
import socket

import httpx
import pytest
from fastapi import APIRouter

from hotlap.config import Settings
from hotlap.server.service import Service
from hotlap.server.settings import ServerSettings
from hotlap.server.web.app import make_app
from hotlap.store.access import create_token, ensure_admin, find_token, revoke_token
from hotlap.store.connections import ServerDatabase
from hotlap.store.database import Database
from tests.server.serving import NAME, TOKEN

PAGES = ("/", "/grid", "/tests", "/benchmarks", "/workers", "/api", "/runs/1", "/runs/1/jobs/1")


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


def sign_in(client, token=TOKEN, **fields):
    answer = client.post("/sign-in", data={"token": token, **fields})
    assert answer.status_code == 303
    return answer


def test_all_but_health_sign_in_and_webhooks_needs_a_token(site, stranger):
    paths = site.get("openapi.json")["paths"]
    asked = [(method, re.sub(r"{\w+}", "1", path)) for path in paths for method in paths[path]]
    asked += [("get", path) for path in (*PAGES, "/settings", "/openapi.json", "/nowhere")]
    assert len(asked) > 40
    for headers in (
        {},
        bearing("wrong"),
        bearing("x" * 5000),
        {"Cookie": f"hotlap_session={TOKEN}"},
    ):
        answers = {path: stranger.request(method, path, headers=headers) for method, path in asked}
        admitted = {path for path, one in answers.items() if one.status_code != 401}
        assert admitted - {"/webhooks/1"} == {"/healthz"}
    page = stranger.get("/grid?branch=a", headers={"Accept": "text/html"})
    assert page.headers["location"] == "/sign-in?next=%2Fgrid%3Fbranch%3Da"


def test_each_role_does_only_its_part_until_it_is_revoked(site, stranger):
    secret = site.project.hotlap("token", "create", "viewer").out.strip()
    viewer, machine = bearing(secret), site.post("tokens", name="box", role="worker")["token"]
    assert {stranger.get(path, headers=viewer).status_code for path in (*PAGES, "/metrics")} == {
        200
    }
    for method, path in [
        ("post", f"/api/v1/runs/{site.eventful}/rerun"),
        ("post", f"/runs/{site.eventful}/cancel"),
        ("get", f"/api/v1/secrets?repository={NAME}"),
        ("post", "/api/v1/tokens"),
        ("get", "/settings"),
    ]:
        assert stranger.request(method, path, headers=viewer).status_code == 403, path
    assert "Rerun" not in stranger.get(f"/runs/{site.eventful}", headers=viewer).text
    assert stranger.get("/api/v1/runs", headers=bearing(machine)).status_code == 403
    assert stranger.post("/sign-in", data={"token": machine}).status_code == 401

    sign_in(stranger, secret)
    session = stranger.cookies["hotlap_session"]
    stored = b"".join(file.read_bytes() for file in site.project.home.glob("history.sqlite*"))
    assert b"viewer" in stored
    assert not [one for one in (secret, machine, TOKEN, session) if one.encode() in stored]
    listed = {one["name"]: one for one in site.project.hotlap("token", "list", "--json").json}
    assert listed["viewer"]["used"] and listed["box"]["role"] == "worker"

    assert stranger.get("/").status_code == 200
    assert site.project.hotlap("token", "revoke", "viewer").status == 0
    assert stranger.get("/").status_code == stranger.get("/", headers=viewer).status_code == 401
    mistyped = site.project.hotlap("token", "revoke", "boxx")
    assert (mistyped.status, 'did you mean "box"' in mistyped.err) == (2, True)


def test_a_cookie_changes_nothing_without_its_own_form(site, stranger):
    cookie = sign_in(stranger).headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie
    earlier = re.search(r'name="csrf" value="(\w+)"', stranger.get("/").text)[1]
    sign_in(stranger)
    csrf = re.search(r'name="csrf" value="(\w+)"', stranger.get("/").text)[1]
    fields = {"name": "by form", "role": "read"}
    for given, headers in [
        ("", {}),
        ("é", {}),
        (earlier, {}),
        (csrf, {"Origin": "http://127.0.0.1:1"}),
        (csrf, {"Sec-Fetch-Site": "same-site"}),
    ]:
        answer = stranger.post("/settings/tokens", data=fields | {"csrf": given}, headers=headers)
        assert answer.status_code == 403
    assert stranger.post("/api/v1/tokens", json=fields).status_code == 403
    foreign = {"Origin": "null"}
    assert stranger.post("/sign-in", data={"token": TOKEN}, headers=foreign).status_code == 403
    assert "by form" not in [one["name"] for one in site.get("tokens")]

    own = {"Origin": site.url}
    assert stranger.post("/settings/tokens", data=fields | {"csrf": csrf}, headers=own).is_success
    session = stranger.cookies["hotlap_session"]
    stranger.post("/sign-out", data={"csrf": csrf})
    assert stranger.get("/", headers={"Cookie": f"hotlap_session={session}"}).status_code == 401


@pytest.mark.parametrize("wanted", ["//a.test", "https://a.test", "/\\a.test", "/\t/a.test", ""])
def test_signing_in_leads_only_to_this_server(stranger, wanted):
    assert sign_in(stranger, next=wanted).headers["location"] == "/"


def test_a_large_request_is_refused_before_it_is_sent(site):
    def answer_to(*lines, body=b""):
        with socket.create_connection(("127.0.0.1", int(site.port)), timeout=30) as connection:
            connection.sendall("\r\n".join([*lines, "Host: here", "", ""]).encode() + body)
            return connection.recv(12).split()[1]

    post, token = "POST /api/v1/tokens HTTP/1.1", f"Authorization: Bearer {TOKEN}"
    assert answer_to(post, token, f"Content-Length: {10**10}") == b"413"
    assert answer_to("POST /sign-in HTTP/1.1", f"Content-Length: {10**7}") == b"413"
    assert answer_to(post, "Content-Length: 1000") == b"401"
    endless = b"7fffffff\r\n" + b" " * ((1 << 20) + 1)
    assert answer_to(post, token, "Transfer-Encoding: chunked", body=endless) == b"413"


def test_a_route_that_says_nothing_is_for_administrators(tmp_path):
    database, router = ServerDatabase(tmp_path), APIRouter()
    router.get("/added")(lambda: "hello")
    app = make_app(Service(ServerSettings(Settings(tmp_path), ()), database), [router], "first")
    app.get("/added/later")(lambda: "hello")
    viewer = create_token(database, "viewer", "read")

    async def statuses():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return [
                (await client.get(f"http://here{path}", headers=headers)).status_code
                for path in ("/added", "/added/later")
                for headers in ({}, bearing(viewer), bearing("first"))
            ]

    assert asyncio.run(statuses()) == [401, 403, 200, 401, 404, 200]


def test_the_first_token_is_made_once_and_a_revoked_one_stays_revoked(tmp_path):
    database = Database(tmp_path)
    made = ensure_admin(database, None)
    assert find_token(database, made).role == "admin"
    assert ensure_admin(database, None) is ensure_admin(database, "old\n") is None
    assert find_token(database, "old")
    ensure_admin(database, "new")
    assert not find_token(database, "old") and find_token(database, "new")
    for name in ("HOTLAP_TOKEN", "admin"):
        revoke_token(database, name)
    assert ensure_admin(database, "new") not in (None, made)
    assert not find_token(database, "new")
