"""Whatever goes wrong, jobs go on, and no lease, process or registration is left."""

import signal
import time

import pytest

from tests.project import wait_for
from tests.scalesets.box import ONE_GPU
from tests.scalesets.loopback import Refusal

pytestmark = pytest.mark.slow


def refusing(pattern, *refusals):
    """The next requests that have the pattern in them get these answers."""
    left = list(refusals)

    def refuse(request):
        if left and pattern in str(request):
            raise left.pop(0)

    return refuse


def registrations(github):
    return sum("generatejitconfig" in one.path for one in github.requests)


def idle_runner(box, github):
    github.gives_jobs = False
    job = box.queue("true")
    return job, github.wait(lambda: [one for one in github.runners.values() if one.is_listening])[0]


def test_expired_tokens_are_renewed(box, github):
    box.start()
    github.offers_jobs_first = True

    github.expire_tokens()

    assert idle_runner(box, github)
    assert "trying again" not in box.stop().text


def test_a_lost_session_is_replaced_while_its_job_goes_on(box, github):
    box.start()
    running = box.holding()

    github.lose_sessions()
    box.says("listening for jobs", times=2)
    box.release()

    github.finished(running)
    box.stop()
    assert registrations(github) == 1


def test_a_scale_set_that_was_deleted_on_github_is_made_again(box, github):
    box.start()

    github.delete_scale_set(*github.scale_sets.values())

    assert idle_runner(box, github)
    box.stop()


def test_a_rate_limit_is_waited_out(box, github):
    box.start()
    limit, asked = refusing("generatejitconfig", Refusal(429, {}, {"Retry-After": "3"})), []
    github.before = lambda request: (asked.append((request.path, time.monotonic())), limit(request))

    assert idle_runner(box, github)

    first, second = (moment for path, moment in asked if "generatejitconfig" in path)
    assert second - first >= 3
    assert "a runner got no job: the rate limit" in box.stop().text


def test_an_outage_is_waited_out_at_the_start_and_later(box, github):
    github.before = refusing("/api/v3/", Refusal(503))
    box.start()

    github.before = refusing("/queues/", Refusal(0), Refusal(502, b"<html>"))

    box.says("502 Bad Gateway")
    assert idle_runner(box, github)
    assert "503 Service Unavailable; trying again in 1 s" in box.stop().text


def test_a_runner_whose_registration_was_never_answered_is_removed(box, github):
    box.start()
    github.after = refusing("generatejitconfig", Refusal(0))

    _, runner = idle_runner(box, github)

    assert list(github.runners.values()) == [runner] and registrations(github) == 2
    box.stop()


def test_a_job_that_is_taken_back_gives_up_its_place_in_the_queue(box, project, github):
    box.start()
    local = project.start("lease", "--devices", "1", "--", "sleep", "999")
    wait_for(box.holders)
    job = box.queue("true")
    box.says("waiting for 1 device")

    github.complete(job, "canceled")

    wait_for(lambda: box.holders() == ["sleep"])
    local.terminate()
    project.finish(local)
    box.stop()
    assert registrations(github) == 0


def test_a_job_that_is_taken_back_frees_its_idle_runner(box, github):
    box.start()
    job, _ = idle_runner(box, github)

    github.complete(job, "canceled")

    wait_for(lambda: not box.holders())
    assert not github.runners
    box.stop()
    assert box.runs() == []


def test_a_runner_that_is_given_a_job_just_as_it_is_removed_keeps_that_job(box, github):
    box.start("--idle-timeout", "30")
    taken_back, runner = idle_runner(box, github)
    late = []

    def give_job(request):
        if "agentName" in request.query and not late:
            github.gives_jobs = True
            late.append(box.queue("true"))
            github.changed.wait_for(lambda: runner.job)

    github.before = give_job
    github.complete(taken_back, "canceled")

    github.finished(*github.wait(lambda: late))
    assert late[0].runner is runner
    box.stop()


