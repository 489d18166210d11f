"""Says what keeps a waiting job from a worker that it fits."""

from collections.abc import Iterable, Mapping

from hotlap.common.formatting import counted, size
from hotlap.devices.leases.queue import Need
from hotlap.store.database import Database
from hotlap.store.server.activity import PlacedJob, placed_jobs
from hotlap.worker.capacity import WorkerCapacity

_MOST_NAMED = 3


def why_blocked(
    database: Database, needs: Mapping[str, Need], workers: Mapping[str, WorkerCapacity]
) -> str:
    """`needs` has what the job would take on each worker that fits it."""
    names = sorted(needs, key=lambda name: bool(workers[name].trouble or workers[name].is_draining))
    placed = placed_jobs(database, names[:_MOST_NAMED])
    reasons = [
        _obstacle(workers[name], needs[name], [one for one in placed if one.worker == name])
        for name in names[:_MOST_NAMED]
    ]
    more = [f"or {counted(len(names) - _MOST_NAMED, 'more worker')}"] if names[_MOST_NAMED:] else []
    return f"waiting for {'; '.join([*reasons, *more])}"


def _obstacle(worker: WorkerCapacity, need: Need, jobs: list[PlacedJob]) -> str:
    name = worker.name
    if worker.trouble:
        return f"{name}, which is unwell: {worker.trouble}"
    if worker.is_draining:
        return f"{name}, which is draining"
    if alone := [one for one in jobs if one.claim.need.exclusive]:
        return f"{name}, which {_runs(alone)} has to itself"
    if need.exclusive and jobs:
        return f"all of {name} (in use by {_runs(jobs)})"
    held = {key: job for job in jobs for key in job.claim.devices}
    if sum(key not in held and key not in worker.taken for key in need.choices) < need.count:
        return f"{counted(need.count, 'device')} on {name} ({_holders(worker, need, held)})"
    in_slots = [one for one in jobs if worker.takes_slot(one.claim.need)]
    if worker.takes_slot(need) and len(in_slots) >= worker.slots:
        return f"a slot on {name} ({counted(worker.slots, 'slot')}, in use by {_runs(in_slots)})"
    if need.cpus > worker.capacity.cpus - sum(one.claim.need.cpus for one in jobs):
        return f"{counted(need.cpus, 'core')} on {name} (in use by {_runs(jobs)})"
    if need.memory > worker.capacity.memory - sum(one.claim.need.memory for one in jobs):
        return f"{size(need.memory)} of memory on {name} (in use by {_runs(jobs)})"
    return f"its turn on {name} (what is free is kept for a job that comes first)"


def _holders(worker: WorkerCapacity, need: Need, held: Mapping[str, PlacedJob]) -> str:
    ours = [held[key] for key in need.choices if key in held]
    causes = [f"in use by {_runs(ours)}"] if ours else []
    for key in need.choices:
        if key in worker.taken and key not in held:
            now = worker.now.get(key)
            if now and now.holder:
                causes.append(f"leased by the user {now.holder.user}")
            else:
                causes.append(f"{key} is unwell{f': {now.problem}' if now else ''}")
    return ", ".join([*dict.fromkeys(causes)][:_MOST_NAMED])


def _runs(jobs: Iterable[PlacedJob]) -> str:
    runs = sorted({job.run for job in jobs})
    listed = ", ".join(map(str, runs[:_MOST_NAMED])) + (" and more" if runs[_MOST_NAMED:] else "")
    return f"{'runs' if runs[1:] else 'run'} {listed}"
