"""Adds the job's id to the names in its requests to Docker's API, and takes it from the answers.

Every job has the same paths, so Compose gives the objects of two jobs the same names.
"""

import http.client
import json
import re
import socket
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from hotlap.sandbox.inside.docker.options import LABEL

_COMPOSE_PROJECT = "com.docker.compose.project"
_NO_NAME = re.compile(r"[0-9a-f]{64}|")
_SECONDS_TO_ANSWER = 300


class JobNames(Struct, frozen=True):
    """`kind` is "containers", "networks" or "volumes". Its methods wait for the daemon."""

    job: str
    daemon: Path
    is_compose: bool = False  # whether that is the client

    @property
    def suffix(self) -> str:
        return f"-{self.job}"

    def unique(self, name: str) -> str:
        return name and name.removesuffix(self.suffix) + self.suffix

    def known(self, kind: str, name: str) -> str:
        """The name that the daemon knows. A hidden object's becomes one that does not exist."""
        if _NO_NAME.fullmatch(name):
            return name
        if self.labels(kind, self.unique(name)) is None:
            labels = self.labels(kind, name)
            if labels is None or not self._is_hidden(labels):
                return name
        return self.unique(name)

    def labels(self, kind: str, name: str) -> dict[str, str] | None:
        """None if there is no such object."""
        is_container = kind == "containers"
        path = f"/{kind}/{quote(name.lstrip('/'), safe='')}{'/json' * is_container}"
        answer, body = self.ask("GET", path)
        if answer.status != http.HTTPStatus.OK:
            return None
        found = json.loads(body)
        return (found["Config"] if is_container else found).get("Labels") or {}

    def shown(self, answer: bytes) -> bytes:
        """A listing or a description, without hidden objects and with the job's plain names."""
        whole = json.loads(answer)
        if isinstance(whole, list):
            whole = self._visible(whole)
        elif isinstance(whole.get("Volumes"), list):
            whole["Volumes"] = self._visible(whole["Volumes"])
        return re.sub(f'{self.suffix}(?=[":])', "", json.dumps(whole)).encode()

    def ask(
        self, method: str, target: str, body: bytes | None = None
    ) -> tuple[http.client.HTTPResponse, bytes]:
        with closing(http.client.HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_SECONDS_TO_ANSWER)
            connection.sock.connect(str(self.daemon))
            connection.request(method, target, body, {"Content-Type": "application/json"})
            answer = connection.getresponse()
            return answer, answer.read()

    def _visible(self, listed: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [one for one in listed if not self._is_hidden(one.get("Labels") or {})]

    def _is_hidden(self, labels: dict[str, str]) -> bool:
        """Compose would also adopt what it has made for the user under the same names."""
        if LABEL in labels:
            return labels[LABEL] != self.job
        return self.is_compose and _COMPOSE_PROJECT in labels
