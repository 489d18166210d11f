"""Keeps a worker's mirrors up to what its jobs need."""

import asyncio
from collections import defaultdict
from pathlib import Path

from hotlap.common.tasks import in_daemon_thread
from hotlap.fleet.packs import pack_request, take_pack
from hotlap.fleet.worker.link import ServerLink
from hotlap.planning.plan import JobRequest
from hotlap.source.mirror import Mirror, clear_locks


class MirrorUpdater:
    def __init__(self, home: Path, scratch: Path) -> None:
        self._home = home
        self._scratch = scratch
        self._locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._latest: dict[Path, set[str]] = {}  # what each mirror was last found to have

    async def fetch(self, order: JobRequest, link: ServerLink) -> None:
        """Jobs take turns, so those after the first find that they lack nothing."""
        folder, needed = order.source.mirror(self._home), {order.source.sha, *order.refs.values()}
        if needed <= self._latest.get(folder, set()) and folder.exists():
            return
        async with self._locks[folder]:
            if folder not in self._latest:
                clear_locks(folder)
            mirror = await in_daemon_thread(Mirror, folder)
            wish = await in_daemon_thread(pack_request, mirror, needed)
            if wish.wanted:
                file = self._scratch / f"{order.attempt}.pack"
                try:
                    await link.download("POST", "/source", wish, file)
                    await in_daemon_thread(take_pack, mirror, file, wish)
                finally:
                    file.unlink(missing_ok=True)
            self._latest[folder] = needed
