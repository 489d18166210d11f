"""Puts a supervisor in a network of its own, which has the machine's interfaces and addresses."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket

from ... import linux
from .. import messages
from . import broker
from .netlink import LOOPBACK_INDEX, UNICAST, Netlink, family_of

# Reserved for documentation, so only a default route leads there. Nothing is sent to them.
_FAR_AWAY = (bytes([198, 51, 100, 1]), bytes.fromhex("20010db8").ljust(16, b"\1"))
_IDLE_INTERFACES = ("dummy", "bridge")  # A kernel may be built without either.


class PrivateNetwork:
    def __init__(self, channel: socket.socket) -> None:
        """Starts the broker, which stays in the machine's namespaces, and without `channel`."""
        self._broker, theirs = socket.socketpair()
        with theirs:
            if os.fork() == 0:
                try:
                    channel.close()
                    self._broker.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    broker.serve(theirs)
                finally:
                    os._exit(0)

    def enter(self) -> str:
        """Gives the obstacle if there is one, and then this process is of no more use."""
        try:
            own, mirrored = _new_namespace()
            notifications = broker.hold_calls()
        except OSError as error:
            return f"{error.filename or 'netlink'}: {error.strerror}"
        files = (notifications, *own.files())
        messages.send(self._broker, (int(os.readlink("/proc/self")), files, mirrored))
        answer = messages.receive(self._broker)[0]
        os.close(notifications)  # Should the broker be killed, calls must fail and not hang.
        return str(answer[0]) if answer else "its broker could not start"

    def is_unused(self) -> bool:
        """Only then is it as good as new for another job."""
        return not select.select([self._broker], [], [], 0)[0]


def _new_namespace() -> tuple[Netlink, list[int]]:
    """Gloo, NCCL and Ray bind to the address of the host name, or of an interface that is named.

    Also gives the indexes of the interfaces that stand for the machine's.
    """
    machine = Netlink()
    addresses, names = machine.addresses(), dict(socket.if_nameindex())
    routes = {family_of(far): machine.route_to(far) for far in _FAR_AWAY}
    linux.unshare(linux.NEW_NETWORK)
    own = Netlink()
    own.bring_up(LOOPBACK_INDEX)
    wanted = {index for index, _, _ in addresses} & names.keys() - {LOOPBACK_INDEX}
    mirrored = [index for index in sorted(wanted) if _add_interface(own, index, names[index])]
    for index, address, prefix in addresses:
        with contextlib.suppress(OSError):  # The loopback has its usual ones already.
            if index in mirrored:
                own.add_address(index, address, prefix)
            else:
                own.add_address(LOOPBACK_INDEX, address, 8 * len(address))
    for family, (kind, index, gateway) in routes.items():
        if kind == UNICAST and index in mirrored:
            with contextlib.suppress(OSError):  # It is only for those who read it.
                own.add_default_route(family, index, gateway)
    return own, mirrored


def _add_interface(own: Netlink, index: int, name: str) -> bool:
    for kind in _IDLE_INTERFACES:
        with contextlib.suppress(OSError):
            own.add_interface(index, name, kind)
            return True
    return False
