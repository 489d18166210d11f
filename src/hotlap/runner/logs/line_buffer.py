"""Cuts a command's output into blocks of whole lines."""

from hotlap.common.masking import Masker

MAX_LINE = 4 << 20


class LineBuffer:
    """As on GitHub, a carriage return ends a line too."""

    def __init__(self, masker: Masker, max_line: int = MAX_LINE) -> None:
        self._masker = masker
        self._max_line = max_line
        self._rest = bytearray()
        self._after_return = False

    def feed(self, data: bytes) -> bytes:
        """The lines that this data completes. Empty data completes the last."""
        if not data:
            return self._take(len(self._rest))
        ends_in_return = data.endswith(b"\r")
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = ends_in_return
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if end := data.rfind(b"\n") + 1:
            block = bytes(self._rest) + data[:end]
            self._rest = bytearray(data[end:])
            return block
        self._rest += data
        if len(self._rest) > self._max_line:
            return self._take(self._masker.safe_cut(bytes(self._rest)))
        return b""

    def _take(self, length: int) -> bytes:
        line, self._rest = bytes(self._rest[:length]), self._rest[length:]
        return line and line + b"\n"
