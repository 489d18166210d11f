"""Keeps a worker's mirrors up to what its jobs need."""

import asyncio
from collections import defaultdict
from pathlib import Path

from hotlap.common.tasks import in_daemon_thread
from hotlap.fleet.packs import pack_request, take_pack
from hotlap.fleet.worker.link import ServerLink
from hotlap.source.mirror import Mirror, clear_locks
from hotlap.store.files.layout import mirror_folder
from hotlap.worker.attempts import JobRequest


class MirrorUpdater:
    def __init__(self, home: Path, scratch: Path) -> None:
        self._home = home
        self._scratch = scratch
        self._locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._latest: dict[Path, set[str]] = {}  # what each mirror was last found to have

    async def fetch(self, request: JobRequest, link: ServerLink) -> None:
        """Jobs take turns, so those after the first find that they lack nothing."""
        folder, needed = (
            mirror_folder(self._home, request.source.identity),
            {request.source.sha, *request.refs.values()},
        )
        if needed <= self._latest.get(folder, set()) and folder.exists():
            return
        async with self._locks[folder]:
            if folder not in self._latest:
                clear_locks(folder)
            mirror = await in_daemon_thread(Mirror, folder)
            lacking = await in_daemon_thread(pack_request, mirror, needed)
            if lacking.wanted:
                file = self._scratch / f"{request.attempt}.pack"
                try:
                    await link.download("POST", "/source", lacking, file)
                    await in_daemon_thread(take_pack, mirror, file, lacking)
                finally:
                    file.unlink(missing_ok=True)
            self._latest[folder] = needed