def test_a_runner_that_never_gets_its_job_is_replaced(box, github):
    github.gives_jobs = False
    box.start("--idle-timeout", "1")

    box.queue("true")

    github.wait(lambda: registrations(github) == 2)
    assert len(github.runners) <= 1
    assert "a runner got no job: none came in 1 s" in box.stop().text


def test_a_job_that_github_cancels_is_cancelled_here(box, github):
    box.start()
    job = box.holding()

    github.cancel(job)

    github.wait(lambda: job.conclusion == "canceled")
    box.stop()
    assert [run["conclusion"] for run in box.runs()] == ["cancelled"]


def test_a_job_that_github_has_ended_is_not_green_here(box, github):
    box.start()
    job = box.holding()

    github.complete(job, "canceled")
    github.wait(lambda: not job.scale_set.messages and not job.scale_set.batch)
    box.release()

    box.says("ended in cancelled: its steps passed, but GitHub had ended the job")
    box.stop()


def test_a_runner_that_hangs_after_its_job_is_stopped(box, project, github):
    hanging = (
        '#!/bin/sh\necho "2026-01-01 00:00:00Z: Running job: job"; echo hangs >> %s; sleep 999'
    )
    listener = project.write("../hanging/bin/Runner.Listener", hanging % project.trace_file)
    box.runner_dir = listener.parents[1]
    box.start("--idle-timeout", "3")
    job = box.queue("true")
    wait_for(lambda: project.trace)

    (job.runner,) = github.runners.values()
    github.complete(job, "succeeded")

    box.says("GitHub has ended the job, and its runner did not stop")
    box.stop()


def test_a_machine_with_a_full_disk_takes_no_job(box, project, github):
    job = box.queue("true")

    box.start("--config", project.write("../full.toml", 'min-free-space = "1000TB"'))

    github.wait(lambda: any("/queues/" in one.path for one in github.requests))
    assert "taking no job, since the disk" in box.stop().text and not job.assigned


def test_hotlap_cancel_stops_a_job_and_github_hears_of_it(box, project, github):
    box.start()
    job = box.holding()

    assert project.hotlap("cancel").status == 0

    github.wait(lambda: job.conclusion in ("canceled", "failed"))
    box.stop()
    assert project.last_run()["jobs"][0]["reason"] == "it was cancelled on this machine"


def test_sigterm_finishes_the_running_job_and_takes_no_other(box, project, github):
    box.start()
    running = box.holding()
    waiting = box.queue("echo second >> $TRACE")

    box.process.send_signal(signal.SIGTERM)
    github.wait(lambda: all(one.capacity == 0 for one in github.scale_sets.values()))
    box.release()

    github.finished(running)
    assert project.finish(box.process).status == 0
    box.assert_clean()
    assert (waiting.scale_set, waiting.conclusion, project.trace) == (None, "", ["holding"])


def test_kill_9_leaves_nothing_once_github_has_given_up_on_the_job(box, github):
    box.start()
    job = box.holding()

    box.process.kill()

    wait_for(lambda: not box.job_processes() and not box.holders())
    github.wait(lambda: not any(one.session for one in github.scale_sets.values()))
    github.complete(job, "failed")
    github.wait(lambda: not github.leftovers())
    box.assert_clean()
    assert [run["conclusion"] for run in box.runs()] == ["interrupted"]


def test_after_a_power_cut_the_next_start_takes_over_and_cleans_up(box, project, github):
    project.declare_devices(1, f'{ONE_GPU}[[runners]]\nlabels = ["dropped"]')
    box.start()
    box.says("listening for jobs", times=2)
    job, dead = idle_runner(box, github)
    box.kill_watchdogs()
    box.process.kill()
    box.process.wait()
    project.declare_devices(1, ONE_GPU)

    box.start()

    github.wait(lambda: dead.id not in github.runners)
    assert [one.name for one in github.scale_sets.values()] == ["box-gpu"]
    github.gives_jobs = True
    github.finished(job)
    box.stop()
