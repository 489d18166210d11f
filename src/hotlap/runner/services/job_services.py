"""Starts a job's services when its first action needs them, and tells actions where they are."""

import asyncio
import base64
import json
import os
import secrets
import socket
import sys
from collections.abc import Mapping

from hotlap.runner.running_job import RunningJob
from hotlap.runner.services.artifacts import ArtifactService
from hotlap.runner.services.blobs import Blobs
from hotlap.runner.services.bridge import Bridge
from hotlap.runner.services.cache import CacheService
from hotlap.runner.services.http import HttpServer

_CACHE_MODES = {("read", "write"): "write", ("read",): "read", ("write",): "write-only", (): "none"}


class JobServices:
    def __init__(self, job: RunningJob) -> None:
        self.socket = job.folder.job_dir / "services.sock"
        self.is_forwarded = False  # into the job's container
        self._job = job
        self._token = _token(job)
        job.masker.add(self._token)
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        self._url = f"http://127.0.0.1:{self.port}"
        bridge, blobs = Bridge(job), Blobs(job.folder.transfers, self._url)
        parts = (blobs, CacheService(bridge, blobs), ArtifactService(bridge, blobs))
        self._server = HttpServer([route for part in parts for route in part.routes()], self._token)
        self._listen(listener)
        if sys.platform == "linux":
            self._listen(self._mountable_listener())

    def variables(self, own: Mapping[str, str]) -> dict[str, str]:
        """A step's `own` variables may choose the cache's version."""
        env = {**self._job.place.env, **own}
        direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
        has_proxy = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in env)
        return {
            "ACTIONS_CACHE_MODE": _CACHE_MODES[tuple(sorted(self._job.spec.cache_access))],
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
        self._job.cleanup.callback(listener.close)
        self._job.cleanup.callback(loop.remove_reader, listener)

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


def open_services(job: RunningJob) -> JobServices:
    if job.services is None:
        job.services = JobServices(job)
    return job.services


def _token(job: RunningJob) -> str:
    """Clients read the run and the job from it, as from a JWT. The server only compares it."""
    scopes = json.dumps([{"Scope": job.github["ref"], "Permission": 3}])
    claims = {
        "scp": f"Actions.Results:{job.run.id}:{job.spec.number}",
        "ac": scopes,
        "nbf": 0,
        "exp": 2**32,
    }
    parts = (json.dumps(part).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims))
    encoded = (base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return ".".join([*encoded, secrets.token_urlsafe(32)])
