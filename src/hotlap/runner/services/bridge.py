"""Lets the server's threads call the job's storage, which lives on the event loop."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from hotlap.runner.running_job import RunningJob

T = TypeVar("T")


class Bridge:
    def __init__(self, job: RunningJob) -> None:
        self.job = job
        self._loop = asyncio.get_running_loop()

    def wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()
