"""What happens during a run. The store keeps these events, and the terminal shows them."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from msgspec import Struct

# GitHub's four, and two of Hotlap's: this machine cannot run it, and Hotlap was killed.
Conclusion = Literal["success", "failure", "cancelled", "skipped", "unavailable", "interrupted"]
Level = Literal["error", "warning", "notice"]


class Annotation(Struct, frozen=True, omit_defaults=True):
    level: Level
    message: str
    title: str = ""
    file: str = ""
    line: int | None = None
    end_line: int | None = None
    column: int | None = None
    end_column: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        return ": ".join(part for part in (self.file and place, self.title, self.message) if part)


class Artifact(Struct, frozen=True):
    id: int
    name: str
    size: int
    digest: str  # SHA-256
    zipped: bool
    created: float


class ApiWrite(Struct, frozen=True):
    """What a job would have posted to GitHub. It is recorded instead, with secrets masked."""

    action: Literal["create", "update", "delete"]
    kind: str  # such as "comment" or "check run"
    id: int
    subject: str  # what it is on: "#1", a commit or a tag
    fields: dict[str, Any]
    time: str

    @property
    def title(self) -> str:
        return f"{self.action} {self.kind}" + (f" ({self.subject})" if self.subject else "")

    @property
    def text(self) -> str:
        """All its fields. The body comes last, under no name."""
        named = {name: value for name, value in self.fields.items() if name != "body"}
        return "\n".join(filter(None, [*_outline(named), self.fields.get("body")]))


def _outline(fields: dict[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in fields.items():
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(one, dict) for one in values):
            yield f"{indent}{name}: {', '.join(map(str, values))}"
            continue
        for one in values:
            yield f"{indent}{name}:"
            yield from _outline(one, indent + "  ")


class DeviceUse(Struct, frozen=True):
    """The figures are None if the device has no probe, or the job was too short for a sample."""

    kind: str
    id: str
    model: str
    peak_memory: int | None  # bytes
    peak_utilisation: int | None  # percent
    mean_utilisation: int | None
    driver: str = ""  # its version, if a probe has told it


class RunEvent(Struct, frozen=True, tag=True):
    run: int


class RunStarted(RunEvent, frozen=True):
    workflow: str
    title: str
    changes: tuple[str, ...] = ()  # how the workflow differs from its file
    inputs: dict[str, str] = {}
    is_uncommitted: bool = False


class RunWaiting(RunEvent, frozen=True):
    reason: str


class RunFinished(RunEvent, frozen=True):
    conclusion: Conclusion
    reason: str = ""


class JobEvent(RunEvent, frozen=True):
    job: int


class JobQueued(JobEvent, frozen=True):
    id: str
    name: str
    matrix: dict[str, Any] | None
    needs: tuple[str, ...] = ()


class JobWaiting(JobEvent, frozen=True):
    reason: str


class JobStarted(JobEvent, frozen=True):
    pass


class JobResumed(JobEvent, frozen=True):
    """It goes on from where it failed in an earlier run."""

    step_name: str
    earlier: int  # that run
    artifacts: list[int]  # those of the steps that do not run again


class Uploaded(JobEvent, frozen=True):
    artifact: int


class DevicesUsed(JobEvent, frozen=True):
    devices: list[DeviceUse]


class Noted(JobEvent, frozen=True):
    """Something was skipped, replaced or not honoured. The run's summary names it."""

    text: str


class JobFinished(JobEvent, frozen=True):
    conclusion: Conclusion
    reason: str = ""
    outputs: dict[str, str] = {}
    tolerated: bool = False  # it failed, but has continue-on-error


class StepEvent(JobEvent, frozen=True):
    step: int


class StepStarted(StepEvent, frozen=True):
    name: str


class Output(StepEvent, frozen=True):
    """A block of whole lines, with secrets masked."""

    data: bytes


class Annotated(StepEvent, frozen=True):
    annotation: Annotation


class Summarised(StepEvent, frozen=True):
    markdown: str


class StepFinished(StepEvent, frozen=True):
    name: str
    outcome: Conclusion
    conclusion: Conclusion
    script: str = ""  # masked, and only if it failed


Emit = Callable[[RunEvent], None]
