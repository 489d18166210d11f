"""A server and Temporal with 1,000 simulated workers, whose 4,000 jobs each print a line a second.

The workers speak the real protocols, through the real link and outbox, but run nothing. Each has
four devices and one of 20 labels. Jobs last ten minutes, and more wait for all labels but one.
"""

import argparse
import asyncio
import contextlib
import gc
import random
import resource
import signal
import statistics
import tempfile
import time
from collections.abc import Coroutine
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from fleet import Fleet, commit_jobs, wait_until
from server import TOKEN, Trial, send_push
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.service import RPCError

import hotlap
from hotlap import events
from hotlap.config import Runner
from hotlap.devices.model import Device, DeviceInventory, HostResources
from hotlap.engine.messages import JobEnded
from hotlap.fleet import protocol
from hotlap.fleet.worker.link import ServerConnection, ServerLink
from hotlap.worker.capacity import WorkerCapacity
from hotlap.worker.job_request import JobRequest
from hotlap.worker.outbox import BatchPace, Outbox

LABELS, DEVICES, JOB_SECONDS, BEAT_SECONDS, MEASURED_SECONDS = 20, 4, 600, 36, 45
LINE = b"tests/test_ops.py::test_matmul[float16-4096] PASSED loss 0.123456\n"


class Simulation:
    def __init__(self, url: str) -> None:
        self.url, self.tasks = url, set[asyncio.Task[None]]()
        self.running = self.ended = self.lines = 0
        self.first_orders: dict[str, float] = {}  # by commit
        self.may_end = asyncio.Event()
        self.temporal: Client | None = None

    def has_running(self, count: int) -> bool:
        return self.running >= count

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self.tasks.discard)


class SimulatedWorker:
    def __init__(self, number: int, simulation: Simulation) -> None:
        self._simulation, self._server = simulation, ServerConnection(simulation.url, TOKEN)
        self._pace, self._jobs = BatchPace(0.1), dict[int, asyncio.Event]()
        devices = tuple(Device("cuda", str(n), n) for n in range(DEVICES))
        self._capacity = WorkerCapacity(
            *(f"worker-{number}", "Linux", "X64", HostResources(64, 1 << 39)),
            *(DeviceInventory(devices), DEVICES, True, (Runner((f"kind-{number % LABELS}",)),)),
        )

    async def join(self) -> None:
        request, simulation = (
            protocol.JoinRequest(self._capacity.name, hotlap.__version__),
            self._simulation,
        )
        joined = await ServerLink(self._server).call("POST", "/join", request, protocol.JoinReply)
        self._server.http.headers[protocol.SESSION_HEADER] = joined.session
        simulation.temporal = simulation.temporal or await Client.connect(joined.temporal.address)
        simulation.spawn(self._poll(simulation.temporal, joined.task_queue))
        simulation.spawn(self._check_in())

    async def _check_in(self) -> None:
        while True:
            said = protocol.CheckIn(self._capacity, [*self._jobs], {}, self._pace.viewed)
            link = ServerLink(self._server)
            reply = await link.call("POST", "/check-in", said, protocol.CheckInReply)
            self._pace.set(reply.batch_seconds, reply.viewed)
            for attempt in reply.missed:
                self._begin(attempt)

    async def _poll(self, client: Client, queue: str) -> None:
        poll = api.PollActivityTaskQueueRequest(
            namespace="default", task_queue=TaskQueue(name=queue)
        )
        service, patience = client.workflow_service, timedelta(seconds=70)
        while True:
            try:
                task = await service.poll_activity_task_queue(poll, timeout=patience)
            except RPCError:
                await asyncio.sleep(1)
                continue
            if task.task_token:
                ended = self._begin(int(task.input.payloads[0].data))
                self._simulation.spawn(self._beat(client, task.task_token, ended))

    async def _beat(self, client: Client, token: bytes, ended: asyncio.Event) -> None:
        with contextlib.suppress(RPCError):
            while not ended.is_set():
                try:
                    await asyncio.wait_for(ended.wait(), BEAT_SECONDS)
                except TimeoutError:
                    beat = api.RecordActivityTaskHeartbeatRequest(
                        namespace="default", task_token=token
                    )
                    await client.workflow_service.record_activity_task_heartbeat(beat)
            done = api.RespondActivityTaskCompletedRequest(namespace="default", task_token=token)
            await client.workflow_service.respond_activity_task_completed(done)

    def _begin(self, attempt: int) -> asyncio.Event:
        if attempt not in self._jobs:
            self._jobs[attempt] = asyncio.Event()
            self._simulation.spawn(self._run(attempt))
        return self._jobs[attempt]

    async def _run(self, attempt: int) -> None:
        link, simulation = ServerLink(self._server, f"/attempts/{attempt}"), self._simulation

        async def send(number: int, batch: list[msgspec.Raw]) -> None:
            await link.call("PUT", f"/events/{number}", batch)
            simulation.lines += len(batch)

        try:
            request: JobRequest = await link.call("POST", "/order", None, JobRequest)
            simulation.first_orders.setdefault(request.source.sha, time.time())
            with tempfile.TemporaryFile() as spool:
                outbox = Outbox(send, spool, self._pace, request.run)
                sending = asyncio.create_task(outbox.send())
                await self._print(outbox, request)
                outbox.close()
                await sending
            await link.call("PUT", "/result", JobEnded(0, "success"))
            simulation.ended += 1
        finally:
            self._jobs.pop(attempt).set()

    async def _print(self, outbox: Outbox, request: JobRequest) -> None:
        """The first jobs are taken to be part-way through, so that they end at an even rate."""
        key, simulation = (request.run, request.spec.number), self._simulation
        left = JOB_SECONDS if simulation.may_end.is_set() else random.randint(1, JOB_SECONDS)
        left = 1 if request.spec.name == "probe" else left
        outbox.emit(events.JobStarted(*key))
        outbox.emit(events.StepStarted(*key, 2, "Test"))
        simulation.running += 1
        while left > 0:
            outbox.emit(events.Output(*key, 2, LINE))
            await asyncio.sleep(1)
            left -= simulation.may_end.is_set()
        simulation.running -= 1


