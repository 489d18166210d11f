import contextlib
import os
import signal
import uuid

import psutil
import pytest

from tests.project import children_with, job, processes_with, wait_for


@pytest.fixture
def marker():
    """A time to sleep for that no other process on the machine has among its arguments."""
    return f"300.{uuid.uuid4().int % 10**12}"


def escapees(marker):
    detach = "import os, sys; os.fork() or (os.setsid(), os.execvp('sleep', sys.argv))"
    return f'python3 -c "{detach}" {marker}; sleep {marker} &'


def test_no_process_outlives_its_job(project, marker):
    hidden = f"env -i /bin/sleep {marker} &"
    outcome = project.run_steps(
        f"- run: |\n    {escapees(marker)} {hidden}\n- run: echo next > $TRACE"
    )
    assert outcome.trace == ["next"]
    assert not processes_with(marker)
    assert not any(path.is_dir() for path in (project.home / "work").iterdir())


def test_ctrl_c_cancels_as_github_does_and_children_clean_up(project):
    project.write(
        "child.sh",
        """
        trap 'echo child cleaned >> "$TRACE"; exit' INT
        echo up >> "$TRACE"; while :; do sleep 0.1; done
    """,
    )
    project.workflow(
        job("""
        - uses: actions/checkout@v4
        - run: bash child.sh; echo after >> "$TRACE"
        - run: echo never >> "$TRACE"
        - {if: always(), run: 'echo "always ${{ job.status }}" >> "$TRACE"'}
    """)
    )
    process = project.start_run()
    wait_for(lambda: project.trace)
    os.killpg(process.pid, signal.SIGINT)
    outcome = project.finish(process)
    assert outcome.status == 130
    assert [line for line in outcome.trace if line != "after"] == [
        "up",
        "child cleaned",
        "always cancelled",
    ]
    assert project.last_run()["conclusion"] == "cancelled"


def test_a_running_step_whose_condition_still_holds_goes_on(project):
    project.workflow(
        job("""
        - if: always()
          run: echo up >> "$TRACE"; until [ -e "$TRACE.go" ]; do sleep 0.02; done; echo done >> "$TRACE"
    """)
    )
    process = project.start_run()
    wait_for(lambda: project.trace)
    assert project.hotlap("cancel", "last").status == 0
    wait_for(lambda: "cancelling" in process.output.with_suffix(".out").read_text())
    (project.shared / "trace.go").touch()
    outcome = project.finish(process)
    assert (outcome.status, outcome.trace) == (1, ["up", "done"])
    assert "has ended already" in project.hotlap("cancel", "last").err


def test_a_step_that_ignores_signals_is_killed(project, marker):
    steps = f"- {{timeout-minutes: 0.01, run: \"trap '' INT TERM; sleep {marker}\"}}"
    outcome = project.run_steps(
        steps + '\n- {if: always(), run: ps -A -o args > "$TRACE"}', status=1
    )
    assert outcome.trace and not any(marker in line for line in outcome.trace)


def test_a_second_ctrl_c_kills(project, marker):
    project.workflow(
        job(f"""
        - {{if: always(), run: 'echo up >> "$TRACE"; sleep {marker}'}}
        - {{if: always(), run: echo never >> "$TRACE"}}
    """)
    )
    process = project.start_run()
    wait_for(lambda: project.trace)
    process.send_signal(signal.SIGINT)
    wait_for(lambda: "cancelling" in process.output.with_suffix(".out").read_text())
    process.send_signal(signal.SIGINT)
    outcome = project.finish(process)
    assert (outcome.status, outcome.trace) == (130, ["up"])
    assert not processes_with(marker)


@pytest.mark.parametrize("with_helpers", [False, True])
def test_after_kill_9_the_next_command_keeps_the_log_and_clears_up(project, marker, with_helpers):
    project.workflow(job(f"- run: |\n    {escapees(marker)}\n    echo so-far-$((1 + 1)); wait"))
    process = project.start_run()
    wait_for(lambda: "so-far-2" in process.output.with_suffix(".out").read_text())
    helpers = children_with("inside.supervisor.launcher", process, recursive=True)
    for helper in helpers if with_helpers else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            helper.suspend()
            process.kill()
            helper.kill()
    process.kill()
    process.wait()

    (run,) = project.hotlap("runs", "--json").json

    assert run["conclusion"] == project.last_run()["jobs"][0]["conclusion"] == "interrupted"
    assert "so-far-2" in project.hotlap("logs", "last").out
    wait_for(lambda: not processes_with(marker))
    assert not any(
        path.is_dir() for path in [*project.home.glob("work/*"), *project.home.glob("live/*")]
    )


def test_a_folder_too_deep_for_python_is_removed(project):
    project.run_steps("- run: mkdir -p $(printf 'd/%.0s' $(seq 1100)) || true")
    assert not any(path.is_dir() for path in (project.home / "work").iterdir())


def test_after_kill_9_the_folders_that_waited_to_be_removed_go_too(project):
    """A kill cannot be timed to fall in that short wait, so one such folder is put there."""
    project.workflow(job('- run: echo started >> "$TRACE"; sleep 600'))
    process = project.start_run()
    wait_for(lambda: project.trace)
    script = project.write("../state/dropped/0a1b2c3d/runner/work/_temp/script-1.sh", "a secret")
    process.kill()
    process.wait()
    project.hotlap("runs")
    assert not script.exists()
