"""Makes and removes scale sets and their runners, in GitHub's Actions service."""

import threading
from collections.abc import Sequence
from urllib.parse import urlencode

from msgspec import Struct

from hotlap.github.rest import Credentials, FixedToken, GitHubError, RestClient, RestResponse
from hotlap.github.scale_sets.messages import JitRunner, Listing, Named, ScaleSet, read_answer
from hotlap.github.scale_sets.scope import RunnerScope

SCALE_SETS = "/_apis/runtime/runnerscalesets"
API_VERSION = {"api-version": "6.0-preview"}
_RUNNERS = "/_apis/distributedtask/pools/0/agents"
_DEFAULT_GROUP = 1


class JobStillRunning(GitHubError):
    """GitHub has given the runner a job, and so will not remove it."""


class _Token(Struct, frozen=True):
    token: str
    url: str = ""


class _AdminCredentials:
    """The service's own token, for which GitHub exchanges a registration token."""

    def __init__(self, scope: RunnerScope, rest: RestClient) -> None:
        self._scope = scope
        self._rest = rest
        self._held: _Token | None = None
        self._renewing = threading.Lock()

    def current(self) -> _Token:
        with self._renewing:
            self._held = self._held or self._sign_in()
            return self._held

    def token(self) -> str:
        return self.current().token

    def discard(self, token: str) -> bool:
        with self._renewing:
            if self._held and self._held.token == token:
                self._held = None
        return True

    def _sign_in(self) -> _Token:
        scope = self._scope
        self._rest.credentials.token()  # An App's own errors need no advice on permissions.
        try:
            granted = self._rest.request("POST", f"{scope.runners_path}/registration-token")
        except GitHubError as error:
            if error.is_transient:
                raise
            raise GitHubError(f"{error}\n{_advice(scope, error.status)}", error.status) from None
        headers = {"Authorization": f"RemoteAuth {read_answer(granted, _Token).token}"}
        client = RestClient(scope.api_url, FixedToken(""), patience=0, headers=headers)
        body = {"url": scope.url, "runner_event": "register"}
        try:
            return read_answer(client.request("POST", "/actions/runner-registration", body), _Token)
        except GitHubError as error:
            if error.status not in (401, 403):
                raise
            # A new token may be refused for a moment, so this counts as no answer.
            raise GitHubError(str(error), 0, error.pause) from None


def _advice(scope: RunnerScope, status: int) -> str:
    if status == 401:
        return "The token is wrong, or has expired."
    unseen = f"Either {scope.url} does not exist, or the" if status == 404 else "The"
    return f"{unseen} token or App needs {scope.permission}."


class ScaleSetClient:
    """For any thread. No call waits out a rate limit: its error has the `pause`."""

    def __init__(self, scope: RunnerScope, credentials: Credentials) -> None:
        self.scope = scope
        self.rest = RestClient(scope.api_url, credentials, patience=0, write_interval=0)
        self._admin = _AdminCredentials(scope, self.rest)
        self._service: RestClient | None = None

    @property
    def service_url(self) -> str:
        """Signs in, if that is yet to be done."""
        return self._admin.current().url.rstrip("/")

    def request(self, method: str, path: str, body: object = None, **query: object) -> RestResponse:
        if not self._service or self._service.api_url != self.service_url:
            self._service = service_client(self.service_url, self._admin)
        return self._service.request(method, f"{path}?{urlencode(query | API_VERSION)}", body)

    def delete(self, path: str) -> None:
        """What is gone already counts as deleted."""
        self._admin.current()  # A 404 while signing in says nothing of the path.
        try:
            self.request("DELETE", path)
        except GitHubError as error:
            if b"JobStillRunningException" in error.body:
                raise JobStillRunning(str(error), error.status) from None
            if error.status != 404:
                raise

    def group_id(self, name: str) -> int:
        if name.lower() in ("", "default"):
            return _DEFAULT_GROUP
        answer = self.request("GET", "/_apis/runtime/runnergroups/", groupName=name)
        if groups := read_answer(answer, Listing[Named]).value:
            return groups[0].id
        fix = "make it in the settings there, under Actions, or leave `group` out"
        raise GitHubError(f'{self.scope.url} has no runner group "{name}"; {fix}', 404)

    def find_scale_set(self, name: str, group: int) -> ScaleSet | None:
        answer = self.request("GET", SCALE_SETS, runnerGroupId=group, name=name)
        return next(iter(read_answer(answer, Listing[ScaleSet]).value or ()), None)

    def save_scale_set(
        self, name: str, group: int, labels: Sequence[str], existing: ScaleSet | None
    ) -> ScaleSet:
        """Its runners do not update themselves, since each lasts for only one job."""
        body = {
            "name": name,
            "runnerGroupId": group,
            "labels": [{"type": "System", "name": label} for label in labels],
            "RunnerSetting": {"disableUpdate": True},
        }
        call = ("PATCH", f"{SCALE_SETS}/{existing.id}") if existing else ("POST", SCALE_SETS)
        return read_answer(self.request(*call, body), ScaleSet)

    def delete_scale_set(self, scale_set: int) -> None:
        self.delete(f"{SCALE_SETS}/{scale_set}")

    def delete_session(self, scale_set: int, session: str) -> None:
        self.delete(f"{SCALE_SETS}/{scale_set}/sessions/{session}")

    def add_runner(self, scale_set: int, name: str) -> JitRunner:
        path, body = f"{SCALE_SETS}/{scale_set}/generatejitconfig", {"name": name, "workFolder": ""}
        return read_answer(self.request("POST", path, body), JitRunner)

    def remove_runner(self, name: str) -> None:
        """By name, which is known even if the answer that had its id was lost."""
        answer = self.request("GET", _RUNNERS, agentName=name)
        for runner in read_answer(answer, Listing[Named]).value or ():
            if runner.name == name:
                self.delete(f"{_RUNNERS}/{runner.id}")


def service_client(url: str, credentials: Credentials, timeout: float = 60) -> RestClient:
    headers = {"Accept": f"application/json; api-version={API_VERSION['api-version']}"}
    return RestClient(
        url, credentials, patience=0, write_interval=0, headers=headers, timeout=timeout
    )