def push(trial: Trial, fleet: Fleet, jobs: object) -> tuple[str, float]:
    sha, sent = commit_jobs(trial, jobs), time.time()
    send_push(fleet.client, sha)
    return sha, sent


def fill(trial: Trial, fleet: Fleet, simulation: Simulation, workers: int) -> None:
    each = workers * DEVICES // LABELS
    for label in range(LABELS):
        matrix = {"n": list(range(each + each // 8 if label else each - 2))}
        job = {
            "runs-on": f"kind-{label}",
            "strategy": {"matrix": matrix},
            "steps": [{"run": "true"}],
        }
        push(trial, fleet, {"test": job})
        wait_until(partial(simulation.has_running, (label + 1) * each - 2))


def measure(trial: Trial, fleet: Fleet, simulation: Simulation) -> None:
    pages = ("/", "/runs/2", "/runs/2/jobs/1", "/workers", "/grid", "/api/v1/queue")
    times: dict[str, list[float]] = {name: [] for name in ("From a webhook to its worker", *pages)}
    probe = {"probe": {"runs-on": "kind-0", "steps": [{"run": "true"}]}}
    before, began = fleet.cpu_seconds(), time.time()
    lines, ended, own = simulation.lines, simulation.ended, time.process_time()
    while time.time() - began < MEASURED_SECONDS:
        sha, sent = push(trial, fleet, probe)
        wait_until(partial(simulation.first_orders.__contains__, sha))
        times["From a webhook to its worker"].append(simulation.first_orders[sha] - sent)
        for page in pages:
            times[page].append(fleet.client.get(page).raise_for_status().elapsed.total_seconds())
        time.sleep(2)
    elapsed, after = time.time() - began, fleet.cpu_seconds()
    rates = ((simulation.lines - lines) / elapsed, (simulation.ended - ended) / elapsed)
    print(
        f"{simulation.running} jobs run; {rates[0]:.0f} lines and {rates[1]:.1f} results a second"
    )
    for name, seconds in times.items():
        print(f"{name}: median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s")
    for name in ("server", "Temporal"):
        share, memory = (
            (after[name] - before[name]) / elapsed,
            fleet.parts[name][0].memory_info().rss,
        )
        print(f"{name}: {share:.0%} of a core, {memory / 1e6:.0f} MB")
    print(f"the simulation: {(time.process_time() - own) / elapsed:.0%} of a core")


async def simulate(trial: Trial, fleet: Fleet, workers: int) -> None:
    simulation, began = Simulation(str(fleet.client.base_url).rstrip("/")), time.time()
    for number in range(workers):
        await SimulatedWorker(number, simulation).join()
    await asyncio.to_thread(fill, trial, fleet, simulation, workers)
    print(f"{workers} workers were full after {time.time() - began:.0f} s", flush=True)
    simulation.may_end.set()
    await asyncio.sleep(15)  # until every worker has heard the pace of a full fleet
    await asyncio.to_thread(measure, trial, fleet, simulation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1000, help="a multiple of 20, up to 1,100")
    workers, (_, most) = parser.parse_args().workers, resource.getrlimit(resource.RLIMIT_NOFILE)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    gc.disable()  # Its pauses would be those of all workers at once.
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        trial = Trial(Path(scratch))
        asyncio.run(simulate(trial, Fleet(trial, cleanup, 0), workers))


if __name__ == "__main__":
    main()
