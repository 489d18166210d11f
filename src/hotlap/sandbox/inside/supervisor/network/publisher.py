"""Offers a job's TCP servers on the machine too, at the same address, where that is free."""

from __future__ import annotations

import contextlib
import os
import select
import socket

from ... import linux
from .. import messages
from .netlink import LOCAL, LOOPBACK_INDEX, Netlink, own_address

_SECONDS_BETWEEN_CHECKS = 0.05  # Nothing tells when a job's server has closed.


class Publisher:
    def __init__(self, supervisor: int) -> None:
        self._supervisor = supervisor
        self._relay: socket.socket | None = None

    def publish(self, server: socket.socket) -> None:
        """Raises OSError if the machine or another job has the port."""
        self._relay = self._relay or _start_relay(self._supervisor)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as mark:
            mark.bind(_mark_name(*own_address(server)))
            with socket.socket(server.family) as listener:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                if server.family == socket.AF_INET6:
                    v6_only = socket.IPPROTO_IPV6, socket.IPV6_V6ONLY
                    listener.setsockopt(*v6_only, server.getsockopt(*v6_only))
                listener.bind(server.getsockname())
                listener.listen(socket.SOMAXCONN)
                messages.send(self._relay, ("listener",), listener.fileno())
            messages.send(self._relay, ("mark",), mark.fileno())


def is_published(address: bytes, port: int) -> bool:
    """Whether a listener on the machine is a job's, of any user. Other jobs are kept from it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(_mark_name(address, port)) == 0


def _mark_name(address: bytes, port: int) -> str:
    return f"\0hotlap/published/{address.hex()}/{port}"


def _start_relay(supervisor: int) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        if os.fork() == 0:
            try:
                last = max(map(int, os.listdir("/proc/self/fd")))
                os.closerange(3, theirs.fileno())
                os.closerange(theirs.fileno() + 1, last + 1)
                _Relay(theirs, supervisor).serve()
            finally:
                os._exit(0)
    return ours


class _Relay:
    """A process in the job's network, which accepts on listeners of the machine's."""

    def __init__(self, broker: socket.socket, supervisor: int) -> None:
        import resource

        from ...service_forwarder import relay  # Few jobs need it, and threads are slow to load.

        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        linux.join_network(supervisor)
        self._broker, self._job, self._relay = broker, Netlink(), relay
        self._published: dict[int, tuple[socket.socket, int]] = {}  # each listener and its mark
        self._ready = select.epoll()
        self._ready.register(broker, select.EPOLLIN)

    def serve(self) -> None:
        """Until the broker ends."""
        while True:
            for file, _ in self._ready.poll(_SECONDS_BETWEEN_CHECKS if self._published else -1):
                if file in self._published:
                    with contextlib.suppress(OSError):
                        self._accept(self._published[file][0])
                elif not self._add():
                    return
            self._withdraw_closed()

    def _add(self) -> bool:
        file, mark = (messages.receive(self._broker)[1] for _ in range(2))
        if mark >= 0:
            os.set_blocking(file, False)
            self._published[file] = socket.socket(fileno=file), mark
            self._ready.register(file, select.EPOLLIN)
        return mark >= 0

    def _accept(self, listener: socket.socket) -> None:
        """It connects from the address that was called, so no stranger passes for localhost."""
        near, far = listener.accept()[0], socket.socket(listener.family)
        address = own_address(near)[0]
        if self._job.route_to(address)[0] != LOCAL:  # as of a Docker network that is newer
            self._job.add_address(LOOPBACK_INDEX, address, 8 * len(address))
        far.connect(near.getsockname())
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._relay(near, far)

    def _withdraw_closed(self) -> None:
        for file, (listener, mark) in list(self._published.items()):
            address, port = own_address(listener)
            if all(one != address for one, _ in self._job.listeners(socket.IPPROTO_TCP, port)):
                self._ready.unregister(file)
                del self._published[file]
                listener.close()
                os.close(mark)
