import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from hotlap.sandbox.folder import JobFolder
from tests.project import job, wait_for

ECHO = '- run: echo "$GITHUB_WORKFLOW $GITHUB_EVENT_NAME" >> "$TRACE"'


def test_the_summary_shows_the_tail_of_the_failed_step(project):
    outcome = project.run_steps(
        "- {name: Count, run: seq 100; exit 4}\n- {name: Later, run: x}", status=1
    )
    summary = outcome.out.partition("\n\n")[2]
    assert "│ 100\n" in summary and "│ 50\n" not in summary
    assert "exit code 4" in summary and "skipped: Later" in summary


def test_json_is_the_only_thing_on_standard_output(project):
    outcome = project.run_steps("- run: echo hello", "--json")
    assert (
        outcome.json["conclusion"] == outcome.json["runs"][0]["jobs"][0]["conclusion"] == "success"
    )
    assert "[a] hello" in outcome.err


def test_filters_apply_unless_the_workflow_or_job_is_named(project):
    project.workflow(
        "name: w\n" + job(ECHO).replace("push", "{push: {branches: [x]}, workflow_dispatch: }")
    )
    refused = project.run()
    assert refused.trace == [] and "the branch main does not pass branches: x" in refused.out
    assert "hotlap run push --all, or hotlap run workflow_dispatch" in refused.out
    assert project.run("-W", ".github/workflows").trace == []
    for arguments in (["--all"], ["-j", "a"], ["-W", ".github/workflows/w.yml"]):
        assert project.run(*arguments).trace == ["w push"]
    assert "it runs on push, workflow_dispatch" in project.run("schedule", "-j", "a", status=2).err


def test_unavailable_jobs_make_a_run_partial(project):
    text = job(ECHO, strategy="{matrix: {os: [self-hosted, windows-latest]}}")
    project.workflow(text.replace("runs-on: self-hosted", "runs-on: ${{ matrix.os }}"))
    outcome = project.run()
    assert "success, partial" in outcome.out and "windows-latest needs Windows" in outcome.out
    project.run("--require-all", status=1)
    assert "No job can run" in project.run("--matrix", "os:windows-latest", status=2).out
    mistyped = project.run("--matrix", "os:typo", status=2).out
    assert "matches none" in mistyped and "Give --matrix one of the values" in mistyped
    assert len(project.run("-P", "windows-latest=-self-hosted", "--require-all").trace) == 2


def test_mistakes_in_every_kind_of_file_come_together_before_any_step(project):
    project.workflow(job(ECHO), "good.yml")
    project.workflow(job("- rnu: x"))
    project.write("hotlap.toml", "concurrent-jobs = 0\n[actions]\nskpi = []")
    project.write("event.json", '{\n  "a": }')
    project.write("env", "A=1\nB")
    outcome = project.run(
        "-e", "event.json", "--env-file", "env", "--secret-file", "gone", status=2
    )
    places = [line.split(": ")[0] for line in outcome.err.splitlines()]
    assert places == [
        ".github/workflows/w.yml:6:9", "env:2:1", "event.json:2:8", "gone:1:1", "hotlap.toml:1:1", "hotlap.toml:3:1"
    ]  # fmt: skip
    assert outcome.trace == []


