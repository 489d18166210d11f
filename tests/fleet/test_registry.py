"""A worker's request that was admitted earlier cannot act for the process that replaced it."""

import pytest

from hotlap.config import Settings
from hotlap.fleet.registry import Replaced, WorkerRegistry
from hotlap.server.service import Service
from hotlap.server.settings import ServerSettings
from hotlap.store.database import Database


def test_a_late_leave_does_not_dismiss_the_successor(tmp_path):
    service = Service(ServerSettings(Settings(tmp_path), ()), Database(tmp_path))
    registry = WorkerRegistry(service, check_in_seconds=1)
    old, new = (registry.join("box", "token") for _ in range(2))
    with pytest.raises(Replaced):
        registry.leave(old)
    assert registry.session(new.session, "token") == new
    registry.leave(new)
    assert not registry.is_in_touch("box")
