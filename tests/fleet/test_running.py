"""Two healthy workers, with the usual heartbeat timeout of minutes."""

import os
from functools import partial

import msgspec
import pytest

import hotlap
from hotlap.fleet.protocol import PREFIX, SESSION_HEADER, JoinReply, JoinRequest, decode
from tests import test_cases
from tests.fleet.team import HISTORY_LIMIT, Team, Worker, uses_fleet
from tests.project import processes_with, wait_for

pytestmark = uses_fleet


def machine(model, count):
    devices = (f'[[devices]]\nid = "{model}-{n}"\nmodel = "Tesla {model}"\n' for n in range(count))
    return (
        'concurrent-jobs = 3\n[[runners]]\nlabels = ["ubuntu-latest"]\ndevices = 0\n'
        f'[[runners]]\nlabels = ["gpu", "{model}"]\ngroup = "{model}s"\ndevices = 1\n'
    ) + "".join(devices)


@pytest.fixture(scope="module")
def shared_team(shared_project, network, temporal):
    with network.hub.entered():
        team = Team(shared_project, network, temporal)
        team.add_worker("one", machine("V100", 2), "--label", "one")
        team.add_worker("two", machine("T4", 1), "--label", "two")
    return team


@pytest.mark.parametrize("path", test_cases.CASES, ids=lambda path: path.stem)
def test_case_gives_the_same_result_as_on_one_machine(team, project, path):
    project.trace_file = team.project.trace_file
    project.start_run = partial(project.start_run, "--remote", env=team.server.client_env)

    test_cases.test_case_gives_githubs_result(project, "on the fleet", path)


def test_source_caches_artifacts_and_reports_travel_through_the_server(team):
    team.project.write("data", os.urandom(1 << 20))
    team.project.write(
        "junit.xml",
        '<testsuite><testcase classname="m" name="test_a"><failure message="no"/></testcase></testsuite>',
    )
    jobs = """
        make:
          runs-on: one
          steps:
            - uses: actions/checkout@v4
            - run: mkdir wheels; head -c 5M /dev/urandom | tee big > wheels/big; note $WORKER $(md5sum < big)
            - {uses: actions/cache/save@v4, with: {path: wheels, key: "wheels/é ${{ github.sha }}"}}
            - {uses: actions/upload-artifact@v4, with: {name: big, path: data}}
            - {uses: actions/upload-artifact@v4, with: {name: big, path: big, overwrite: true}}
            - run: hotlap tests import junit.xml; seq 400000
        use:
          runs-on: two
          needs: make
          steps:
            - {uses: actions/checkout@v4, with: {fetch-depth: 0}}
            - {id: cache, uses: actions/cache/restore@v4, with: {path: wheels, key: x, restore-keys: wheels/}}
            - {uses: actions/download-artifact@v4, with: {name: big}}
            - run: cmp big wheels/big; git fsck; note $WORKER $(md5sum < big)
            - run: note "${{ steps.cache.outputs.cache-matched-key }}" $(git rev-parse HEAD) "${HOTLAP_TOKEN-no token}"
    """
    run = team.push(jobs)

    team.passed(run)
    sha = team.project.git("rev-parse", "HEAD")
    made, used, facts = team.project.trace
    assert (made[:3], used[:3], made[3:]) == ("one", "two", used[3:])
    assert facts == f"wheels/é {sha} {sha} no token"
    assert [one["name"] for one in team.server.get(f"runs/{run}/artifacts")] == ["big"]
    assert "test_a" in str(team.server.get(f"runs/{run}/tests"))
    assert "".join(f"{n}\n" for n in range(1, 400001)) in team.log(run)
    later = team.push("a:\n  runs-on: two\n  steps:\n    - run: note $(ls $HOTLAP_JOB_DIR/inputs)")
    team.passed(later)
    assert team.project.trace[-1] == "tests usage"


