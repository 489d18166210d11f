"""One start of pytest, or of all its ranks: the socket, the processes and the tests they have."""

import json
import os
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from hotlap.testing import processes
from hotlap.testing.pytest import messages
from hotlap.testing.pytest.packing import DeviceShare
from hotlap.testing.pytest.process import PytestProcess
from hotlap.testing.pytest.ranks import RankGroup
from hotlap.testing.results import CaseAttempt

_PLUGIN_FOLDER = Path(__file__).parents[1] / "inside"
_MAX_SOCKET_FOLDER = 70  # A socket's whole path must fit in about 100 bytes.


class Launch:
    def __init__(
        self,
        python: str,
        arguments: Sequence[str],
        envs: Sequence[Mapping[str, str]],  # one for each rank that Hotlap starts
        outputs: Sequence[processes.OutputRelay | int | None],
        settings: Mapping[str, object],  # for the plugin
        share: DeviceShare,
    ) -> None:
        self.share = share
        self.processes: list[PytestProcess] = []  # pytest's own and then xdist's, or the ranks
        self.batch: list[str] = []  # what it starts with
        self.assigned: dict[str, None] = {}  # those that have not finished, in order
        self.collected: set[str] = set()
        self.has_progressed = False
        self.is_vetoed = False
        self.failures: dict[str, CaseAttempt] = {}
        self.last_event = time.monotonic()
        self.relays = [one for one in outputs if isinstance(one, processes.OutputRelay)]
        self.ranks = RankGroup(len(envs), self.kill) if len(envs) > 1 else None
        is_short = len(os.fsencode(tempfile.gettempdir())) < _MAX_SOCKET_FOLDER
        self._folder = tempfile.mkdtemp(prefix="hotlap-", dir=None if is_short else "/tmp")
        self.is_repeat = bool(settings["is_repeat"])
        self.benchmark_json = Path(self._folder, "benchmarks.json")  # if it is a repeat
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(address := f"{self._folder}/socket")
        self.listener.listen(1024)
        self.listener.setblocking(False)
        places = {"socket": address, "benchmark_json": str(self.benchmark_json)}
        path = os.pathsep.join(filter(None, [envs[0].get("PYTHONPATH"), str(_PLUGIN_FOLDER)]))
        own = {"PYTHONPATH": path, "HOTLAP_PYTEST": json.dumps({**places, **settings})}
        self.groups = [  # those that have not been reaped
            processes.ProcessGroup(
                [python, "-m", "pytest", "-p", "hotlap_pytest", "-p", "hotlap_ranks", *arguments],
                {**env, **own},
                output.sink if isinstance(output, processes.OutputRelay) else output,
            )
            for env, output in zip(envs, outputs, strict=True)
        ]

    @property
    def lead(self) -> PytestProcess | RankGroup | None:
        """What is judged when the launch has ended."""
        return self.ranks or next(iter(self.processes), None)

    def merge(self, process: PytestProcess, event: messages.Event) -> messages.Event | None:
        """What the coordinator is to hear of an event. Ranks speak with one voice."""
        if isinstance(event, messages.RanksStarted):
            self.ranks = self.ranks or RankGroup(event.count, self.kill)
        return self.ranks.merge(process, event) if self.ranks else event

    def kill(self) -> None:
        for group in self.groups:
            group.signal(signal.SIGKILL)

    def assign(self, tests: list[str]) -> None:
        self.assigned |= dict.fromkeys(tests)

    def close(self) -> None:
        for group in self.groups:
            group.close()
        for process in self.processes:
            process.close()
        self.listener.close()
        shutil.rmtree(self._folder, ignore_errors=True)
