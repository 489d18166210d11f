"""A scale set's one session, through which GitHub tells of its jobs."""

from collections.abc import Sequence
from urllib.parse import urlencode, urlsplit

from hotlap.github.rest import RestClient
from hotlap.github.scale_sets.client import (
    API_VERSION,
    SCALE_SETS,
    ScaleSetClient,
    service_client,
)
from hotlap.github.scale_sets.messages import MessageBatch, SessionGrant, read_answer

_POLL_TIMEOUT_SECONDS = 120  # GitHub answers after about 50.


class MessageSession:
    """It is its own credentials: when its token is refused, it has the session renewed."""

    def __init__(self, client: ScaleSetClient, scale_set: int, owner: str) -> None:
        self._client = client
        self._path = f"{SCALE_SETS}/{scale_set}"
        self._last_message = 0
        opened = client.request("POST", f"{self._path}/sessions", {"ownerName": owner})
        self.grant = read_answer(opened, SessionGrant)

    def token(self) -> str:
        return self.grant.message_queue_access_token

    def discard(self, token: str) -> bool:
        renewed = self._client.request("PATCH", f"{self._path}/sessions/{self.grant.session_id}")
        self.grant = read_answer(renewed, SessionGrant)
        return True

    def next_batch(self, capacity: int) -> MessageBatch | None:
        """Waits for it. `capacity` is the most jobs that the scale set is to be assigned."""
        queue, url = self._queue(), urlsplit(self.grant.message_queue_url)
        queue.headers = {**queue.headers, "X-ScaleSetMaxCapacity": str(capacity)}
        after = f"lastMessageId={self._last_message}" if self._last_message else ""
        query = "&".join(filter(None, [url.query, after]))
        answer = queue.request("GET", url._replace(query=query).geturl())
        return None if answer.status == 202 else read_answer(answer, MessageBatch)

    def acknowledge(self, batch: MessageBatch) -> None:
        url = urlsplit(self.grant.message_queue_url)
        self._queue().delete(url._replace(path=f"{url.path}/{batch.message_id}").geturl())
        self._last_message = batch.message_id

    def acquire(self, requests: Sequence[int]) -> None:
        """Asks to be assigned jobs that are available."""
        service = service_client(self._client.service_url, self)
        service.post(f"{self._path}/acquirejobs?{urlencode(API_VERSION)}", list(requests))

    def _queue(self) -> RestClient:
        return service_client(self.grant.message_queue_url, self, _POLL_TIMEOUT_SECONDS)
