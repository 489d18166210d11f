"""What the Actions service says of scale sets, their sessions and their jobs."""

from typing import Generic, TypeVar

import msgspec
from msgspec import Struct, field

from hotlap.github.rest import GitHubError, RestResponse

T = TypeVar("T")


class Listing(Struct, Generic[T], frozen=True):
    value: list[T] | None = None


class Named(Struct, frozen=True):
    """A runner, a group or a label."""

    name: str
    id: int = 0


class ScaleSet(Struct, frozen=True):
    id: int
    name: str
    labels: list[Named] = []


class JitRunner(Struct, frozen=True):
    runner: Named
    config: str = field(name="encodedJITConfig")


class ScaleSetStatistics(Struct, frozen=True):
    assigned: int = field(default=0, name="totalAssignedJobs")  # with those that are running


class SessionGrant(Struct, frozen=True, rename="camel"):
    session_id: str
    message_queue_url: str
    message_queue_access_token: str
    statistics: ScaleSetStatistics | None = None


class JobMessage(Struct, frozen=True, rename="camel"):
    message_type: str  # JobAvailable, JobAssigned, JobStarted or JobCompleted
    runner_request_id: int | None = None
    runner_name: str | None = None
    result: str | None = None


class MessageBatch(Struct, frozen=True, rename="camel"):
    """It may leave out messages, but its statistics are always current."""

    message_id: int
    message_type: str
    body: str | None = None
    statistics: ScaleSetStatistics | None = None

    @property
    def jobs(self) -> list[JobMessage]:
        """None from a batch that cannot be read, which would otherwise come again for ever."""
        if self.message_type != "RunnerScaleSetJobMessages":
            return []
        try:
            return msgspec.json.decode(self.body or "[]", type=list[JobMessage])
        except msgspec.DecodeError:
            return []


def read_answer(response: RestResponse, kind: type[T]) -> T:
    try:
        return msgspec.convert(response.json, kind)
    except msgspec.ValidationError as error:
        mistake = f"{response.url} gave an answer that Hotlap cannot read: {error}"
        raise GitHubError(mistake, response.status) from None