def test_an_invalid_workflow_that_the_event_cannot_start_is_named_but_stops_nothing(project):
    project.workflow(job(ECHO), "good.yml")
    project.workflow(job(ECHO).replace("on: push\n", ""), "off.yml")
    outcome = project.run()
    assert (
        len(outcome.trace) == 1
        and 'off.yml:1:1: a required key is missing; add "on"' in outcome.out
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "psuh"], 'did you mean "push"?'),
        (["run", "-j", "b"], 'no workflow has a job "b"'),
        (["run", "-W", "gone.yml"], "does not exist"),
        (["run", "-C", "gone"], "is not a folder"),
        (["run", "--ref", "a b"], "not a valid ref"),
        (["run", "--env", "A"], "is not NAME=VALUE"),
        (["run", "-s", "UNSET_SECRET"], "a secret has no value"),
        (["run", "--action", "a/b=gone"], "cannot replace the action"),
        (["rnu"], 'did you mean "run"?'),
        (["show", "7"], 'there is no run "7"'),
        (["logs"], "there are no runs yet"),
        (["eval", "1 +"], "Unexpected symbol"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(project, arguments, message):
    project.workflow(job(ECHO))
    outcome = project.hotlap(*arguments)
    assert outcome.status == 2 and message in outcome.err


def test_values_come_from_flags_files_and_the_runners_settings(project):
    project.write("../env", "A=file\nB=file\n")
    project.write(
        "hotlap.toml", '[[runners]]\nlabels = ["self-hosted", "gpu"]\nenv = { SLOT = "s{slot}" }'
    )
    outcome = project.run_steps(
        '- run: echo "$A $B ${{ vars.v }} ${{ secrets.FROM_ENV }} $SLOT" >> "$TRACE"',
        *("--env-file", "../env", "--env", "B=a=b", "--var", "V=var", "-s", "FROM_ENV"),
        env={"FROM_ENV": "secret"},
    )
    assert outcome.trace == ["file a=b var secret s0"]


def test_concurrent_jobs_limits_how_many_run_at_once(project):
    steps = '- run: mkdir "$TRACE.lock"; sleep 0.1; rmdir "$TRACE.lock"; echo ran >> "$TRACE"'
    outcome = project.run_steps(
        steps, "--concurrent-jobs", "1", strategy="{matrix: {n: [1, 2, 3]}}"
    )
    assert outcome.trace == ["ran"] * 3


def test_a_terminal_gets_the_live_view(project):
    project.workflow(
        job(
            '- {name: Think, run: \'echo "[bold]thinking"; until [ -e "$GO" ]; do sleep 0.05; done\'}'
        )
    )
    ours, theirs = pty.openpty()
    command = [*project.command, "run", "--env", f"GO={project.shared}/go"]
    env = project.env | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with subprocess.Popen(
        command, cwd=project.root, env=env, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        screen = b""
        while b"success" not in screen:
            screen += os.read(ours, 4096)
            if b"[bold]thinking" in screen:
                (project.shared / "go").touch()
    os.close(ours)
    assert process.returncode == 0
    assert b"Think" in screen and b"[a] " not in screen


def test_a_plain_run_imports_nothing_that_it_does_not_use(project):
    project.leave_unmeasured()
    project.command = [sys.executable, "-X", "importtime", "-m", "hotlap"]
    imported = {
        line.split("|")[-1].strip() for line in project.run_steps("- run: echo").err.splitlines()
    }
    assert "hotlap.runner.job" in imported
    assert not imported & {
        "rich",
        "zstandard",
        "uv",
        "cronsim",
        "tomllib",
        "tarfile",
        "http.server",
        "h11",
    }


def test_the_verdict_is_shown_before_folders_are_removed(project):
    """A pipe in place of a file that the removal reads stands in for a folder that takes long."""
    project.workflow(job("- run: echo"))
    (slow := project.home / "dropped/0a1b2c3d").mkdir(parents=True)
    os.mkfifo(record := JobFolder(slow).docker_record)
    process = project.start_run("--json")
    wait_for(lambda: '"success"' in Path(f"{process.output}.out").read_text())
    assert process.poll() is None
    record.write_text("")
    assert project.finish(process).status == 0
    assert not list(project.home.glob("dropped/*"))


def test_a_reader_that_stalls_holds_up_no_job(project):
    project.workflow(job('- run: seq 2000000\n- run: echo done >> "$TRACE"'))
    command = [*project.command, "run", "--env", f"TRACE={project.trace_file}"]
    with subprocess.Popen(
        command, cwd=project.root, env=project.env, stdout=subprocess.PIPE
    ) as process:
        wait_for(lambda: project.trace)
        assert process.stdout.read().count(b"\n") > 2000000
    assert process.returncode == 0


def test_options_that_match_nothing_are_named(project):
    options = (
        "--base",
        "mian",
        "--matrix",
        "py:3",
        "--skip-step",
        "nosuch",
        "--skip-action",
        "no/such",
    )
    notes = " ".join(project.run_steps(ECHO, "--json", *options).json["notes"])
    assert all(f'"{word}"' in notes for word in ("mian", "py", "nosuch", "no/such"))


def test_acts_secrets_file_is_read_and_stays_out_of_the_checkout_and_dot_env_is_not_read(project):
    project.write(".secrets", "S=sesame")
    project.write(".env", "MINE=token")
    steps = (
        '- uses: actions/checkout@v4\n- run: echo "${{ secrets.S }} [$MINE]" $(ls -A) >> "$TRACE"'
    )
    assert project.run_steps(steps).trace == ["sesame [] .env .git .github"]
