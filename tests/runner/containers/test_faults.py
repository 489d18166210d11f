"""Docker hangs or goes away, or Hotlap is killed, while a job's container runs."""

import contextlib
import os
import signal

from tests.docker import uses_docker
from tests.project import job, wait_for
from tests.runner.containers.test_containers import in_image

pytestmark = uses_docker
STEPS = """
    - run: echo began >> "$TRACE"; sleep 600
    - {if: always(), run: 'true'}
"""


def begin(project, **keys):
    project.workflow(job(STEPS, container=in_image(project), **keys))
    process = project.start_run()
    wait_for(lambda: project.trace)
    return process


@contextlib.contextmanager
def stopped(docker):
    pid = int((docker.folder / "pid").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_hung_daemon_does_not_keep_a_cancelled_job_and_its_container_goes_later(project, docker):
    process = begin(project)
    with stopped(docker):
        process.send_signal(signal.SIGINT)
        wait_for(lambda: process.poll() is not None, 200)
        outcome = project.finish(process)
    assert "Docker has not answered" in outcome.text
    assert docker.leftovers()
    project.hotlap("gc")
    assert not docker.leftovers()


def test_a_container_that_outlives_its_daemons_absence_is_removed_when_it_is_back(project, docker):
    process, socket = begin(project), docker.folder / "docker.sock"
    away = socket.rename(socket.with_name("away"))
    try:
        process.send_signal(signal.SIGINT)
        assert "memory" not in project.finish(process).text
    finally:
        away.rename(socket)
    assert docker.leftovers()
    project.hotlap("gc")
    assert not docker.leftovers()


def test_kill_9_ends_the_container_without_another_command(project, docker):
    begin(project).kill()
    wait_for(lambda: not docker.leftovers())
    project.hotlap("gc")
