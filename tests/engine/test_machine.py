"""The engine, driven by a model of a driver that ends jobs in any order."""

import json
from collections import Counter

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from hotlap.engine import messages as m
from hotlap.engine.selection import Selection
from hotlap.engine.state_machine import Engine
from hotlap.workflow.calls import resolve_calls
from hotlap.workflow.parser import parse_workflow


def engine_for(jobs, selection=None, called=None, **top):
    def parse(on, body, **keys):
        whole = {
            name: keys if "uses" in keys else {"runs-on": "x", **keys}
            for name, keys in body.items()
        }
        return parse_workflow(json.dumps({"on": on, "jobs": whole, **keys}), "w.yml")

    workflow = resolve_calls(parse("push", jobs, **top), lambda *_: parse("workflow_call", called))
    return Engine(workflow, {"github": {}, "vars": {}, "inputs": {}}, selection)


class Model:
    def __init__(self, engine):
        self.engine = engine
        self.ids, self.running, self.concluded = {}, {}, {}
        self.groups, self.held, self.cancelled = {}, set(), set()
        self.started, self.end = [], None
        self.send(m.Begin())

    def send(self, event):
        for command in self.engine.handle(event):
            assert self.end is None
            assert msgspec.json.decode(msgspec.json.encode(command), type=m.Command) == command
            self.obey(command)

    def obey(self, command):
        match command:
            case m.AnnounceJob(number, job_id):
                self.ids[number] = job_id
            case m.StartJob(spec):
                self.running[spec.number] = spec
                self.started.append(self.ids[spec.number])
            case m.CancelJob(number):
                assert number in self.running
                self.cancelled.add(number)
            case m.ConcludeJob(number):
                assert number not in self.running and number not in self.concluded
                self.concluded[number] = command
            case m.RequestGroup(ticket, concurrency):
                self.groups[ticket] = concurrency.group
            case m.ReleaseGroup(ticket):
                del self.groups[ticket]
                self.held.discard(ticket)
            case m.ConcludeRun():
                self.end = command

    def grantable(self):
        taken = {self.groups[ticket] for ticket in self.held}
        return [ticket for ticket, group in self.groups.items() if group not in taken]

    def grant(self, ticket):
        self.held.add(ticket)
        self.send(m.GroupGranted(ticket))

    def finish(self, number, conclusion="success", **outputs):
        del self.running[number]
        self.send(m.JobEnded(number, conclusion, outputs))

    def finish_all(self):
        while self.running:
            self.finish(min(self.running))

    def results(self):
        return {self.ids[number]: one.conclusion for number, one in self.concluded.items()}


CALL = "./.github/workflows/c.yml"


@st.composite
def graphs(draw):
    jobs = {}
    for index in range(draw(st.integers(1, 6))):
        keys = {"needs": draw(st.lists(st.sampled_from(list(jobs)), unique=True))} if jobs else {}
        keys["if"] = draw(st.sampled_from(["", "", "", "always()", "failure()", "false"]))
        keys["strategy"] = {
            "matrix": {"n": list(range(draw(st.integers(1, 4))))},
            "max-parallel": draw(st.integers(1, 3)),
            "fail-fast": draw(st.booleans()),
        }
        if group := draw(st.sampled_from(["", "", "gpu", "GPU", "disk"])):
            keys["concurrency"] = group
        if draw(st.integers(0, 4)) == 0:
            keys["uses"] = CALL
        jobs[f"j{index}"] = keys
    return jobs


def check_invariants(model, jobs):
    active = Counter(model.ids[number].split("/")[0] for number in model.running)
    groups = Counter()
    for job_id, count in active.items():
        assert count <= jobs[job_id]["strategy"]["max-parallel"]
        groups[jobs[job_id].get("concurrency", "").lower()] += count
        for need in jobs[job_id].get("needs", ()):
            legs = {n for n, one in model.ids.items() if one.split("/")[0] == need}
            assert legs and legs <= model.concluded.keys()
            if not jobs[job_id]["if"]:
                assert {model.concluded[leg].conclusion for leg in legs} == {"success"}
    assert all(count == 1 for group, count in groups.items() if group)


