"""Messages between Hotlap and a supervisor: marshalled tuples, each with at most one open file."""

from __future__ import annotations

import marshal
import os
import socket
import struct

TYPE_CHECKING = False  # Importing typing would add a quarter to a supervisor's start.
if TYPE_CHECKING:
    from typing import Any

_LENGTH = struct.Struct("<I")


def send(channel: socket.socket, message: tuple[Any, ...], file: int | None = None) -> None:
    body = marshal.dumps(message)
    whole = _LENGTH.pack(len(body)) + body  # in one piece, so that the reader wakes once
    sent = channel.send(whole) if file is None else socket.send_fds(channel, [whole], [file])
    if sent < len(whole):
        channel.sendall(whole[sent:])


def receive(channel: socket.socket) -> tuple[tuple[Any, ...], int]:
    """The next message and its file (or -1). An empty message means the other end has gone."""
    try:
        head, files, _, _ = socket.recv_fds(channel, _LENGTH.size, 1)
        (length,) = _LENGTH.unpack(head)
        body = b""
        while len(body) < length and (more := channel.recv(length - len(body))):
            body += more
        for file in files:
            os.set_inheritable(file, False)
        return marshal.loads(body), files[0] if files else -1
    except (OSError, EOFError, struct.error):
        return (), -1