def test_jobs_share_one_fetch_of_only_what_the_worker_lacks(team):
    def packs():
        return set(
            (team.workers["one"].project.root / "state").glob("mirrors/*/objects/pack/*.pack")
        )

    jobs = (
        "a: {runs-on: one, strategy: {matrix: {n: [1, 2, 3]}}, steps: [uses: actions/checkout@v4]}"
    )
    team.project.write("heavy", os.urandom(1 << 20))
    before = packs()
    team.passed(team.push(jobs))
    [first] = packs() - before
    team.passed(team.push(jobs))
    [second] = packs() - before - {first}

    assert second.stat().st_size < 10_000 < 1 << 20 < first.stat().st_size


def test_devices_are_matched_across_workers_and_never_shared(team):
    run = team.push("""
        a:
          runs-on: gpu
          strategy: {matrix: {n: [1, 2, 3, 4]}}
          steps:
            - run: note $CUDA_VISIBLE_DEVICES on $WORKER; hold
        b:
          needs: a
          runs-on: {group: T4s}
          steps:
            - run: note last $CUDA_VISIBLE_DEVICES
    """)

    wait_for(lambda: len(team.project.trace) == 3)
    team.server.waiting(run, "waiting for 1 device on")
    assert sorted(team.project.trace) == ["T4-0 on two", "V100-0 on one", "V100-1 on one"]
    team.release()
    team.passed(run)
    assert team.project.trace[4:] == ["last T4-0"]


def test_a_job_that_no_worker_fits_says_so_and_runs_when_one_joins(team):
    run = team.push("a:\n  runs-on: basement\n  steps:\n    - run: note $WORKER")
    reason = team.server.waiting(run, "no worker fits basement")["reason"]
    assert "one: none of its runners has basement" in reason

    late = Worker(team, "late", arguments=("--label", "big,basement"), machine="two").start()

    team.passed(run)
    assert team.project.trace == ["late"]
    team.server.http.delete("/api/v1/tokens/late").raise_for_status()
    outcome = late.finish()
    assert (outcome.status, "refuses this worker" in outcome.err) == (2, True)
    wait_for(lambda: "late" not in team.offers())


def test_a_failed_job_does_not_run_again(team):
    run = team.push("a:\n  runs-on: one\n  steps:\n    - run: note ran; exit 1")

    assert team.server.ended(run)["conclusion"] == "failure"
    assert (team.attempts(run), team.project.trace) == ([("one", "failure")], ["ran"])


def test_cancelling_and_killing_reach_the_worker_long_before_a_heartbeat(team):
    run = team.push("""
        a:
          runs-on: two
          steps:
            - run: note started; exec sleep 1234.5
            - if: cancelled()
              run: note cleaning; exec sleep 1234.5
    """)
    team.traced("started")

    team.server.post(f"runs/{run}/cancel")
    team.traced("cleaning")
    team.server.post(f"runs/{run}/cancel")

    assert team.server.ended(run)["conclusion"] == "cancelled"
    assert team.attempts(run) == [("two", "cancelled")]
    assert not processes_with("1234.5")


def test_a_long_run_continues_as_new_and_its_history_holds_nothing_of_its_jobs(team):
    """The outputs pass Temporal's 2 MB for a payload, and the events its lowered limit."""
    team.server.set_secret("PASSWORD", "secret-marker")
    run = team.push(
        """
        name-marker:
          runs-on: ubuntu-latest
          strategy: {max-parallel: 1, matrix: {n: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}}
          outputs: {KEYS}
          steps:
            - id: s
              env: {PASSWORD: "${{ secrets.PASSWORD }}"}
              run: |
                echo log-marker $PASSWORD
                echo "o${{ matrix.n }}=output-marker$(head -c 150000 /dev/urandom | base64 -w0)" >> $GITHUB_OUTPUT
        last:
          needs: name-marker
          runs-on: ubuntu-latest
          steps:
            - run: |
                size=$(wc -c << 'END'
                ${{ join(needs.*.outputs.*, '') }}
                END
                )
                note $size
    """.replace("KEYS", ", ".join(f'o{n}: "${{{{ steps.s.outputs.o{n} }}}}"' for n in range(1, 13)))
    )

    team.passed(run)
    assert team.workers["one"].output.count("has not delivered") < 6
    assert team.project.trace == [str(12 * 200_013 + 1)]
    assert "log-marker ***" in team.log(run)
    histories = team.histories(run)
    parts = [one.events for one in histories if "attempt" not in one.workflow_id]
    assert len(histories) - len(parts) == 13
    assert max(map(len, parts)) < HISTORY_LIMIT < sum(map(len, parts))
    events = [event.SerializeToString() for one in histories for event in one.events]
    assert max(map(len, events)) < 2000
    assert any(b'"task_queue"' in event for event in events)  # Payloads can be searched.
    assert not any(b"-marker" in event for event in events)