@given(graphs(), st.data())
def test_any_order_of_events_ends_and_keeps_needs_limits_and_groups(jobs, data):
    model = Model(engine_for(jobs, called={"one": {}, "two": {"needs": "one"}}))
    while model.end is None:
        check_invariants(model, jobs)
        moves = [("finish", number) for number in model.running]
        moves += [("grant", ticket) for ticket in model.grantable()]
        assert moves, "the run is stuck"
        moves = moves * 6 + [("revoke", ticket) for ticket in model.groups] + [("cancel", 0)]
        match data.draw(st.sampled_from(moves)):
            case "finish", number:
                result = data.draw(st.sampled_from(["success", "success", "success", "failure"]))
                model.finish(number, "cancelled" if number in model.cancelled else result)
            case "grant", ticket:
                model.grant(ticket)
            case "revoke", ticket:
                model.send(m.GroupRevoked(ticket))
            case "cancel", _:
                model.send(m.CancelRun("asked"))
    assert not model.running and not model.groups
    assert model.concluded.keys() == model.ids.keys()
    assert {one.split("/")[0] for one in model.ids.values()} == jobs.keys()
    if "failure" in {one.conclusion for one in model.concluded.values()}:
        assert model.end.conclusion != "success"


def test_failure_looks_at_all_ancestors():
    model = Model(
        engine_for(
            {"a": {}, "b": {"needs": "a", "if": "always()"}, "c": {"needs": "b", "if": "failure()"}}
        )
    )
    model.finish(1, "failure")
    model.finish_all()
    assert model.started == ["a", "b", "c"]


def test_a_tolerated_failure_is_a_success_to_later_jobs():
    model = Model(engine_for({"a": {"continue-on-error": True}, "b": {"needs": "a"}}))
    model.finish(1, "failure")
    assert model.running[2].contexts["needs"]["a"]["result"] == "success"
    assert model.concluded[1].tolerated


def test_matrix_outputs_merge_and_an_empty_one_never_overwrites():
    model = Model(engine_for({"a": {"strategy": {"matrix": {"n": [1, 2]}}}, "b": {"needs": "a"}}))
    model.finish(1, x="1", y="")
    model.finish(2, x="", y="2")
    assert model.running[3].contexts["needs"]["a"]["outputs"] == {"x": "1", "y": "2"}


def test_cancellation_spares_jobs_whose_condition_still_holds():
    jobs = {
        "a": {},
        "b": {"if": "always()"},
        "c": {"needs": "a"},
        "d": {"needs": "a", "if": "cancelled()"},
    }
    model = Model(engine_for(jobs))
    model.send(m.CancelRun("asked"))
    assert model.cancelled == {1}
    model.finish(1, "cancelled")
    model.finish_all()
    assert model.results() == {"a": "cancelled", "b": "success", "c": "cancelled", "d": "success"}
    assert model.end.conclusion == "cancelled"


def test_an_unavailable_leg_is_left_out_and_a_whole_unavailable_job_is_skipped():
    jobs = {
        "a": {"strategy": {"matrix": {"n": [1, 2]}}},
        "b": {},
        "c": {"needs": ["a", "b"], "if": "always()"},
    }
    model = Model(engine_for(jobs))
    for number, conclusion in ((1, "unavailable"), (2, "success"), (3, "unavailable")):
        model.finish(number, conclusion)
    needs = model.running[4].contexts["needs"]
    assert (needs["a"]["result"], needs["b"]["result"]) == ("success", "skipped")


def test_a_job_in_its_own_workflows_group_fails_instead_of_waiting():
    model = Model(engine_for({"a": {"concurrency": "G"}}, concurrency="g"))
    model.grant(1)
    assert "wait forever" in model.concluded[1].reason
    assert model.end.conclusion == "failure"


def test_a_bad_matrix_from_an_earlier_job_fails_only_its_job():
    matrix = {"matrix": "${{ fromJSON(needs.a.outputs.m) }}"}
    model = Model(
        engine_for({"a": {}, "b": {"needs": "a", "strategy": matrix}, "c": {"needs": "a"}})
    )
    model.finish(1, m='{"n": []}')
    model.finish_all()
    assert model.results() == {"a": "success", "b": "failure", "c": "success"}
    assert "has no values" in model.concluded[2].reason


def test_a_selection_keeps_what_its_jobs_need_and_filters_matrices():
    jobs = {"a": {}, "b": {"needs": "a", "strategy": {"matrix": {"v": [3.1, "3.10"]}}}, "c": {}}
    model = Model(engine_for(jobs, Selection(("B",), {"v": ("3.10",)})))
    model.finish(1)
    assert [spec.name for spec in model.running.values()] == ["b (3.10)"]
    assert model.running[2].contexts["strategy"]["job-index"] == 1


def test_a_called_workflow_never_gets_more_cache_access_than_its_caller():
    model = Model(
        engine_for(
            {"a": {"uses": CALL, "cache-mode": "read"}}, called={"b": {"cache-mode": "write"}}
        )
    )
    assert [spec.cache_access for spec in model.running.values()] == [{"read"}]


def test_a_long_chain_of_skipped_jobs_needs_no_deep_stack():
    jobs = {"j0": {"if": "false"}} | {f"j{n + 1}": {"needs": f"j{n}"} for n in range(2000)}
    assert Model(engine_for(jobs)).end.conclusion == "skipped"
