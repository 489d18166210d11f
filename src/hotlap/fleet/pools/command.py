"""Starts and stops workers with a team's own commands."""

from collections.abc import Mapping

from hotlap.fleet.pools.provider import OUTPUT_BYTES, run_program
from hotlap.server.pool_settings import PoolSettings


class CommandProvider:
    def __init__(self, pool: PoolSettings) -> None:
        self._pool = pool

    def start(self, name: str, env: Mapping[str, str]) -> None:
        run_program(self._pool.start, env)

    def states(self) -> None:
        return None

    def stop(self, name: str) -> None:
        run_program(self._pool.stop, {"HOTLAP_WORKER_NAME": name})

    def output(self, name: str) -> str:
        if not self._pool.logs:
            return ""
        return run_program(self._pool.logs, {"HOTLAP_WORKER_NAME": name})[-OUTPUT_BYTES:]
