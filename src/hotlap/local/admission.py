"""Lets jobs onto the machine: so many at once, and each with its lease."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable

from hotlap.devices.leases.pool import Lease, Pool
from hotlap.devices.leases.queue import Need
from hotlap.worker.fit import Fitter

# Jobs wait on downloads and on each other, so even a small machine runs several.
USUAL_LIMIT = max(4, os.cpu_count() or 1)


class Admission:
    def __init__(self, pool: Pool, fitter: Fitter, limit: int | None) -> None:
        """The user's own `limit` counts every job. The usual one leaves out those with devices."""
        self.fit = fitter.fit
        self._pool = pool
        self._slots = asyncio.Semaphore(limit or USUAL_LIMIT)
        self._counts_all = limit is not None

    @contextlib.asynccontextmanager
    async def admit(
        self, need: Need, name: str, tell: Callable[[str], None]
    ) -> AsyncIterator[Lease]:
        is_counted = self._counts_all or not need.count
        async with (
            self._slots if is_counted else contextlib.nullcontext(),
            self._pool.lease(need, name, tell) as lease,
        ):
            yield lease
