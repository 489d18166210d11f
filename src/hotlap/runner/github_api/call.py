"""One request to the API: what its handler may read, and how it records a write."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeVar
from urllib.parse import unquote

import msgspec

from hotlap.common.masking import each_text
from hotlap.events import ApiWrite
from hotlap.runner.github_api.git_objects import GitObjects
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.services.blobs import Blobs
from hotlap.runner.storage import ApiStorage, EventLoopBridge, JobArtifacts
from hotlap.source.payloads import relocated

Json = dict[str, Any]
T = TypeVar("T")

FORBIDDEN = "Resource not accessible by integration"
BOT = "github-actions[bot]"
_LEVELS = ("none", "read", "write")
_MAX_BODY = {"release": 125_000}  # characters; any other kind has 65,536
_PLACEHOLDERS = {"{n}": r"(\d+)", "{name}": "([^/]+)", "{path}": "(.+?)"}


class ApiRefusal(Exception):
    def __init__(self, status: int, message: str = "Not Found", **more: Any) -> None:
        super().__init__(message)
        self.status = status
        self.more = more


class NotServed(ApiRefusal):
    """GitHub would answer. It is no 404, which a client would take for an answer."""

    def __init__(self, what: str) -> None:
        fix = "pass a real token with -s GITHUB_TOKEN, or skip the step"
        super().__init__(501, f"Hotlap's GitHub API does not support {what}; {fix}")


def invalid(resource: str, name: str, code: str = "invalid") -> ApiRefusal:
    errors = [{"resource": resource, "field": name, "code": code}]
    return ApiRefusal(422, "Validation Failed", errors=errors)


class Paged(NamedTuple):
    """A list to be paged, which stands under `key` in an object if there is a key."""

    key: str
    items: list[Any]
    around: Json
    size: int = 30  # of a page, unless the client says
    shape: Callable[[Any], Any] = lambda item: item  # only for the items of the page


def counted_list(key: str, items: list[Any]) -> Paged:
    return Paged(key, items, {"total_count": len(items)})


@dataclass(frozen=True)
class ServedJob:
    github: Json  # the context, with the real API's URLs
    permissions: Mapping[str, str] | None  # None grants all
    git: GitObjects
    storage: ApiStorage
    artifacts: JobArtifacts
    blobs: Blobs
    log: JobLogger
    bridge: EventLoopBridge

    def note(self, text: str) -> None:
        async def on_loop() -> None:
            self.log.note(text)

        self.bridge.wait(on_loop())


@dataclass(frozen=True)
class ApiCall:
    job: ServedJob
    base: str  # where the client thinks that the API is
    has_token: bool
    query: Mapping[str, str] = field(default_factory=dict)
    accept: str = ""
    body: Any = None
    upload: Iterator[bytes] = field(default_factory=lambda: iter(()))

    @property
    def name(self) -> str:
        return str(self.job.github["repository"])

    @property
    def url(self) -> str:
        return f"{self.base}/repos/{self.name}"

    @property
    def html_url(self) -> str:
        return f"{self.job.github['server_url']}/{self.name}"

    @cached_property
    def event(self) -> Json:
        event: Json = relocated(self.job.github["event"], self.job.github["api_url"], self.base)
        return event

    def with_body(self, body: Any) -> Self:
        return replace(self, body=body)

    def with_query(self, **query: str) -> Self:
        return replace(self, query=query)

    def require(self, scopes: str, level: Literal["read", "write"]) -> None:
        """Any one of the scopes will do. As on GitHub, anyone may read a public repository."""
        if level == "write" and not self.has_token:
            raise ApiRefusal(401, "Requires authentication")
        is_private = self.event["repository"].get("private")
        if is_private and not self.has_token:
            raise ApiRefusal(404)
        granted = self.job.permissions
        if granted is None or not scopes or not self.has_token:
            return
        if any(granted.get(one) in _LEVELS[_LEVELS.index(level) :] for one in scopes.split()):
            return
        needed = " or ".join(f'"{scope}: {level}"' for scope in scopes.split())
        if level == "write" or is_private:
            self.job.note(f"GitHub's API refused a request, as the job's permissions lack {needed}")
            raise ApiRefusal(403, FORBIDDEN)
        self.job.note(f"read GitHub's API without {needed}, as only a public repository allows")

    def fields(self, required: str = "", /, **types: Any) -> Json:
        """Those of the body that `types` names. A null counts as left out."""
        if not isinstance(self.body, dict):
            raise ApiRefusal(422, "Invalid request.\n\nThe body is not an object.")
        given = {name: self.body[name] for name in types if self.body.get(name) is not None}
        for name in required.split():
            if name not in given:
                raise ApiRefusal(422, f'Invalid request.\n\n"{name}" wasn\'t supplied.')
        for name, value in given.items():
            try:
                msgspec.convert(value, types[name])
            except msgspec.ValidationError as error:
                problem = f"For 'properties/{name}': {error}."
                raise ApiRefusal(422, f"Invalid request.\n\n{problem}") from None
        return given

    def writes(self, kind: str) -> list[ApiWrite]:
        """Of all the run's jobs, the oldest first."""
        every = self.job.bridge.wait(self.job.storage.api_writes())
        return [one for one in every if one.kind == kind]

    def records(self, kind: str, subject: str | None = None) -> list[Json]:
        """What the writes add up to, the oldest first."""
        found: dict[int, Json] = {}
        for one in self.writes(kind):
            if one.action == "delete":
                found.pop(one.id, None)
            elif subject in (None, one.subject):
                first = {"id": one.id, "subject": one.subject, "created_at": one.time}
                found[one.id] = found.get(one.id, first) | one.fields | {"updated_at": one.time}
        return list(found.values())

    def record(self, kind: str, number: int | str) -> Json:
        return first(one for one in self.records(kind) if one["id"] == int(number))

    def create(self, kind: str, subject: str, fields: Json, number: int | None = None) -> Json:
        """Ids come from the clock, so that jobs and a run's attempts need not agree on them."""
        number = number or time.time_ns() // 1000
        self.write("create", kind, number, subject, fields)
        return self.record(kind, number)

    def update(self, kind: str, number: int | str, fields: Json) -> Json:
        self.write("update", kind, int(number), self.record(kind, number)["subject"], fields)
        return self.record(kind, number)

    def delete(self, kind: str, number: int | str) -> None:
        self.write("delete", kind, int(number), self.record(kind, number)["subject"], {})

    def write(
        self,
        action: Literal["create", "update", "delete"],
        kind: str,
        number: int,
        subject: str,
        fields: Json,
    ) -> None:
        if len(fields.get("body", "")) > (most := _MAX_BODY.get(kind, 65_536)):
            problem = {
                "field": "body",
                "message": f"Body is too long (maximum is {most} characters)",
            }
            raise ApiRefusal(422, "Validation Failed", errors=[problem | {"code": "unprocessable"}])
        mask, now = self.job.log.masker.text, timestamp(time.time())
        write = ApiWrite(action, kind, number, mask(subject), each_text(fields, mask), now)
        self.job.bridge.wait(self.job.storage.add_api_write(self.job.log.job, write))

    def user(self, login: str = BOT) -> Json:
        url, is_bot = f"{self.base}/users/{login}", login == BOT
        lists = "followers following gists starred subscriptions repos events received_events"
        return {
            "login": login,
            "id": 41898282 if is_bot else 0,
            "node_id": f"U_{login}",
            "type": "Bot" if is_bot else "User",
            "site_admin": False,
            "gravatar_id": "",
            "avatar_url": f"{self.job.github['server_url']}/{login}.png",
            "html_url": f"{self.job.github['server_url']}/{login}",
            "url": url,
            "organizations_url": f"{url}/orgs",
            **{f"{name}_url": f"{url}/{name}" for name in lists.split()},
        }


