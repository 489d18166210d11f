"""`/healthz`, and Prometheus's `/metrics`."""

import time
from collections import Counter as Tally
from collections.abc import Iterator, Mapping
from shutil import disk_usage

from fastapi import APIRouter, Depends, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hotlap import events
from hotlap.planning.plan import RunPlan
from hotlap.server.web.access import public, reader
from hotlap.server.web.dependencies import AppState
from hotlap.server.web.views.workers import describe_workers
from hotlap.store.search import newest_repository
from hotlap.store.server.activity import read_load


def monitoring(app: AppState) -> APIRouter:
    router, registry = APIRouter(tags=["Monitoring"]), CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Gauges(app))
    labels = ("repository", "conclusion")
    runs = Counter("hotlap_runs", "Runs that have ended", labels, registry=registry)
    jobs = Counter("hotlap_jobs", "Jobs that have ended", labels, registry=registry)

    def count(plan: RunPlan, event: events.RunEvent) -> None:
        if isinstance(event, events.RunFinished | events.JobFinished):
            counter = runs if isinstance(event, events.RunFinished) else jobs
            counter.labels(plan.source.name, event.conclusion).inc()

    app.service.runs.listeners.append(count)

    @router.head("/healthz", dependencies=[Depends(public)], include_in_schema=False)
    @router.get("/healthz", dependencies=[Depends(public)])
    async def check_health() -> dict[str, str]:
        """Answers while the event loop turns and the store can be read."""
        await app.look_up(lambda: newest_repository(app.database))
        return {"status": "ok"}

    @router.get("/metrics", dependencies=[Depends(reader)], response_class=PlainTextResponse)
    def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")

    return router


class _Gauges(Collector):
    def __init__(self, app: AppState) -> None:
        self._app = app

    def collect(self) -> Iterator[Metric]:
        load = read_load(self._app.database)
        longest = time.time() - load.waiting_since if load.waiting_since else 0
        yield _gauge("runs_in_progress", "Runs without a conclusion", load.runs_in_progress)
        yield _gauge("jobs_running", "Jobs that a worker has", load.jobs_running)
        yield _gauge("deliveries_pending", "Events not yet dealt with", load.deliveries_pending)
        yield _gauge("statuses_unsent", "Commit statuses not yet sent", load.statuses_unsent)
        yield _gauge("jobs_waiting", "Jobs that wait for a worker", load.jobs_waiting)
        yield _gauge("longest_wait_seconds", "Of those jobs", longest)
        is_short, free = bool(self._app.service.disk.shortage), disk_usage(self._app.home).free
        yield _gauge("disk_short", "1 while no job starts for lack of space", is_short)
        yield _gauge("disk_free_bytes", "On the state folder's disk", free)
        workers = describe_workers(self._app)
        states = Tally(one.state for one in workers)
        yield _by_state("workers", "Connected workers", states, "ready", "draining", "unwell")
        states = Tally(device.state for one in workers for device in one.devices)
        yield _by_state("devices", "Accelerators of the workers", states, "free", "busy", "taken")


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"hotlap_{name}", meaning, value)


def _by_state(name: str, meaning: str, counts: Mapping[str, int], *states: str) -> Metric:
    family = GaugeMetricFamily(f"hotlap_{name}", meaning, labels=["state"])
    for state in states:
        family.add_metric([state], counts.get(state, 0))
    return family
