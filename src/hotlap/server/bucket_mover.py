"""Moves new files from the server's folder to its bucket, and deletes what is no longer used."""

import asyncio
import logging
import time

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.store.database import Database, DatabaseError
from hotlap.store.files import objects
from hotlap.store.files.bucket import Bucket

_log = logging.getLogger(__name__)
_MOVE_SECONDS = 3
_SWEEP_SECONDS = 10 * 60
_FIRST_LOOK_BACK = 24 * 60 * 60  # for what the last server did not get to
_OVERLAP_SECONDS = 120  # A time is taken before its transaction commits.


class BucketMover:
    def __init__(self, database: Database, bucket: Bucket | None) -> None:
        self.trouble = ""
        self._database = database
        self._bucket = bucket
        self._moved = time.time() - _FIRST_LOOK_BACK
        self._swept = 0.0

    async def serve(self) -> None:
        while self._bucket:
            try:
                await in_daemon_thread(self._catch_up, self._bucket)
                self.trouble = ""
            except (HotlapError, OSError, DatabaseError) as error:
                if not self.trouble:
                    _log.warning("%s", error)
                self.trouble = f"{error}; files stay in the state folder meanwhile"
            await asyncio.sleep(_MOVE_SECONDS)

    def _catch_up(self, bucket: Bucket) -> None:
        began = time.time()
        sum(objects.move_to_bucket(self._database, bucket, self._moved - _OVERLAP_SECONDS))
        self._moved = began
        objects.delete_cut_uploads(self._database)
        if began - self._swept > _SWEEP_SECONDS:
            objects.delete_unused(self._database)
            self._swept = began
