"""Tells a job's steps where its API is. The service itself loads only if one of them asks."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hotlap.common.files import write_file
from hotlap.engine.spec import JobSpec
from hotlap.runner.environment import JobEnvironment
from hotlap.runner.resources import RunResources
from hotlap.runner.services.job_services import JobServices
from hotlap.runner.storage import EventLoopBridge, JobArtifacts
from hotlap.source.payloads import is_from_fork, relocated
from hotlap.workflow.schema import PERMISSION_LEVELS

if TYPE_CHECKING:
    from hotlap.runner.services.blobs import Blobs
    from hotlap.runner.services.http import HttpRoute

_MAX_SOCKET_PATH = 100


class JobApi:
    def __init__(
        self,
        spec: JobSpec,
        run: RunResources,
        environment: JobEnvironment,
        services: JobServices,
        artifacts: JobArtifacts,
    ) -> None:
        self._spec = spec
        self._run = run
        self._environment = environment
        self._services = services
        self._artifacts = artifacts
        self._gh_variables: dict[str, dict[str, str]] = {}
        self._link = Path(f"/tmp/hotlap-{os.urandom(8).hex()}.sock")
        environment.cleanup.callback(self._link.unlink, missing_ok=True)
        services.more_routes = self._routes
        github, url = spec.contexts["github"], services.url
        self.github: dict[str, Any] = github | {
            "api_url": url,
            "graphql_url": f"{url}/graphql",
            "event": relocated(github["event"], github["api_url"], url),
        }

    def gh_variables(self, job_dir: str) -> dict[str, str]:
        """`gh` ignores GITHUB_API_URL, but its settings can send all its requests to a socket.

        `job_dir` is as the step sees it.
        """
        socket = self._within_reach(f"{job_dir}/{self._services.socket.name}")
        if job_dir not in self._gh_variables:
            name = f"gh-{len(self._gh_variables)}"
            folder = self._environment.folder.job_dir / name
            folder.mkdir()
            folder.chmod(0o755)  # A container's users may be anyone.
            settings = json.dumps({"version": "1", "http_unix_socket": socket})
            write_file(folder / "config.yml", settings.encode(), 0o644)
            host = self.github["server_url"].partition("://")[2]
            self._gh_variables[job_dir] = {
                "GH_CONFIG_DIR": f"{job_dir}/{name}",
                # The checkout's remote leads to a folder, from which it cannot tell this.
                "GH_REPO": f"{host}/{self.github['repository']}".removeprefix("github.com/"),
                "GH_TELEMETRY": "0",
            }
        return self._gh_variables[job_dir]

    def _within_reach(self, socket: str) -> str:
        """A socket's path may be only so long, so a longer one gets a link where the steps run."""
        if len(os.fsencode(socket)) <= _MAX_SOCKET_PATH:
            return socket
        self._environment.host.keep_link(str(self._link), socket)
        return str(self._link)

    def _routes(self, blobs: "Blobs") -> list["HttpRoute"]:
        from hotlap.runner.github_api.call import ServedJob
        from hotlap.runner.github_api.git_objects import GitObjects
        from hotlap.runner.github_api.service import GitHubService

        run, environment = self._run, self._environment
        assert run.api_storage
        job = ServedJob(
            github=self._spec.contexts["github"],
            permissions=_granted(self._spec),
            git=GitObjects(run.snapshot.origin),
            storage=run.api_storage,
            artifacts=self._artifacts,
            blobs=blobs,
            log=environment.log,
            bridge=EventLoopBridge(),
        )
        token, offline = run.secrets["GITHUB_TOKEN"], environment.machine.offline
        return GitHubService(job, token, self._services.url, offline=offline).routes()


def _granted(spec: JobSpec) -> dict[str, str] | None:
    """As on GitHub, a fork's pull request can only read."""
    github = spec.contexts["github"]
    if not is_from_fork(github["event"]) or github["event_name"] == "pull_request_target":
        return spec.permissions
    levels = (
        dict.fromkeys(PERMISSION_LEVELS, "read") if spec.permissions is None else spec.permissions
    )
    return {scope: level.replace("write", "read") for scope, level in levels.items()}
