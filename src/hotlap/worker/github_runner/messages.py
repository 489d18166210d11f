"""What `hotlap runner --remote` and a fleet's worker tell each other, through the server.

Each side repeats all that it knows, so a server that restarts has nothing to remember.
"""

from typing import Annotated

from msgspec import Meta, Struct

from hotlap.events import Conclusion
from hotlap.github.runner_package import RunnerPackage

LABEL_PATTERN = r"^[^\s,${}]{1,100}\Z"


class RunnerRequest(Struct, frozen=True):
    """Asks the server for a run whose one job is a runner."""

    scale_set: str
    labels: list[Annotated[str, Meta(pattern=LABEL_PATTERN)]]
    minutes: int  # for how long its worker must last


class RunnerOrder(Struct, frozen=True):
    """From `hotlap runner`. It holds secrets, so it is never stored."""

    own_copy: str = ""  # the folder of GitHub's runner on every worker
    packages: list[RunnerPackage] = []  # or else its downloads
    attempt: int = 0  # the one that has been registered with GitHub
    jit_config: str = ""
    github_result: str = ""
    stop: int = 0  # 0, CANCEL or KILL
    reason: str = ""


class RunnerState(Struct, frozen=True):
    """From the worker."""

    is_ready: bool = False  # It has its lease and the program, and can be registered.
    has_job: bool = False


class RunnerProgress(Struct, frozen=True):
    """The server's answer to an order."""

    ready_attempt: int = 0
    has_job: bool = False
    waits_for: str = ""
    conclusion: Conclusion | None = None
    reason: str = ""
