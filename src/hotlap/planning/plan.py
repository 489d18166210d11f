"""What the server has decided to run: a run's plan, and the order for one attempt at a job."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import zstandard
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.devices.leases.queue import Need
from hotlap.engine.machine import Engine
from hotlap.engine.selection import Selection
from hotlap.engine.spec import JobSpec
from hotlap.store.files.caches import scopes_of
from hotlap.store.files.layout import mirror_folder
from hotlap.workflow.model import Workflow

# Whose code it is: the repository's, a fork's, or a working tree's from `hotlap run --remote`.
Trust = Literal["own", "fork", "remote"]


class RunSource(Struct, frozen=True):
    """A commit in one of the server's mirrors."""

    identity: str
    name: str
    server_url: str
    default_branch: str
    sha: str
    pushed: tuple[str, ...]  # the refs that jobs find at that commit, wherever they are by now
    more_refs: dict[str, str] = {}  # beside the mirror's branches and tags

    def mirror(self, home: Path) -> Path:
        return mirror_folder(home, self.identity)


class JobOptions(Struct, frozen=True):
    """The flags of `hotlap run --remote` that reach the jobs."""

    env: dict[str, str] = {}
    skip_steps: tuple[str, ...] = ()
    skip_actions: tuple[str, ...] = ()


class RunPlan(Struct, frozen=True):
    """All that a run is made from. It never changes, and holds no secret in the clear."""

    source: RunSource
    workflow: Workflow
    contexts: dict[str, Any]
    trust: Trust = "own"
    status_sha: str = ""  # the commit that hears the result
    depth: int = 0  # how many runs led to it through workflow_run
    selection: Selection = Selection()
    options: JobOptions = JobOptions()
    sealed_secrets: bytes = b""  # those that came with a working tree
    keeps_from: int | None = None  # the run whose successful jobs need not run again
    mistakes: str = ""  # why the workflow cannot start

    @property
    def github(self) -> dict[str, Any]:
        github: dict[str, Any] = self.contexts["github"]
        return github

    @property
    def gets_secrets(self) -> bool:
        """The repository's."""
        return self.trust == "own" and self.github["secret_source"] == "Actions"

    @property
    def cache_scopes(self) -> list[str]:
        """A fork's own is its pull request's, whatever the event."""
        own = self.github["ref"]
        if self.trust == "fork":
            own = f"refs/pull/{self.github['event']['pull_request']['number']}/merge"
        return scopes_of(own, self.github["base_ref"], self.source.default_branch)

    def engine(self) -> Engine:
        return Engine(self.workflow, self.contexts, self.selection)


class JobRequest(Struct, frozen=True):
    """What a machine needs for one attempt at a job. It holds secrets, so it is never stored."""

    attempt: int
    run: int
    spec: JobSpec
    need: Need
    source: RunSource
    refs: dict[str, str]  # the repository's branches and tags
    trust: Trust
    options: JobOptions
    secrets: dict[str, str]


def pack(value: Struct) -> bytes:
    try:
        return zstandard.compress(msgspec.msgpack.encode(value), 1)
    except (OverflowError, UnicodeEncodeError) as error:
        raise HotlapError(f"the run holds a value that cannot be stored: {error}") from None


def unpack(data: bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(zstandard.decompress(data), type=kind)
