"""Lets two live processes take turns at every sample, so that the machine's drift hits both."""

from __future__ import annotations

import contextlib
import os

_MORE, _ENOUGH = b"+", b"."


class Lockstep:
    """A token goes back and forth over `channel`. Once that ends, a process goes on alone."""

    def __init__(self, channel: int | None = None, leads: bool = True) -> None:
        self._channel, self._leads = channel, leads
        self._leader_is_done = True

    @property
    def is_shared(self) -> bool:
        return self._channel is not None

    def begin(self) -> None:
        """Returns when both are ready, and it is this one's turn."""
        if self._leads:
            self._receive()
        else:
            self._leader_is_done = self._hand_over(False) != _MORE

    def end_turn(self, is_done: bool) -> bool:
        """Waits for the next turn, or gives True if both have enough. Both get as many turns."""
        if self._leads:
            return self._hand_over(is_done) != _MORE and is_done
        if is_done and self._leader_is_done:
            self._send(True)
            return True
        self._leader_is_done = self._hand_over(False) != _MORE
        return False

    def _hand_over(self, is_done: bool) -> bytes:
        self._send(is_done)
        return self._receive()

    def _send(self, is_done: bool) -> None:
        if self._channel is not None:
            with contextlib.suppress(OSError):
                os.write(self._channel, _ENOUGH if is_done else _MORE)

    def _receive(self) -> bytes:
        """Nothing, if the other is gone."""
        if self._channel is not None:
            with contextlib.suppress(OSError):
                return os.read(self._channel, 1)
        return b""
