"""What a driver hands to the runner beside the job: the machine, and the run's own inputs."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path

from msgspec import Struct, field

from hotlap.config import Runner
from hotlap.devices.hardware import Hardware
from hotlap.events import Emit
from hotlap.planning.overrides import Overrides
from hotlap.runner.storage import ApiStorage, Storage
from hotlap.sandbox.docker.daemon import Daemon
from hotlap.sandbox.launcher import Launcher
from hotlap.sandbox.mounts import Sandbox
from hotlap.sandbox.removal import BackgroundRemover
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot


class Machine(Struct, frozen=True):
    home: Path
    launcher: Launcher
    remover: BackgroundRemover
    env: Mapping[str, str]
    remotes: Remotes
    sandbox: Sandbox | None
    docker: Daemon | None
    hardware: Hardware
    runners: tuple[Runner, ...] = ()
    platforms: Mapping[str, str] = field(default_factory=dict)
    offline: bool = False
    cpu: bool = False
    refreshes_images: bool = False  # pulls a tag for each job, though the image is here
    is_sealed: bool = False  # Jobs are not the user's own, so even git stays in their sandbox.
    max_log_size: int = 0  # of each job; 0 is no limit
    max_artifacts_size: int = 0


class SavedJob(Struct, frozen=True):
    """Where a failed job is kept."""

    run: int
    checkpoint: Path
    folder: Path  # on the file system of the slots
    from_step: str = ""  # the id or name of the step at which the user wants it to go on


class Breakpoint(Struct, frozen=True):
    """A shell opens in place of one of the job's steps."""

    step: str  # its id
    script: str | None
    terminal: Callable[[str], AbstractContextManager[object]]  # given the step's name
    ended: Callable[[int], None]  # Given the shell's exit status, it stops the job.


class WarmOptions(Struct, frozen=True):
    """Which layers a run's jobs may start from, and where they keep theirs."""

    folder: Path
    scopes: tuple[str, ...]  # as for caches: all are read, and the first is written
    docker_scope: str  # Its runs learn from each other which jobs use Docker.
    lifetime: float  # in seconds, as is the next
    threshold: float
    not_before: float = 0  # Layers that were begun earlier are not used.
    retries_docker_jobs: bool = False  # whether those that have turned out to use it get layers
    only_by_runner: bool = False  # whether it is only for the jobs of runners that ask for it


class RunResources(Struct, frozen=True):
    id: int
    emit: Emit
    storage: Storage
    snapshot: Snapshot
    git_config: Path  # makes the repository's own URL lead to the snapshot
    secrets: Mapping[str, str]
    env: Mapping[str, str]
    overrides: Overrides
    merging_artifact: asyncio.Lock = field(default_factory=asyncio.Lock)
    api_storage: ApiStorage | None = None  # With it, each job gets a token and an API of its own.
    warm: WarmOptions | None = None
    # Each is called with the number of a job that has failed.
    keep: Callable[[int], SavedJob] | None = None
    pause: Callable[[int], AbstractAsyncContextManager[None]] | None = None  # lends the terminal
    breakpoint: Breakpoint | None = None
