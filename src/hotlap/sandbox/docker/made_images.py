"""Reads from the daemon's answers, as they pass, which image a job has given each tag.

To ask afterwards would be too late: jobs of one matrix often finish their builds together.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from hotlap.sandbox.docker.tags import tags_set_by

# From the next bytes of an answer to tags and their ids. An id is empty if the answer has none.
AnswerReader = Callable[[bytes], Iterator[tuple[str, str]]]

_LONGEST_MATCH = 600
_IN_JSON = re.compile(rb'\{"(?:ID|Id|stream)":"(sha256:[0-9a-f]{64})|"errorDetail":')
_LOADED = re.compile(rb'"Loaded image: ([^"\\]+)\\n"')
# The names of BuildKit's progress items, each followed by its message's next field.
_IN_PROGRESS = re.compile(
    rb"(?:writing image|exporting manifest(?: list)?) (sha256:[0-9a-f]{64})\x12"
    rb"|naming to ([\w./:@-]+)\x12"
)
_FRAME_HEADER, _DATA_FRAME = 9, 0  # of HTTP/2


def answer_reader(path: str, query: str) -> AnswerReader | None:
    if path in ("/build", "/commit"):
        return _BuildAnswer(tags_set_by(path, query)).read
    if path == "/images/load":
        search = _StreamSearch(_LOADED)
        return lambda data: ((found[1].decode(), "") for found in search.matches(data))
    if path in ("/grpc", "*"):
        return _BuildKitAnswers(has_head=path == "/grpc").read
    return None


class _StreamSearch:
    """Finds matches that lie across the blocks of a stream too."""

    def __init__(self, pattern: re.Pattern[bytes]) -> None:
        self._pattern, self._rest = pattern, b""

    def matches(self, data: bytes) -> list[re.Match[bytes]]:
        text = self._rest + data
        found = list(self._pattern.finditer(text))
        self._rest = text[found[-1].end() if found else 0 :][-_LONGEST_MATCH:]
        return found


class _BuildAnswer:
    """Each stage's id is told, and the last is the image's, unless an error follows."""

    def __init__(self, tags: Sequence[str]) -> None:
        self._tags, self._search = tags, _StreamSearch(_IN_JSON)

    def read(self, data: bytes) -> Iterator[tuple[str, str]]:
        for found in self._search.matches(data):
            yield from ((tag, (found[1] or b"").decode()) for tag in self._tags)


class _BuildKitAnswers:
    """gRPC, as buildx and Compose speak it. Each build's progress is one HTTP/2 stream."""

    def __init__(self, *, has_head: bool) -> None:
        self._has_head, self._unread = has_head, b""
        self._searches = defaultdict[bytes, _StreamSearch](lambda: _StreamSearch(_IN_PROGRESS))
        self._ids: dict[bytes, str] = {}  # by stream

    def read(self, data: bytes) -> Iterator[tuple[str, str]]:
        for stream, payload in self._data_frames(data):
            for found in self._searches[stream].matches(payload):
                if found[1]:
                    self._ids[stream] = found[1].decode()
                else:
                    yield found[2].decode(), self._ids.get(stream, "")

    def _data_frames(self, data: bytes) -> Iterator[tuple[bytes, bytes]]:
        self._unread += data
        if self._has_head and b"\r\n\r\n" in self._unread:
            self._has_head, self._unread = False, self._unread.partition(b"\r\n\r\n")[2]
        while not self._has_head and len(unread := self._unread) >= _FRAME_HEADER:
            end = _FRAME_HEADER + int.from_bytes(unread[:3])
            if len(unread) < end:
                return
            self._unread = unread[end:]
            if unread[3] == _DATA_FRAME:
                yield unread[5:_FRAME_HEADER], unread[_FRAME_HEADER:end]
