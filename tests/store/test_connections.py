"""The server's writes on a full disk."""

import asyncio
import sqlite3

import pytest

from hotlap.store.connections import ServerDatabase, waits_for_room
from tests.small_disk import small_disk

INSERT = "INSERT INTO trials VALUES (zeroblob(100000))"


@pytest.fixture
def full(tmp_path):
    with small_disk(tmp_path) as disk:
        database = ServerDatabase(tmp_path)
        database.execute("CREATE TABLE trials (data)")
        database.reserve.take()
        disk.fill()
        yield database
        database.close()


def request(database, write):
    async def answer():
        waits_for_room.set(False)
        await database.call(write)

    asyncio.run(answer())


def test_a_write_uses_the_reserve_that_another_thread_has_just_released(full):
    def write():
        try:
            full.execute(INSERT)
        finally:
            full.reserve.release_if_full()  # as the disk watcher does, at any moment

    request(full, write)
    assert full.value("SELECT count(*) FROM trials") == 1


def test_a_request_is_refused_when_even_the_reserve_is_too_small(full):
    with pytest.raises(sqlite3.OperationalError, match="full"):
        request(full, lambda: full.execute("INSERT INTO trials VALUES (zeroblob(5000000))"))
    assert full.value("SELECT count(*) FROM trials") == 0