Handler = TypeVar("Handler", bound=Callable[..., Any])


class RestRoute(NamedTuple):
    method: str
    path: re.Pattern[str]
    scopes: str
    status: int
    handler: Callable[..., Any]

    def answer(self, call: ApiCall, match: re.Match[str]) -> Any:
        call.require(self.scopes, "read" if self.method == "GET" else "write")
        return self.handler(call, *map(unquote, filter(None, match.groups())))


class RestRoutes(list[RestRoute]):
    """A handler gets the call and its path's placeholders. A list is paged, a tuple is not."""

    def on(self, request: str, scopes: str, status: int = 200) -> Callable[[Handler], Handler]:
        """`request` is like "GET /pulls/{n}"."""
        method, _, path = request.partition(" ")
        for placeholder, pattern in _PLACEHOLDERS.items():
            path = path.replace(placeholder, pattern)

        def add(handler: Handler) -> Handler:
            self.append(RestRoute(method, re.compile(f"{path}/?"), scopes, status, handler))
            return handler

        return add


def first(found: Iterator[T]) -> T:
    for one in found:
        return one
    raise ApiRefusal(404)


def shown(record: Json, prefix: str) -> Json:
    """A record as the start of an answer, with the id that GraphQL knows it by."""
    own = {name: value for name, value in record.items() if name != "subject"}
    return own | {"node_id": f"{prefix}_{record['id']}"}


def timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
