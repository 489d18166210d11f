"""Asks and tells the kernel about one network namespace: interfaces, routes and listeners."""

from __future__ import annotations

import os
import socket
import struct

_ROUTE, _SOCK_DIAG = 0, 4
_ERROR, _DONE, _SOCKETS_BY_FAMILY = 2, 3, 20
_NEW_LINK, _NEW_ADDRESS, _GET_ADDRESS, _NEW_ROUTE, _GET_ROUTE = 16, 20, 22, 24, 26
_REQUEST, _ACKNOWLEDGE, _DUMP, _CREATE = 1, 4, 0x300, 0x400
_HEADER = struct.Struct("=IHH8x")
_LINK = struct.Struct("=4xiII")  # index, flags, the flags that change
_ADDRESS = struct.Struct("=BBBBI")  # family, prefix length, flags, scope, index
_ROUTE_ENTRY = struct.Struct("=BBxxBBBBI")  # family, prefix, table, protocol, scope, type, flags
_UP, _NO_ARP, _NO_DAD, _ON_LINK = 1, 0x80, 2, 4
_LINK_SCOPE, _MAIN_TABLE, _BOOT = 253, 254, 3
_TCP_LISTEN, _DIAG_MESSAGE_SIZE, _DIAG_V6_ONLY = 10, 72, 11

LOOPBACK_INDEX = 1
UNICAST, LOCAL = 1, 2  # types of route


class Netlink:
    """It stays with the namespace in which its sockets were opened, whoever uses it."""

    def __init__(self, *files: int) -> None:
        opened = [socket.socket(fileno=file) for file in files] or [
            socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, one) for one in (_ROUTE, _SOCK_DIAG)
        ]
        self._route, self._diag = opened

    def files(self) -> list[int]:
        return [self._route.fileno(), self._diag.fileno()]

    def addresses(self) -> list[tuple[int, bytes, int]]:
        """Each with its interface's index and its prefix length, but none that is link-local."""
        found = []
        for body in _ask(self._route, _GET_ADDRESS, _DUMP, bytes(_ADDRESS.size)):
            family, prefix, _, scope, index = _ADDRESS.unpack_from(body)
            values = _unpack(body[_ADDRESS.size :])
            if family == socket.AF_INET or (family == socket.AF_INET6 and scope != _LINK_SCOPE):
                found.append((index, values.get(2) or values[1], prefix))
        return found

    def route_to(self, address: bytes) -> tuple[int, int, bytes]:
        """The route's type, interface and gateway. The type is 0 if there is no route."""
        entry = _ROUTE_ENTRY.pack(family_of(address), 8 * len(address), 0, 0, 0, 0, 0)
        try:
            (body,) = _ask(self._route, _GET_ROUTE, _ACKNOWLEDGE, entry + _pack(1, address))
        except OSError:
            return 0, 0, b""
        values = _unpack(body[_ROUTE_ENTRY.size :])
        (index,) = struct.unpack("=I", values.get(4, bytes(4)))
        return _ROUTE_ENTRY.unpack_from(body)[5], index, values.get(5, b"")

    def listeners(self, protocol: int, port: int) -> list[tuple[bytes, bool]]:
        """The address of each socket that takes what is sent to a port, and if it is IPv6 only."""
        states = 1 << _TCP_LISTEN if protocol == socket.IPPROTO_TCP else 0xFFFFFFFF
        found = []
        for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
            request = struct.pack("=BBxxI", family, protocol, states) + struct.pack("!H46x", port)
            for body in _ask(self._diag, _SOCKETS_BY_FAMILY, _DUMP, request):
                is_v6_only = _unpack(body[_DIAG_MESSAGE_SIZE:]).get(_DIAG_V6_ONLY) == b"\1"
                found.append((unmapped(body[8 : 8 + size]), is_v6_only))
        return found

    def bring_up(self, index: int) -> None:
        _ask(self._route, _NEW_LINK, _ACKNOWLEDGE, _LINK.pack(index, _UP, _UP))

    def add_interface(self, index: int, name: str, kind: str) -> None:
        values = _pack(3, os.fsencode(name) + b"\0") + _pack(18, _pack(1, kind.encode()))
        self._create(_NEW_LINK, _LINK.pack(index, _UP | _NO_ARP, _UP | _NO_ARP) + values)

    def add_address(self, index: int, address: bytes, prefix: int) -> None:
        entry = _ADDRESS.pack(family_of(address), prefix, _NO_DAD, 0, index)
        self._create(_NEW_ADDRESS, entry + _pack(2, address))

    def add_default_route(self, family: int, index: int, gateway: bytes) -> None:
        flags, via = (_ON_LINK, _pack(5, gateway)) if gateway else (0, b"")
        entry = _ROUTE_ENTRY.pack(family, 0, _MAIN_TABLE, _BOOT, 0, UNICAST, flags)
        self._create(_NEW_ROUTE, entry + _pack(4, struct.pack("=I", index)) + via)

    def _create(self, kind: int, body: bytes) -> None:
        _ask(self._route, kind, _ACKNOWLEDGE | _CREATE, body)


def family_of(address: bytes) -> int:
    return socket.AF_INET if len(address) == 4 else socket.AF_INET6


def unmapped(address: bytes) -> bytes:
    """An IPv6 socket writes the IPv4 address a.b.c.d as ::ffff:a.b.c.d."""
    return address[12:] if address[:12] == bytes(10) + b"\xff\xff" else address


def own_address(one: socket.socket) -> tuple[bytes, int]:
    host, port = one.getsockname()[:2]
    return unmapped(socket.inet_pton(one.family, host.partition("%")[0])), port


def _ask(channel: socket.socket, kind: int, flags: int, body: bytes) -> list[bytes]:
    channel.send(_HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags) + body)
    answers: list[bytes] = []
    while True:
        data = channel.recv(1 << 15)
        while data:
            length, kind, _ = _HEADER.unpack_from(data)
            body, data = data[_HEADER.size : length], data[_aligned(length) :]
            if kind not in (_ERROR, _DONE):
                answers.append(body)
            elif error := -struct.unpack_from("=i", body)[0]:
                raise OSError(error, os.strerror(error), "netlink")
            else:
                return answers


def _pack(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value.ljust(_aligned(len(value)), b"\0")


def _unpack(data: bytes) -> dict[int, bytes]:
    values = {}
    while data:
        length, kind = struct.unpack_from("=HH", data)
        values[kind], data = data[4:length], data[_aligned(length) :]
    return values


def _aligned(length: int) -> int:
    return (length + 3) & ~3
