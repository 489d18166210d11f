"""Parts of the fleet fail in mid-run. The heartbeat timeout is a few seconds."""

import re
import time

import pytest

from hotlap.fleet.protocol import OVER, PREFIX, SESSION_HEADER
from tests.fleet.network import HUB
from tests.fleet.recorded import keep_histories
from tests.fleet.team import TEMPORAL, Team, Worker, uses_fleet
from tests.project import processes_with, wait_for
from tests.small_disk import small_disk

pytestmark = uses_fleet
HEARTBEAT_TIMEOUT = 6

# Its first job uploads, and then prints before and after the point at which the test strikes.
JOBS = """
    first:
      runs-on: self-hosted
      outputs: {worker: "${{ steps.work.outputs.worker }}"}
      steps:
        - run: echo $WORKER > made-on
        - {uses: actions/upload-artifact@v4, with: {name: made-on, path: made-on}}
        - id: work
          run: |
            seq -f 'line %g' 1 1000; note started on $WORKER
            hold
            seq -f 'line %g' 1001 200000; echo "worker=$WORKER" >> $GITHUB_OUTPUT
            note printed on $WORKER
        - {uses: actions/cache/save@v4, with: {path: made-on, key: "${{ github.run_id }}"}}
    second:
      needs: first
      runs-on: self-hosted
      steps:
        - {uses: actions/download-artifact@v4, with: {name: made-on}}
        - run: note artifact of $(cat made-on), output of ${{ needs.first.outputs.worker }}; rm made-on
        - {uses: actions/cache/restore@v4, with: {path: made-on, key: "${{ github.run_id }}"}}
        - run: note cache of $(cat made-on)
"""


@pytest.fixture(scope="module")
def shared_team(shared_project, network, temporal):
    with network.hub.entered():
        settings = f'[temporal]\naddress = "{TEMPORAL}"\nheartbeat-timeout = {HEARTBEAT_TIMEOUT}'
        team = Team(shared_project, network, temporal, settings)
        team.add_worker("one")
        team.add_worker("two")
    return team


def begin(team):
    """The run, the worker that has its first job, and the other."""
    run = team.push(JOBS)
    busy = team.traced("started").split()[-1]
    wait_for(lambda: "line 1000\n" in team.log(run))
    return run, busy, {"one": "two", "two": "one"}[busy]


def assert_whole(team, run, worker, lost=()):
    """Each job has one result, and all of the first's come from the one worker."""
    record = team.passed(run)
    assert [job["conclusion"] for job in record["jobs"]] == ["success", "success"]
    assert team.attempts(run)[:-1] == [*((name, "lost") for name in lost), (worker, "success")]
    assert team.project.trace[-2:] == [
        f"artifact of {worker}, output of {worker}",
        f"cache of {worker}",
    ]
    assert re.findall(r"^line (\d+)$", team.log(run), re.MULTILINE) == [
        str(n) for n in range(1, 200001)
    ]


def test_a_killed_workers_job_runs_again_elsewhere(team):
    run, busy, other = begin(team)

    team.workers[busy].kill()

    team.traced(f"started on {other}")
    team.release()
    assert_whole(team, run, other, lost=[busy])
    notes = team.server.run(run)["jobs"][0]["notes"]
    assert f"attempt 1 was lost: the worker {busy} stopped answering" in notes
    keep_histories("lost-worker", team.histories(run))


def test_a_job_outlasts_a_killed_server(team):
    run, busy, _ = begin(team)

    team.server.kill()
    team.release()
    team.traced("printed")
    team.server.start(HUB)

    assert_whole(team, run, busy)


def test_a_job_outlasts_a_killed_temporal_and_webhooks_are_taken_meanwhile(team):
    run, busy, _ = begin(team)

    team.temporal.kill()
    killed = time.monotonic()
    team.server.stop()
    team.server.start(HUB)
    later = team.push("a: {runs-on: self-hosted, steps: [run: 'true']}")
    wait_for(lambda: "cannot use Temporal" in team.server.output)
    wait_for(lambda: team.offers().get(busy, {}).get("is_draining"))
    wait_for(lambda: time.monotonic() - killed > HEARTBEAT_TIMEOUT)
    team.temporal.start()

    team.passed(later)
    team.release()
    assert_whole(team, run, busy)
    keep_histories("temporal-outage", team.histories(run))


def test_a_worker_that_was_cut_off_has_its_late_writes_refused(team):
    run, busy, other = begin(team)

    with team.network.partitioned(busy):
        team.traced(f"started on {other}")
        team.release()
        team.traced(f"printed on {busy}")
        assert_whole(team, run, other, lost=[busy])
    wait_for(lambda: f"Run {run}, job 1: dropped" in team.workers[busy].output)

    lost = team.server.get(f"runs/{run}/attempts")[0]["id"]
    [(session,)] = team.query("SELECT session FROM workers WHERE name = ?", busy)
    headers = {"Authorization": f"Bearer {team.workers[busy].token}", SESSION_HEADER: session}
    for write in (
        "events/99",
        "result",
        "caches?version=v&key=k",
        "artifacts?name=a&zipped=1&days=1",
        "reports/tests",
    ):
        assert (
            team.server.http.put(f"{PREFIX}/attempts/{lost}/{write}", headers=headers).status_code
            == OVER
        )
    assert_whole(team, run, other, lost=[busy])
    assert len(team.server.get(f"runs/{run}/artifacts")) == 1


def test_a_worker_kills_a_silent_job_when_it_learns_that_it_was_lost(team):
    run = team.push("""
        a:
          runs-on: self-hosted
          steps:
            - run: test -s "$TRACE" || { note $WORKER; exec sleep 3456.7; }
    """)
    busy = team.traced("")

    with team.network.partitioned(busy):
        team.passed(run)
        assert processes_with("3456.7")

    wait_for(lambda: not processes_with("3456.7"))
    team.workers[busy].ready()


def test_a_job_starts_though_temporal_never_delivers_it(team):
    settings = (
        f'[temporal]\naddress = "{TEMPORAL}"\nnamespace = "elsewhere"\n[[runners]]\ngroup = "deaf"'
    )
    deaf = Worker(team, "deaf", settings, machine="one").start()

    team.passed(team.push("a: {runs-on: {group: deaf}, steps: [run: 'true']}"))

    deaf.process.terminate()
    assert "Temporal has not delivered attempt" in deaf.finish().err


def test_runs_go_on_in_a_temporal_that_has_lost_everything(team):
    run, busy, _ = begin(team)

    team.temporal.kill(forgetting=True)
    team.temporal.start()
    team.release()

    assert_whole(team, run, busy)


def test_a_worker_with_a_full_disk_leaves_the_pool_and_returns_when_it_has_room(team):
    sick = Worker(team, "sick", '[[devices]]\nid = "GPU-0"', machine="one")
    with small_disk(sick.project.root / "state") as disk:
        sick.start().ready()
        disk.fill()
        legs = "strategy: {matrix: {n: [1, 2, 3, 4, 5, 6]}}"
        team.passed(team.push(f"a:\n  runs-on: self-hosted\n  {legs}\n  steps: [run: 'true']"))
        # If the other worker took them all, this one tells only at its next check-in.
        wait_for(lambda: "No space left on device" in team.offers()["sick"]["trouble"])
        run = team.push("a:\n  runs-on: gpu\n  steps:\n    - run: note on $WORKER")
        team.server.waiting(run, "sick, which is unwell")
        disk.free()
        team.passed(run)
        assert team.project.trace == ["on sick"]
        sick.process.terminate()
        assert "taking jobs again" in sick.finish().err
