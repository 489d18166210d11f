"""Which job goes to which worker, with the real queue and store, and no job really run."""

import itertools
import random
from collections import Counter

import msgspec
import pytest
from msgspec import structs

from hotlap.config import Runner, Settings
from hotlap.devices.leases.queue import PATIENCE, LeaseTicket
from hotlap.devices.model import Device, DeviceInventory, HostResources
from hotlap.engine.messages import JobEnded
from hotlap.engine.spec import RunsOn
from hotlap.server.service import Service
from hotlap.server.settings import ServerSettings
from hotlap.store.database import Database
from hotlap.worker.capacity import WorkerCapacity

RUNNERS = {
    "cpu": Runner(labels=("cpu",), devices=0),
    "one": Runner(labels=("one",), devices=1),
    "two": Runner(labels=("two",), devices=2),
    "four": Runner(labels=("four",), devices=4),
    "urgent": Runner(labels=("urgent",), devices=2, priority=5),
}


def worker(name, devices, slots=4, **more):
    found = [Device("cuda", f"{name}-{n}", n) for n in range(devices)]
    room = HostResources(cpus=8, memory=1 << 40)
    runners = tuple(RUNNERS.values())
    return WorkerCapacity(
        name, "Linux", "X64", room, DeviceInventory(found), slots, False, runners, **more
    )


class Floor:
    """Jobs are numbered as they arrive. `running` has the worker and the devices of each."""

    def __init__(self, home, *offers):
        self.service = Service(ServerSettings(Settings(home), ()), Database(home))
        self.service.database.execute("PRAGMA foreign_keys=OFF")  # The jobs belong to no run.
        self.service.database.execute("PRAGMA synchronous=OFF")
        self.scheduler = self.service.scheduler
        self.scheduler.on_start = self._note
        self.waiting, self.running, self.on_start = {}, {}, lambda *_: None
        self._attempts, self._numbers = {}, itertools.count(1)
        for offer in offers:
            self.scheduler.update(offer)

    def add(self, label):
        job = next(self._numbers)
        self.waiting[job] = label
        self.service.database.execute(
            "INSERT INTO queue (run, job, state, wish, environment, since, spec) "
            "VALUES (1, ?, 'waiting', ?, '', 0, '')",
            *(job, msgspec.json.encode(RunsOn((label,)))),
        )
        self._settle()
        return job

    def end(self, job):
        del self.running[job]
        self.service.attempts.finish(self._attempts[job], JobEnded(job, "success"))
        self._settle()

    def heads(self):
        """The oldest waiting job of each label."""
        return {label: job for job, label in reversed(self.waiting.items())}

    def _settle(self):
        while self.scheduler.move_one():
            pass

    def _note(self, attempt):
        claim = self.service.database.value("SELECT claim FROM attempts WHERE id = ?", attempt.id)
        devices = msgspec.json.decode(claim, type=LeaseTicket).devices
        self.on_start(attempt.job, attempt.worker, devices)
        del self.waiting[attempt.job]
        self._attempts[attempt.job] = attempt.id
        self.running[attempt.job] = attempt.worker, devices


@pytest.mark.parametrize("seed", range(3))
def test_none_idles_no_device_is_shared_and_overtaking_is_bounded(tmp_path, seed):
    dice = random.Random(seed)
    sizes = {"a": 4} | {name: dice.choice([1, 2, 4]) for name in "bc"[:seed]}
    floor = Floor(tmp_path, *(worker(name, size, slots=2) for name, size in sizes.items()))
    overtaken, worst = Counter(), 0

    def fitting(label):
        return [name for name, size in sizes.items() if size >= RUNNERS[label].devices]

    def check_start(job, name, devices):
        nonlocal worst
        label = floor.waiting[job]
        assert floor.heads()[label] == job
        assert len(devices) == RUNNERS[label].devices
        assert not set(devices) & {key for _, held in floor.running.values() for key in held}
        for other, older in floor.heads().items():
            overtaken[older, name] += older < job and bool(devices and RUNNERS[other].devices)
        # On some worker that fits it, no more than so many later jobs took devices before it.
        worst = max(worst, min(overtaken[job, one] for one in fitting(label)))

    floor.on_start = check_start
    for _ in range(400):
        if floor.running and dice.random() < len(floor.waiting) / 8:
            floor.end(dice.choice(list(floor.running)))
        else:
            floor.add(dice.choices(list(RUNNERS), [4, 12, 2, 1, 2])[0])
        for label in floor.heads():
            for name in fitting(label):
                there = [held for at, held in floor.running.values() if at == name]
                assert there, f"{label} waits while {name} is idle"
                assert label != "cpu" or there.count(()) == 2
    while floor.running:
        floor.end(next(iter(floor.running)))
    assert not floor.waiting
    assert 0 < worst <= PATIENCE


def test_a_large_job_keeps_to_one_worker_and_holds_back_only_its_devices(tmp_path):
    floor = Floor(tmp_path, worker("a", 4), worker("b", 4))
    on_a, _ = floor.add("one"), floor.add("one")
    large = floor.add("four")
    for _ in range(PATIENCE):
        floor.end(floor.add("one"))
    others = [floor.add(label) for label in ["one"] * 3 + ["cpu"] * 8]
    for job in others[:3]:
        floor.end(job)
    assert floor.running[floor.add("one")][0] == "b"
    assert list(floor.waiting) == [large]
    floor.end(on_a)
    assert floor.running[large][0] == "a"


def test_nothing_is_saved_for_a_job_that_a_broken_device_keeps_out(tmp_path):
    offer = worker("a", 4)
    floor = Floor(tmp_path, structs.replace(offer, taken=(offer.survey.devices[0].key,)))
    large = floor.add("four")
    for _ in range(2 * PATIENCE):
        floor.end(floor.add("one"))
    assert "unwell" in floor.scheduler.why_waiting(RunsOn(("four",)))
    floor.scheduler.update(offer)
    floor.add("one")
    assert list(floor.running) == [large]


def test_a_lost_attempt_runs_again_first_and_leaves_no_report(tmp_path):
    floor = Floor(tmp_path, worker("a", 1))
    lost, _ = floor.add("one"), floor.add("one")
    database, attempts = floor.service.database, floor.service.attempts
    database.execute("INSERT INTO reports VALUES (1, '', '', '', '', 1, ?, '', 0, 0)", lost)
    attempts.lose(attempts.all_live()[0].id, "its worker stopped answering")
    floor.waiting[lost] = "one"
    floor.add("one")
    assert [(one.job, one.number) for one in attempts.all_live()] == [(lost, 2)]
    assert not database.rows("SELECT * FROM reports")


def test_a_higher_priority_goes_first_and_has_devices_saved_for_it(tmp_path):
    floor = Floor(tmp_path, worker("a", 2))
    first, second, older, urgent = map(floor.add, ["one", "one", "one", "urgent"])
    floor.end(first)
    floor.end(second)
    assert (list(floor.running), list(floor.waiting)) == ([urgent], [older])
