"""The run that the action is in, as GitHub's variables and its event describe it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hotlap.common.errors import HotlapError
from hotlap.common.text import read_json_object
from hotlap.source.payloads import text_at

# Any other event may have the default branch as its ref, and still run other code.
_EVENTS_OF_BRANCH = ("push", "schedule", "workflow_dispatch")


@dataclass(frozen=True)
class HostedRun:
    env: Mapping[str, str]

    def variable(self, name: str) -> str:
        if not (value := self.env.get(f"GITHUB_{name}")):
            raise HotlapError(f"GITHUB_{name} is not set; this command is for Hotlap's action")
        return value

    @cached_property
    def event(self) -> dict[str, Any]:
        return read_json_object(Path(self.variable("EVENT_PATH")))

    @property
    def github(self) -> dict[str, str]:
        keys = ("repository", "workflow", "event_name", "ref", "sha")
        return {key: self.variable(key.upper()) for key in keys}

    @property
    def identity(self) -> str:
        return f"{self.variable('SERVER_URL')}/{self.variable('REPOSITORY')}".lower()

    @property
    def workflow_path(self) -> str:
        return self.variable("WORKFLOW_REF").partition("@")[0].split("/", 2)[-1]

    @property
    def url(self) -> str:
        repository = f"{self.variable('SERVER_URL')}/{self.variable('REPOSITORY')}"
        return f"{repository}/actions/runs/{self.variable('RUN_ID')}"

    @property
    def pull_request(self) -> str:
        """Its number, if the run has one."""
        return text_at(self.event, "pull_request", "number")

    @property
    def commit(self) -> str:
        """The one that people know the run by: a pull request's head, and not its merge."""
        return text_at(self.event, "pull_request", "head", "sha") or self.variable("SHA")

    @property
    def sets_baselines(self) -> bool:
        default = f"refs/heads/{text_at(self.event, 'repository', 'default_branch')}"
        is_usual = self.variable("EVENT_NAME") in _EVENTS_OF_BRANCH and not self.event.get("inputs")
        return is_usual and self.variable("REF") == default
