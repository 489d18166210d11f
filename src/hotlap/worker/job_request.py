"""What a server sends a machine for one attempt at a job."""

from msgspec import Struct

from hotlap.devices.leases.queue import Need
from hotlap.engine.spec import JobSpec
from hotlap.planning.plan import JobOptions, RunSource, Trust
from hotlap.source.pushes import PushHandling


class JobRequest(Struct, frozen=True):
    """What a machine needs for one attempt at a job. It holds secrets, so it is never stored."""

    attempt: int
    run: int
    spec: JobSpec
    need: Need
    source: RunSource
    refs: dict[str, str]  # the repository's branches, tags and pull requests
    trust: Trust
    options: JobOptions
    secrets: dict[str, str]
    note: str = ""  # how the machine differs from what the job asked for
    cache_scopes: list[str] = []  # which are also those of its layers
    warm: bool | None = None  # None leaves it to the machine's settings
    fleet: str = ""  # its server's id
    pushes: PushHandling = "record"
    keep_seconds: int = 0  # for how long it is kept if it fails
    resumes: tuple[int, int] | None = None  # a kept job to go on from, by run and number
    from_step: str = ""
    is_github_runner: bool = False
