from hypothesis import given
from hypothesis import strategies as st

from hotlap.devices.leases.queue import PATIENCE, LeaseTicket, Need, grant
from hotlap.devices.model import HostResources

KEYS = tuple("abcdefgh")
MACHINE = HostResources(cpus=8, memory=100)


class Queue:
    def __init__(self):
        self.tickets = []

    def ask(self, name, count=0, choices=KEYS, **more):
        self.tickets.append(LeaseTicket(name, Need(count, choices if count else (), **more)))

    def start(self, **troubles):
        return {one.token: "".join(one.devices) for one in grant(self.tickets, MACHINE, **troubles)}

    def end(self, name):
        self.tickets = [ticket for ticket in self.tickets if ticket.token != name]


def holding(count):
    queue = Queue()
    queue.ask("first", count)
    queue.start()
    return queue


def test_a_job_gets_all_its_devices_or_none_and_small_ones_fill_the_gap():
    queue = holding(6)
    queue.ask("large", 4)
    queue.ask("small", 1)
    assert queue.start() == {"small": "g"}
    queue.end("first")
    assert queue.start() == {"large": "abcd"}


def test_free_devices_are_saved_up_for_a_higher_priority():
    queue = holding(6)
    queue.ask("small", 1)
    queue.ask("urgent", 8, priority=1)
    assert queue.start() == {}
    queue.end("first")
    assert queue.start() == {"urgent": "abcdefgh"}


def test_a_stream_of_small_jobs_cannot_starve_a_large_one():
    queue = holding(1)
    queue.ask("large", 8)
    passed = 0
    for number in range(3 * PATIENCE):
        queue.ask(str(number), 1, priority=5)
        if queue.start():
            passed += 1
            queue.end(str(number))
    assert passed == PATIENCE
    queue.end("first")
    assert list(queue.start()) == ["large"]


def test_nothing_is_saved_up_for_a_job_that_needs_a_device_that_is_out():
    queue = Queue()
    queue.ask("large", 8, priority=1)
    queue.ask("small", 1)
    assert queue.start(settling={"a"}) == {}
    assert queue.start(settling={"a"}, out={"a"}) == {"small": "b"}


def test_sole_use_waits_for_every_job_and_then_keeps_all_out():
    queue = holding(0)
    queue.ask("alone", exclusive=True)
    assert queue.start() == {}
    queue.end("first")
    queue.ask("plain")
    assert queue.start() == {"alone": ""}


NEEDS = st.builds(
    lambda choices, count, **more: Need(min(count, len(choices)), tuple(sorted(choices)), **more),
    choices=st.sets(st.sampled_from(KEYS)),
    count=st.integers(0, 8),
    cpus=st.sampled_from([0, 0, 3, 8]),
    memory=st.sampled_from([0, 0, 60]),
    exclusive=st.sampled_from([False] * 9 + [True]),
    priority=st.integers(-1, 1),
)


@given(st.lists(st.tuples(NEEDS, st.integers(0, 9)), max_size=60))
def test_nothing_is_ever_shared_and_every_job_gets_its_turn(arrivals):
    queue, started = Queue(), []

    def turn():
        started.extend(queue.start())
        running = [ticket for ticket in queue.tickets if not ticket.is_waiting]
        held = [key for ticket in running for key in ticket.devices]
        assert len(held) == len(set(held))
        assert len({ticket.slot for ticket in running}) == len(running)
        assert sum(ticket.need.cpus for ticket in running) <= MACHINE.cpus
        assert sum(ticket.need.memory for ticket in running) <= MACHINE.memory
        assert len(running) == 1 or not any(ticket.need.exclusive for ticket in running)
        for ticket in running:
            assert len(ticket.devices) == ticket.need.count
            assert set(ticket.devices) <= set(ticket.need.choices)
        return running

    for number, (need, ending) in enumerate(arrivals):
        queue.tickets.append(LeaseTicket(str(number), need))
        for ticket in turn()[ending : ending + 1]:
            queue.end(ticket.token)
    while queue.tickets:
        queue.end(turn()[0].token)
    assert sorted(map(int, started)) == list(range(len(arrivals)))