def test_sigterm_drains_a_worker(team):
    one = team.workers["one"]
    first = team.push("a:\n  runs-on: one\n  steps:\n    - run: note started; hold; note ended")
    team.traced("started")

    one.process.terminate()
    wait_for(lambda: team.offers()["one"]["is_draining"])
    second = team.push(
        "a: {runs-on: ubuntu-latest, strategy: {matrix: {n: [1, 2, 3]}}, steps: [run: 'true']}"
    )
    team.passed(second)
    team.release()

    assert one.finish().status == 0
    assert team.attempts(first) == [("one", "success")]
    assert team.attempts(second) == [("two", "success")] * 3
    assert list(team.offers()) == ["two"]


def test_a_worker_that_is_stopped_or_restarted_loses_its_attempts_at_once(team):
    one = team.workers["one"]
    run = team.push("a:\n  runs-on: one\n  steps:\n    - run: note started; exec sleep 2345.6")

    def has_started(count):
        wait_for(lambda: len(team.project.trace) == count)

    has_started(1)
    one.process.terminate()
    wait_for(lambda: "Draining" in one.output)
    one.process.terminate()
    assert one.finish().status == 0
    assert team.attempts(run) == [("one", "lost")]
    assert not processes_with("2345.6")

    one.start()
    has_started(2)
    replaced = one.process
    one.start()
    outcome = team.project.finish(replaced)
    assert (outcome.status, "another worker has joined" in outcome.err) == (2, True)

    for count in (3, 4):  # The first attempt does not count, since its worker stopped in order.
        has_started(count)
        one.kill()
        one.start()
    [job] = team.server.ended(run)["jobs"]
    assert job["reason"] == "the worker one was restarted, in the last of 3 attempts"
    assert (job["conclusion"], team.attempts(run)) == ("failure", [("one", "lost")] * 4)


def test_a_token_acts_only_for_its_own_workers_attempts(team):
    run = team.push("a:\n  runs-on: one\n  steps:\n    - run: note started; hold")
    team.traced("started")
    [attempt] = team.server.get(f"runs/{run}/attempts")
    [(session,)] = team.query("SELECT session FROM workers WHERE name = 'one'")
    other = team.token("other")

    def call(method, path, body=None, session=""):
        headers = {"Authorization": f"Bearer {other}", SESSION_HEADER: session}
        content = msgspec.msgpack.encode(body)
        return team.server.http.request(method, PREFIX + path, content=content, headers=headers)

    assert "another token" in call("POST", "/join", JoinRequest("one", hotlap.__version__)).text
    assert "install the same" in call("POST", "/join", JoinRequest("other", "0.0.0")).text
    assert (
        "cannot name a worker" in call("POST", "/join", JoinRequest("a/b", hotlap.__version__)).text
    )
    assert "cannot read this message" in call("POST", "/join", [1]).text
    own = decode(
        call("POST", "/join", JoinRequest("other", hotlap.__version__)).content, JoinReply
    ).session
    for method, end in [
        ("POST", "order"),
        ("POST", "source"),
        ("PUT", "result"),
        ("PUT", "events/9"),
        ("GET", "inputs"),
    ]:
        path = f"/attempts/{attempt['id']}/{end}"
        assert [call(method, path, session=one).status_code for one in (own, session)] == [410, 409]
    team.release()
    team.passed(run)
    assert team.attempts(run) == [("one", "success")]
