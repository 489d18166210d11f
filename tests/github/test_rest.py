"""The REST client, against a stand-in for GitHub."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from hotlap.common.errors import HotlapError
from hotlap.github.rest import FixedToken, GitHubError, RestClient, RestResponse
from hotlap.github.urls import api_url
from tests.github.stand_in import PERSONAL_TOKEN, GitHub


def client(github, **options):
    github.route(r"\w+ /echo")(lambda request: (200, [request.method, request.body]))
    return RestClient(github.api_url, FixedToken(PERSONAL_TOKEN), **{"write_interval": 0} | options)


@pytest.mark.parametrize(
    ("server", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://www.GitHub.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.example.org:8443", "https://git.example.org:8443/api/v3"),
    ],
)
def test_each_kind_of_host_has_its_api(server, api):
    assert api_url(server) == api


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirected_write_stays_a_write(github, status):
    github.troubles = [(status, None, {"Location": f"{github.api_url}/echo"})]
    assert client(github).post("/renamed", {"a": 1}) == ["POST", {"a": 1}]


def test_a_redirect_takes_the_token_to_no_other_host_and_leads_to_no_file(github, tmp_path):
    with GitHub() as other:
        other.route("GET /file", "anyone")(lambda request: (200, request.token))
        github.troubles = [(302, None, {"Location": f"{other.url}/file"})]
        assert client(github).get("/download") == ""
    (tmp_path / "file").write_text("1")
    github.troubles = [(302, None, {"Location": (tmp_path / "file").as_uri()})]
    with pytest.raises(GitHubError, match="unknown url type: file"):
        client(github).get("/download")
    github.route("GET /loop")(lambda _: (301, None, {"Location": "loop"}))
    with pytest.raises(GitHubError, match="answered 301"):
        client(github).get("/loop")


def test_pages_are_followed_only_as_far_as_they_are_read(github):
    @github.route("GET /list")
    def _(request):
        page = int(request.query.get("page", 1))
        link = f'<{github.api_url}/list?page={page + 1}>; rel="next"' if page < 3 else ""
        return 200, {"items": [page]}, {"Link": link}

    assert next(client(github).pages("/list", "items", state="all")) == 1
    assert [one.query for one in github.seen] == [{"per_page": "100", "state": "all"}]
    assert list(client(github).pages("/list", "items")) == [1, 2, 3]


def test_writes_keep_their_distance_even_from_several_threads(github):
    paced = client(github, write_interval=0.1)
    with ThreadPoolExecutor() as pool:
        list(pool.map(paced.post, ["/echo"] * 4))
    assert all(later.time - one.time >= 0.1 for one, later in pairwise(github.seen))


def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_not_tried_again(github):
    patient = client(github)
    github.troubles = [(403, None, {"Retry-After": "1"})]
    assert patient.get("/echo") == ["GET", None]
    assert github.seen[1].time - github.seen[0].time >= 1
    github.troubles = [(429, None, {"Retry-After": "900"})]
    for _ in range(2):
        with pytest.raises(GitHubError, match="rate limit") as raised:
            patient.get("/echo")
        assert raised.value.is_transient and 800 < raised.value.pause <= 900
    assert len(github.seen) == 3


@pytest.mark.parametrize(
    ("status", "headers", "body", "seconds"),
    [
        (201, {"x-ratelimit-remaining": "7"}, b"a comment on a rate limit", 0),
        (201, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1500"}, b"", 500),
        (403, {}, b"You have exceeded a secondary rate limit", 60),
        (403, {}, b"Resource not accessible", 0),
        (429, {"retry-after": "9"}, b"", 9),
    ],
)
def test_the_pause_is_the_one_that_github_asks_for(monkeypatch, status, headers, body, seconds):
    monkeypatch.setattr(time, "time", lambda: 1000)
    assert RestResponse("", status, headers, body).pause == seconds


def test_an_error_says_what_github_said_and_whether_to_try_again(github):
    needs = {"X-Accepted-GitHub-Permissions": "checks=write"}
    github.troubles = [(403, {"message": "Not accessible"}, needs), (502, "<html>")]
    with pytest.raises(GitHubError, match=r"403 Forbidden: Not accessible.*checks=write") as raised:
        client(github).post("/echo")
    assert not raised.value.is_transient
    with pytest.raises(GitHubError, match=r"answered 502 Bad Gateway$") as raised:
        client(github).get("/echo")
    assert raised.value.is_transient
    with GitHub() as stopped:
        pass
    with pytest.raises(GitHubError, match="cannot reach") as raised:
        client(stopped).get("/echo")
    assert raised.value.is_transient


def test_a_token_that_cannot_be_sent_is_not_shown():
    with pytest.raises(HotlapError, match="give the token alone") as raised:
        FixedToken("ghp_secret\nmore")
    assert "ghp_secret" not in str(raised.value)
