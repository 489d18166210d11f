"""Listens for a job's services, which start at its first request, and says where they are."""

import asyncio
import base64
import json
import os
import socket
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from hotlap.runner.environment import JobEnvironment
from hotlap.runner.storage import EventLoopBridge, JobArtifacts, JobCaches

if TYPE_CHECKING:
    from hotlap.runner.services.blobs import Blobs
    from hotlap.runner.services.http import HttpRoute, HttpServer

_CACHE_MODES = {("read", "write"): "write", ("read",): "read", ("write",): "write-only", (): "none"}
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class JobServices:
    def __init__(
        self, environment: JobEnvironment, caches: JobCaches, artifacts: JobArtifacts, ref: str
    ) -> None:
        self.socket = environment.folder.job_dir / "services.sock"
        self.is_forwarded = False  # into the job's container
        self.more_routes: Callable[[Blobs], list[HttpRoute]] = lambda _: []
        self._environment = environment
        self._caches = caches
        self._artifacts = artifacts
        self._ref = ref
        self._step_id = ""  # of the step that was last told where the artifact service is
        self._cleanup = environment.cleanup
        self._cache_mode = _CACHE_MODES[tuple(sorted(caches.access))]
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._listen(listener)
        if sys.platform == "linux":
            self._listen(self._mountable_listener())

    def variables(
        self, step_id: str, base: Mapping[str, str], own: Mapping[str, str]
    ) -> dict[str, str]:
        """A step's `own` variables may choose the cache's version."""
        self._step_id = step_id
        return {
            "ACTIONS_CACHE_MODE": self._cache_mode,
            "ACTIONS_CACHE_SERVICE_V2": own.get("ACTIONS_CACHE_SERVICE_V2", "true"),
            "ACTIONS_CACHE_URL": f"{self.url}/",
            "ACTIONS_RESULTS_URL": f"{self.url}/",
            "ACTIONS_RUNTIME_URL": f"{self.url}/",
            "ACTIONS_RUNTIME_TOKEN": self._token,
            **past_any_proxy({**base, **own}),
        }

    def requests(self) -> list[tuple[str, str]]:
        return self._server.requests if "_server" in vars(self) else []

    @cached_property
    def _token(self) -> str:
        log = self._environment.log
        log.masker.add(token := _token(*log.key, self._ref))
        return token

    @cached_property
    def _server(self) -> "HttpServer":
        from hotlap.runner.services.artifacts import ArtifactService
        from hotlap.runner.services.blobs import Blobs
        from hotlap.runner.services.cache import CacheService
        from hotlap.runner.services.http import HttpServer

        folder, key = self._environment.folder, self._environment.log.key
        bridge, blobs = EventLoopBridge(), Blobs(folder.transfers, self.url)
        artifacts = ArtifactService(self._artifacts, *key, blobs, bridge, lambda: self._step_id)
        parts = (blobs, CacheService(self._caches, blobs, bridge), artifacts)
        routes = [route for part in parts for route in part.routes()]
        return HttpServer([*routes, *self.more_routes(blobs)], self._token)

    def _listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        loop.add_reader(listener, lambda: self._server.accept(listener))
        self._cleanup.callback(listener.close)
        self._cleanup.callback(loop.remove_reader, listener)

    def _mountable_listener(self) -> socket.socket:
        self.socket.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.socket.parent, os.O_RDONLY)
        try:  # A socket's path may be only about a hundred bytes long.
            path = f"/proc/self/fd/{folder}/{self.socket.name}"
            listener = socket.create_server(path, family=socket.AF_UNIX)
        finally:
            os.close(folder)
        self.socket.chmod(0o666)
        return listener


def past_any_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """The variables with which a step that has `env` reaches the services directly."""
    if not any(map(env.get, _PROXIES)):
        return {}
    direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), direct)


def _token(run: int, job: int, ref: str) -> str:
    """Clients read the run and the job from it, as from a JWT. The server only compares it."""
    scopes = json.dumps([{"Scope": ref, "Permission": 3}])
    claims = {"scp": f"Actions.Results:{run}:{job}", "ac": scopes, "nbf": 0, "exp": 2**32}
    parts = (json.dumps(part).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims))
    encoded = (base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return ".".join([*encoded, os.urandom(32).hex()])
