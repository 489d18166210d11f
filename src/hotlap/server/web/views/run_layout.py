"""Lays a run's jobs out: as a graph of what each needs, and on one axis of time."""

import time
from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import groupby
from statistics import mean

from hotlap.store.records import JobRecord, RunRecord, StepRecord

# In pixels. The rows' heights are those of .node in the style sheet.
WIDTH, _ACROSS, _DOWN = 264, 56, 16
_ROW, _HEADING, _BORDERS = 34, 28, 2
_MOST_ROWS = 8
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400)
_MOST_TICKS = 7


@dataclass
class GraphNode:
    """A job, or all the jobs of a matrix."""

    id: str
    jobs: list[JobRecord]
    x: int = 0
    y: int = 0

    @property
    def shown(self) -> list[JobRecord]:
        if len(self.jobs) <= _MOST_ROWS:
            return self.jobs
        notable_first = sorted(
            self.jobs, key=lambda job: (job.conclusion != "failure", bool(job.finished))
        )
        return notable_first[: _MOST_ROWS - 1]

    @property
    def height(self) -> int:
        heading = _HEADING if len(self.jobs) > 1 else 0
        return min(len(self.jobs), _MOST_ROWS) * _ROW + heading + _BORDERS

    @property
    def port(self) -> int:
        return self.y + _ROW // 2


@dataclass(frozen=True)
class Graph:
    nodes: list[GraphNode]
    edges: list[str]  # SVG paths
    width: int
    height: int


def lay_out(jobs: list[JobRecord]) -> Graph | None:
    """None if no job needs another: the timeline then says it all."""
    nodes: dict[str, GraphNode] = {}
    for job in jobs:
        nodes.setdefault(job.id, GraphNode(job.id, [])).jobs.append(job)
    needs = {name: _needs(node, nodes) for name, node in nodes.items()}
    if not any(needs.values()):
        return None
    depths: dict[str, int] = {}
    ancestors: dict[str, set[str]] = defaultdict(set)
    for name in TopologicalSorter(needs).static_order():
        depths[name] = max((depths[need] + 1 for need in needs[name]), default=0)
        implied = {ancestor for need in needs[name] for ancestor in ancestors[need]}
        ancestors[name], needs[name] = needs[name] | implied, needs[name] - implied
    for depth, names in groupby(sorted(nodes, key=depths.__getitem__), depths.__getitem__):
        y = 0
        for name in sorted(names, key=lambda one: mean([nodes[n].y for n in needs[one]] or [0])):
            nodes[name].x, nodes[name].y = depth * (WIDTH + _ACROSS), y
            y += nodes[name].height + _DOWN
    placed = sorted(nodes.values(), key=lambda node: (node.x, node.y))
    edges = [_edge(nodes[need], node) for node in placed for need in sorted(needs[node.id])]
    return Graph(placed, edges, placed[-1].x + WIDTH, max(one.y + one.height for one in placed))


def _needs(node: GraphNode, nodes: dict[str, GraphNode]) -> set[str]:
    """To need a job that calls a workflow is to need that workflow's jobs."""
    needs = {need for job in node.jobs for need in job.needs}
    within = tuple(f"{need}/" for need in needs)
    return {name for name in nodes if name in needs or name.startswith(within)} - {node.id}


def _edge(source: GraphNode, target: GraphNode) -> str:
    start, turn, middle = source.x + WIDTH, target.x - _ACROSS, target.x - _ACROSS // 2
    curve = f"C{middle} {source.port} {middle} {target.port} {target.x} {target.port}"
    return f"M{start} {source.port}H{turn}{curve}"


@dataclass(frozen=True)
class Span:
    """In percent of the run."""

    left: float
    width: float


class Timeline:
    def __init__(self, run: RunRecord) -> None:
        self._start, self._end = run.started, run.finished or time.time()
        self._length = max(self._end - self._start, 0.001)

    def ticks(self) -> list[tuple[float, float]]:
        """Round times since the start, each with its place."""
        fitting = (step for step in _TICK_SECONDS if self._length / step <= _MOST_TICKS)
        step = next(fitting, self._length / _MOST_TICKS)
        times = (index * step for index in range(_MOST_TICKS))
        return [(one, self._percent(one)) for one in times if one < self._length * 0.93]

    def span(self, record: JobRecord | StepRecord) -> Span | None:
        """None for what never started, or was kept from an earlier attempt."""
        if record.started is None or record.started < self._start:
            return None
        width = self._percent((record.finished or self._end) - record.started)
        return Span(self._percent(record.started - self._start), max(width, 0))

    def _percent(self, seconds: float) -> float:
        return round(100 * seconds / self._length, 2)
