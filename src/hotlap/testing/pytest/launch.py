"""One start of pytest: its processes, its socket, its output and the tests assigned to it."""

import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from hotlap.testing.processes import OutputRelay, ProcessGroup
from hotlap.testing.pytest.process import PytestProcess
from hotlap.testing.results import CaseAttempt

_PLUGIN_FOLDER = Path(__file__).parents[1] / "inside"
_MAX_SOCKET_FOLDER = 70  # A socket's whole path must fit in about 100 bytes.


class Launch:
    def __init__(
        self,
        python: str,
        arguments: Sequence[str],
        env: Mapping[str, str],
        output: OutputRelay | int | None,
        *,
        allows_xdist: bool,
        is_repeat: bool,
        is_shard: bool,
    ) -> None:
        self.processes: list[PytestProcess] = []  # pytest's own process, and then xdist's workers
        self.batch: list[str] = []  # what it starts with
        self.assigned: dict[str, None] = {}  # those that have not finished, in order
        self.collected: set[str] = set()
        self.has_progressed = False
        self.is_vetoed = False
        self.failures: dict[str, CaseAttempt] = {}
        self.last_event = time.monotonic()
        self.relay = output if isinstance(output, OutputRelay) else None
        is_short = len(os.fsencode(tempfile.gettempdir())) < _MAX_SOCKET_FOLDER
        self._folder = tempfile.mkdtemp(prefix="hotlap-", dir=None if is_short else "/tmp")
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(address := f"{self._folder}/socket")
        self.listener.listen(1024)
        self.listener.setblocking(False)
        settings = {
            "socket": address,
            "xdist": allows_xdist,
            "is_repeat": is_repeat,
            "is_shard": is_shard,
        }
        path = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(_PLUGIN_FOLDER)]))
        self.group = ProcessGroup(
            [python, "-m", "pytest", "-p", "hotlap_pytest", *arguments],
            {**env, "PYTHONPATH": path, "HOTLAP_PYTEST": json.dumps(settings)},
            output.sink if isinstance(output, OutputRelay) else output,
        )

    def assign(self, tests: list[str]) -> None:
        self.assigned |= dict.fromkeys(tests)

    def close(self) -> None:
        for process in self.processes:
            process.close()
        self.listener.close()
        shutil.rmtree(self._folder, ignore_errors=True)
