"""`/healthz`, and Prometheus's `/metrics`."""

import time
from collections import Counter as Tally
from collections.abc import Iterator, Mapping

from fastapi import APIRouter, Depends, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hotlap import events
from hotlap.planning.plan import RunPlan
from hotlap.server.service import Service
from hotlap.server.web.access import public, reader
from hotlap.server.web.dependencies import AppState
from hotlap.server.web.views.workers import describe_workers
from hotlap.store.search import newest_repository

_COUNTS = {
    "runs_in_progress": ("Runs without a conclusion", "runs WHERE conclusion IS NULL"),
    "jobs_running": ("Jobs that a worker has", "attempts WHERE outcome IS NULL"),
    "deliveries_pending": ("Events not yet dealt with", "deliveries WHERE payload IS NOT NULL"),
    "statuses_unsent": ("Commit statuses not yet sent", "statuses WHERE changed IS NOT NULL"),
}


def monitoring(app: AppState) -> APIRouter:
    service = app.service
    router, registry = APIRouter(tags=["Monitoring"]), CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Gauges(service))
    service.runs.listeners.append(_Conclusions(registry))

    @router.head("/healthz", dependencies=[Depends(public)], include_in_schema=False)
    @router.get("/healthz", dependencies=[Depends(public)])
    async def check_health() -> dict[str, str]:
        """Answers while the event loop turns and the store can be read."""
        await app.look_up(lambda: newest_repository(app.database))
        return {"status": "ok"}

    @router.get("/metrics", dependencies=[Depends(reader)], response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")

    return router


class _Conclusions:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ("repository", "conclusion")
        self._runs = Counter("hotlap_runs", "Runs that have ended", labels, registry=registry)
        self._jobs = Counter("hotlap_jobs", "Jobs that have ended", labels, registry=registry)

    def __call__(self, plan: RunPlan, event: events.RunEvent) -> None:
        if isinstance(event, events.RunFinished):
            self._runs.labels(plan.source.name, event.conclusion).inc()
        elif isinstance(event, events.JobFinished):
            self._jobs.labels(plan.source.name, event.conclusion).inc()


class _Gauges(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        value = self._service.database.value
        for name, (meaning, rows) in _COUNTS.items():
            yield _gauge(name, meaning, value(f"SELECT count(*) FROM {rows}"))
        yield _gauge("jobs_waiting", "Jobs that wait for a worker", value(_waiting("count(*)")))
        oldest = value(_waiting("min(since)"))
        yield _gauge("longest_wait_seconds", "Of those jobs", time.time() - oldest if oldest else 0)
        workers = describe_workers(self._service)
        states = Tally("draining" if one.is_draining else "ready" for one in workers)
        yield _by_state("workers", "Connected workers", states, "ready", "draining")
        states = Tally(device.state for one in workers for device in one.devices)
        yield _by_state("devices", "Accelerators of the workers", states, "free", "busy", "taken")


def _waiting(column: str) -> str:
    return f"SELECT {column} FROM queue WHERE state = 'waiting'"


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"hotlap_{name}", meaning, value)


def _by_state(name: str, meaning: str, counts: Mapping[str, int], *states: str) -> Metric:
    family = GaugeMetricFamily(f"hotlap_{name}", meaning, labels=["state"])
    for state in states:
        family.add_metric([state], counts.get(state, 0))
    return family
