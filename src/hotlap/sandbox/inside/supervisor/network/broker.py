"""Decides, for each connection of a job, whether it stays in the job's network or leaves it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import socket

from ...linux import check, copy_file, libc, read_memory
from ...seccomp import ALLOW, NOTIFY, NotifiedCall, if_argument, install
from .. import messages
from .netlink import LOCAL, UNICAST, Netlink, unmapped
from .publisher import Publisher, is_published
from .replacement import replace_socket

_LOCALHOST = (bytes([127, 0, 0, 1]), bytes(15) + b"\1")
_ADDRESS_ARGUMENT = {"connect": 1, "sendto": 4}  # Its size is the next.
_ADDRESS_SPANS = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}
_GET_NAMESPACE = 0x894C  # SIOCGSKNS
_DNS_PORT = 53
_TCP_CLOSED = b"\7"
_UNIX_ADDRESS_SIZE = 110


def hold_calls() -> int:
    """Of this process and all that it starts. Gives the file on which they arrive."""
    rules = {"listen": NOTIFY}
    # A filter cannot read an address, but its size rules out most that are of no interest.
    for name, index in _ADDRESS_ARGUMENT.items():
        local = if_argument(index + 1, _UNIX_ADDRESS_SIZE, ALLOW)
        rules[name] = if_argument(index + 1, 0, ALLOW) + local + NOTIFY
    # With a raw or a netlink socket, a job can change the network that the next would get.
    raw = if_argument(1, socket.SOCK_RAW, NOTIFY, mask=0xF)
    rules["socket"] = if_argument(0, socket.AF_NETLINK, NOTIFY) + raw + ALLOW
    return install(rules)


def serve(supervisor: socket.socket) -> None:
    """Until the supervisor ends. It is told of any obstacle, and later of the first call."""
    if not (request := messages.receive(supervisor)[0]):
        return
    pid, files, mirrored = request
    try:
        notifications, *netlink = (copy_file(pid, file) for file in files)
        broker = _Broker(pid, Netlink(*netlink), mirrored)
    except OSError as error:
        messages.send(supervisor, (f"{error.filename}: {error.strerror}",))
        return
    messages.send(supervisor, ("",))
    ready, is_unused = select.poll(), True
    ready.register(supervisor, select.POLLIN)
    ready.register(notifications, select.POLLIN)
    while ready.poll() == [(notifications, select.POLLIN)]:
        with contextlib.suppress(OSError):  # The caller was killed or interrupted.
            call = NotifiedCall(notifications)
            if is_unused:
                is_unused = False
                messages.send(supervisor, ("used",))
            with contextlib.suppress(OSError, ValueError):  # The kernel will say what is wrong.
                broker.prepare(call)
            call.resume()


class _Broker:
    def __init__(self, supervisor: int, job: Netlink, mirrored: list[int]) -> None:
        """Tries all that it will need, while the job can still do without a network of its own."""
        self._job, self._machine, self._mirrored = job, Netlink(), mirrored
        self._namespace = _namespace_of(job.files()[0])
        self._publisher = Publisher(supervisor)
        read_memory(supervisor, ctypes.cast(libc.getpid, ctypes.c_void_p).value or 0, 1)
        for protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
            job.listeners(protocol, 1)

    def prepare(self, call: NotifiedCall) -> None:
        if call.name == "socket":
            return
        file = copy_file(call.thread, call.integer(0))
        try:
            own = socket.socket(fileno=file)
        except OSError:
            os.close(file)
            raise
        with own:
            if own.family not in _ADDRESS_SPANS or _namespace_of(file) != self._namespace:
                return
            if call.name == "listen":
                own.listen(call.integer(1))  # It may have no port before.
                self._publisher.publish(own)
            elif not _is_in_use(own) and self._leaves(own, *_destination(call)):
                replace_socket(call, own)

    def _leaves(self, own: socket.socket, address: bytes, port: int) -> bool:
        kind, interface, _ = self._job.route_to(address)
        if kind != LOCAL:  # Other interfaces are those that the job has made.
            return not kind or (kind == UNICAST and interface in self._mirrored)
        if own.type == socket.SOCK_RAW or not port:
            return False
        protocol = socket.IPPROTO_TCP if own.type == socket.SOCK_STREAM else socket.IPPROTO_UDP
        # A client tries both addresses of localhost, and must find the job's server at either.
        names = _LOCALHOST if address in _LOCALHOST else (address,)
        if _reached(self._job.listeners(protocol, port), *names):
            return False
        found = _reached(self._machine.listeners(protocol, port), address)
        if protocol == socket.IPPROTO_TCP and any(is_published(one, port) for one in found):
            return False
        # In a Docker container, a firewall rule answers for DNS, and nothing listens on its port.
        return bool(found) or port == _DNS_PORT


def _destination(call: NotifiedCall) -> tuple[bytes, int]:
    index = _ADDRESS_ARGUMENT[call.name]
    data = read_memory(call.thread, call.arguments[index], min(call.arguments[index + 1], 24))
    span = _ADDRESS_SPANS.get(socket.AddressFamily(int.from_bytes(data[:2], "little")))
    if span is None or len(data) < span.stop:
        raise ValueError("not an internet address")
    address = unmapped(data[span])
    if not any(address):  # As a destination, 0.0.0.0 means localhost.
        address = _LOCALHOST[len(address) == 16]
    return address, int.from_bytes(data[2:4], "big")


def _reached(listeners: list[tuple[bytes, bool]], *addresses: bytes) -> list[bytes]:
    def takes(bound: bytes, is_v6_only: bool, address: bytes) -> bool:
        if any(bound):
            return bound == address
        return len(bound) == len(address) or (len(bound) == 16 and not is_v6_only)

    return [one[0] for one in listeners if any(takes(*one, address) for address in addresses)]


def _is_in_use(own: socket.socket) -> bool:
    is_stream = own.type == socket.SOCK_STREAM
    return is_stream and own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != _TCP_CLOSED


def _namespace_of(file: int) -> int:
    namespace = check(libc.ioctl(file, ctypes.c_ulong(_GET_NAMESPACE)), "a socket's namespace")
    try:
        return os.fstat(namespace).st_ino
    finally:
        os.close(namespace)
