"""Finds the Docker command and its daemon."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct


class Daemon(Struct, frozen=True):
    command: str
    host: str  # empty for the default

    @property
    def argv(self) -> list[str]:
        return [self.command, "-H", self.host] if self.host else [self.command]

    @property
    def socket(self) -> Path | None:
        scheme, _, path = (self.host or "unix:///var/run/docker.sock").partition("://")
        return Path(path) if scheme == "unix" and os.path.exists(path) else None

    def answers(self) -> bool:
        from hotlap.sandbox.inside.docker.objects import ANSWER_SECONDS

        return self.ask("version", seconds=ANSWER_SECONDS) is not None

    def ask(self, *arguments: str, data: bytes = b"", seconds: float = 300) -> str | None:
        """For short commands outside any step. None if the command fails."""
        try:
            done = subprocess.run(
                [*self.argv, *arguments],
                input=data,
                capture_output=True,
                timeout=seconds,
                check=False,
                start_new_session=True,  # Clean-up must get past a Ctrl-C.
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return None if done.returncode else done.stdout.decode(errors="replace").strip()


def find_daemon(env: Mapping[str, str]) -> Daemon | None:
    command = shutil.which("docker", path=env["PATH"])
    if command is None:
        return None
    daemon = Daemon(command, env.get("DOCKER_HOST", ""))
    if daemon.host or not (env.get("DOCKER_CONTEXT") or _has_context(env)):
        return daemon
    # The sandbox hides the file that names the context, since it also holds passwords.
    host = daemon.ask("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
    return Daemon(command, host or "")


def _has_context(env: Mapping[str, str]) -> bool:
    try:
        config = json.loads(Path(env["HOME"], ".docker/config.json").read_text())
        return bool(config["currentContext"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
