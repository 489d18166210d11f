"""Signing in as an App, against a stand-in that checks the JWT as GitHub describes."""

import pytest

from hotlap.common.errors import HotlapError
from hotlap.github.app import AppKey, GitHubApp, InstallationCredentials, revoke_token
from hotlap.github.rest import GitHubError, RestClient
from tests.github.stand_in import APP_ID, app_pem


@pytest.fixture
def app(github):
    github.route("GET /whoami")(lambda request: (200, request.token))
    return GitHubApp(github.api_url, AppKey(APP_ID, app_pem().replace("\n", "\r\n")))


@pytest.mark.parametrize("target", ["example", "example/widgets"])
def test_a_token_is_kept_until_it_is_old_or_refused(github, app, target):
    client = RestClient(github.api_url, InstallationCredentials(app, target))
    first = client.get("/whoami")
    assert client.get("/whoami") == first
    github.tokens, github.installation, github.token_seconds = {}, 2, 200  # installed again
    assert len({first, client.get("/whoami"), client.get("/whoami")}) == 3


def test_a_limited_token_is_revoked(github, app):
    token = app.create_token(1, ["widgets"], {"contents": "read"}).value
    assert github.tokens == {
        token: {"repositories": ["widgets"], "permissions": {"contents": "read"}}
    }
    for _ in range(2):
        revoke_token(github.api_url, token)
    assert github.tokens == {}


def test_mistakes_in_setting_it_up_are_named(github, app):
    with pytest.raises(HotlapError, match="private key cannot be read"):
        AppKey(APP_ID, app_pem()[:200])
    with pytest.raises(GitHubError, match="401 Unauthorized: Bad credentials"):
        GitHubApp(github.api_url, AppKey("7", app_pem())).installation("example")
    github.installation = None
    with pytest.raises(GitHubError, match="not installed on example/widgets"):
        app.installation("example/widgets")
