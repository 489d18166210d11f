"""A real Temporal, a real server, and real workers that share no state with it."""

import asyncio
import contextlib
import copy
import re
import socket
import sqlite3
import subprocess
import textwrap
from pathlib import Path

import pytest
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig

from tests.fleet.network import HUB
from tests.project import wait_for
from tests.server.serving import Server

uses_fleet = pytest.mark.xdist_group("fleet")
TEMPORAL = f"{HUB}:7233"
WITH_TEMPORAL = f'[temporal]\naddress = "{TEMPORAL}"'
HISTORY_LIMIT = 60
_LIMITS = (
    "limit.historyCount.suggestContinueAsNew=12",
    f"limit.historyCount.error={HISTORY_LIMIT}",
)
# The folders that are given first look empty to the command that follows them.
_HIDING = 'while [ "$1" != -- ]; do mount -t tmpfs tmpfs "$1"; shift; done; shift; exec "$@"'


def workflow(text):
    """In its scripts, `note WORDS` adds a line to the trace, and `hold` waits for `release`."""
    text = re.sub(r"\bnote ([^;\n]+)", r'echo \1 >> "$TRACE"', textwrap.dedent(text))
    text = re.sub(r"\bhold ?(\w*)", r'until [ -e "$TRACE.\1" ]; do sleep 0.1; done', text)
    return f"on: push\nenv:\n  TRACE: ${{{{ vars.TRACE }}}}\njobs:\n{textwrap.indent(text, '  ')}"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HUB, port)) == 0


class Temporal:
    """The development server. Its limits on histories are low, so that every test meets them."""

    def __init__(self, machine, folder):
        self._machine, self._folder = machine, folder
        self.process = None

    def start(self):
        if self.process and self.process.poll() is None:
            return
        # Its parts find each other on loopback, so the hub's own address is not enough.
        command = [*self._machine.prefix, "temporal", "server", "start-dev", "--ip", "0.0.0.0"]
        command += ["--headless", "--db-filename", self._folder / "temporal.db"]
        command += ["--namespace=elsewhere", "--sqlite-pragma=synchronous=OFF"]
        command += [f"--dynamic-config-value={limit}" for limit in _LIMITS]
        with (self._folder / "temporal.log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(lambda: is_listening(7233))

    def kill(self, forgetting=False):
        self.process.kill()
        self.process.wait()
        for file in self._folder.glob("temporal.db*") if forgetting else ():
            file.unlink()

    def histories(self, ids):
        """Those of the workflows whose ids match, once all have ended."""

        async def fetch():
            runtime = Runtime(telemetry=TelemetryConfig())  # Its threads must be on the hub.
            client = await Client.connect(TEMPORAL, runtime=runtime)
            listed = [one async for one in client.list_workflows() if re.fullmatch(ids, one.id)]
            handles = [client.get_workflow_handle(one.id, run_id=one.run_id) for one in listed]
            return all(one.close_time for one in listed) and [
                await handle.fetch_history() for handle in handles
            ]

        return wait_for(lambda: asyncio.run(fetch()))


class Worker:
    def __init__(self, team, name, settings="", arguments=(), machine=None):
        self.name, self._team, self._arguments = name, team, arguments
        self.token = team.token(name)
        self.project = own = copy.copy(team.project)
        own.root = team.project.scratch / name
        own.root.mkdir()
        (own.root / "worker.toml").write_text(f'pass-env = ["WORKER"]\n{textwrap.dedent(settings)}')
        own.env = own.env | {
            "HOTLAP_HOME": str(own.root / "state"),
            "HOTLAP_LEASES": str(own.root / "leases"),
            "HOTLAP_CONFIG": str(own.root / "worker.toml"),
            "HOTLAP_SERVER": team.server.url,
            "HOTLAP_TOKEN": self.token,
            "WORKER": name,
        }
        own.prefix = [
            *team.network.machines.get(machine or name, team.network.hub).prefix,
            "unshare",
            "--mount",
        ]
        own.prefix += ["sh", "-c", _HIDING, "-", team.project.home, team.project.root, "--"]
        self.process = None

    @property
    def is_running(self):
        return self.process and self.process.poll() is None

    @property
    def output(self):
        return "".join(Path(f"{self.process.output}.{end}").read_text() for end in ("out", "err"))

    def start(self):
        self.process = self.project.start("worker", "--name", self.name, *self._arguments)
        return self

    def ready(self):
        def is_ready():
            assert self.is_running, self.output
            offer = self._team.offers().get(self.name)
            return "is working" in self.output and offer and not offer["is_draining"]

        wait_for(is_ready)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def finish(self):
        return self.project.finish(self.process)


class Team:
    def __init__(self, project, network, temporal, settings=WITH_TEMPORAL):
        self.project, self.network, self.temporal = project, network, temporal
        project.show_devices()
        self.server = Server(project, settings).start(HUB)
        self.workers = {}

    def token(self, name):
        return self.server.post("tokens", name=name, role="worker")["token"]

    def add_worker(self, name, settings="", *arguments):
        self.workers[name] = Worker(self, name, settings, arguments)
        return self.workers[name]

    def mend(self):
        """Starts whatever an earlier test stopped, and clears its files away."""
        self.temporal.start()
        if self.server.process.poll() is not None:
            self.server.start(HUB)
        for worker in self.workers.values():
            if not worker.is_running:
                worker.start()
        for worker in self.workers.values():
            worker.ready()
        for file in self.project.shared.iterdir():
            file.unlink()
        self.project.trace_file.touch()
        return self

    def offers(self):
        return {one["name"]: one for one in self.server.get("workers")}

    def push(self, jobs):
        self.project.workflow(workflow(jobs))
        [run] = self.server.push()
        return run

    def query(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.project.home / "history.sqlite")) as database:
            return database.execute(statement, values).fetchall()

    def attempts(self, run):
        """The worker and the outcome of each."""
        return [(one["worker"], one["outcome"]) for one in self.server.get(f"runs/{run}/attempts")]

    def log(self, run, job=1):
        return self.server.http.get(f"/api/v1/runs/{run}/jobs/{job}/log").raise_for_status().text

    def histories(self, run):
        [(fleet,)] = self.query("SELECT id FROM fleet")
        return self.temporal.histories(f"hotlap-{fleet}-run-{run}(-attempt-.*)?")

    def traced(self, start):
        """The first line of the trace that starts so, once there is one."""
        return wait_for(lambda: [line for line in self.project.trace if line.startswith(start)])[0]

    def release(self, name=""):
        Path(f"{self.project.trace_file}.{name}").touch()

    def passed(self, run):
        record = self.server.ended(run)
        assert record["conclusion"] == "success", (record, self.log(run))
        return record
