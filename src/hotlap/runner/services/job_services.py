"""Starts a job's cache and artifact services, and tells actions where they are."""

import asyncio
import base64
import json
import os
import secrets
import socket
import sys
from collections.abc import Mapping

from hotlap.runner.environment import JobEnvironment
from hotlap.runner.services.artifacts import ArtifactService
from hotlap.runner.services.blobs import Blobs
from hotlap.runner.services.cache import CacheService
from hotlap.runner.services.http import HttpServer
from hotlap.runner.storage import EventLoopBridge, JobArtifacts, JobCaches

_CACHE_MODES = {("read", "write"): "write", ("read",): "read", ("write",): "write-only", (): "none"}


class JobServices:
    def __init__(
        self, environment: JobEnvironment, caches: JobCaches, artifacts: JobArtifacts, ref: str
    ) -> None:
        folder, log = environment.folder, environment.log
        self.socket = folder.job_dir / "services.sock"
        self.is_forwarded = False  # into the job's container
        self._cleanup = environment.cleanup
        self._cache_mode = _CACHE_MODES[tuple(sorted(caches.access))]
        self._token = _token(*log.key, ref)
        log.masker.add(self._token)
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        self._url = f"http://127.0.0.1:{self.port}"
        bridge, blobs = EventLoopBridge(), Blobs(folder.transfers, self._url)
        self._artifacts = ArtifactService(artifacts, *log.key, blobs, bridge)
        parts = (blobs, CacheService(caches, blobs, bridge), self._artifacts)
        self._server = HttpServer([route for part in parts for route in part.routes()], self._token)
        self._listen(listener)
        if sys.platform == "linux":
            self._listen(self._mountable_listener())

    def variables(
        self, step_id: str, base: Mapping[str, str], own: Mapping[str, str]
    ) -> dict[str, str]:
        """A step's `own` variables may choose the cache's version."""
        self._artifacts.step_id = step_id
        env = {**base, **own}
        direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
        has_proxy = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in env)
        return {
            "ACTIONS_CACHE_MODE": self._cache_mode,
            "ACTIONS_CACHE_SERVICE_V2": own.get("ACTIONS_CACHE_SERVICE_V2", "true"),
            "ACTIONS_CACHE_URL": f"{self._url}/",
            "ACTIONS_RESULTS_URL": f"{self._url}/",
            "ACTIONS_RUNTIME_URL": f"{self._url}/",
            "ACTIONS_RUNTIME_TOKEN": self._token,
            **dict.fromkeys(("no_proxy", "NO_PROXY") if has_proxy else (), direct),
        }

    def _listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        loop.add_reader(listener, self._server.accept, listener)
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


def _token(run: int, job: int, ref: str) -> str:
    """Clients read the run and the job from it, as from a JWT. The server only compares it."""
    scopes = json.dumps([{"Scope": ref, "Permission": 3}])
    claims = {"scp": f"Actions.Results:{run}:{job}", "ac": scopes, "nbf": 0, "exp": 2**32}
    parts = (json.dumps(part).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims))
    encoded = (base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return ".".join([*encoded, secrets.token_urlsafe(32)])
