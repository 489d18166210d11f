"""Slows down whoever tries many wrong tokens."""

import hashlib
import ipaddress
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException, Request

from hotlap.store.access import AccessToken

_FREE_GUESSES = 20
_SECONDS_PER_GUESS = 6
_MOST_CLIENTS = 10_000
_MOST_TOKENS = 2000  # A proxy may hide a whole fleet behind one address.


@dataclass
class _Client:
    clear_at: float = 0  # when all its guesses will have been forgiven
    tried: dict[bytes, None] = field(default_factory=dict)


class GuessLimiter:
    """Only a token that an address has not tried before is a guess.

    So those in use go on working beside a guesser, and a revoked one that a script keeps sending
    shuts nobody out.
    """

    def __init__(self) -> None:
        self._clients: dict[str, _Client] = {}
        self._lock = threading.Lock()

    def check(
        self, request: Request, secret: str, find: Callable[[str], AccessToken | None]
    ) -> AccessToken | None:
        digest, now = hashlib.sha256(secret.encode()).digest(), time.monotonic()
        with self._lock:
            address = _network_of(request)
            client = self._clients[address] = self._clients.pop(address, _Client())
            _trim(self._clients, _MOST_CLIENTS)
            if digest in client.tried:
                return find(secret)
            if (wait := client.clear_at - now - (_FREE_GUESSES - 1) * _SECONDS_PER_GUESS) > 0:
                seconds = str(math.ceil(wait))
                problem = f"too many wrong tokens came from this address; wait {seconds} s"
                raise HTTPException(429, problem, {"Retry-After": seconds})
            client.tried[digest] = None
            _trim(client.tried, _MOST_TOKENS)
            if (token := find(secret)) is None:
                client.clear_at = max(client.clear_at, now) + _SECONDS_PER_GUESS
            return token


def _trim(entries: dict[Any, Any], most: int) -> None:
    if len(entries) > most:
        del entries[next(iter(entries))]


def _network_of(request: Request) -> str:
    """One IPv6 user has a whole /64."""
    host = request.client.host if request.client else ""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
