"""`hotlap run --remote`."""

import os
import signal

from hotlap.source.large_files import LARGE_BYTES
from tests.project import job, wait_for
from tests.server.serving import Server


def test_it_runs_the_working_tree_with_only_the_secrets_that_it_brings(project):
    project.write("file", "committed")
    project.commit()
    project.git("tag", "v1")
    server = Server(project).start()
    server.set_secret("STORED", "stored-value")
    steps = """
        - uses: actions/checkout@v4
          with: {fetch-depth: 0}
        - run: |
            echo "$(cat file) $(git describe --tags --abbrev=0) [${{ secrets.STORED }}] ${{ secrets.SENT }}" | tee -a $TRACE
            seq 1000000
            echo "error: the last line"; exit 1
    """
    project.write("file", "edited")
    outcome = project.run_steps(
        steps, "--remote", "-s", "SENT=sent-value", env=server.client_env, status=1
    )

    assert outcome.trace == ["edited v1 [] sent-value"]
    assert "[a] edited v1 [] ***" in outcome.out
    numbers = [line[4:] for line in outcome.out.splitlines() if line[4:].isdecimal()]
    assert numbers == list(map(str, range(1, 1000001)))
    assert "│ error: the last line" in outcome.out
    assert f"{server.url}/runs/1" in outcome.out
    assert project.git("status", "--short").split() == ["M", "file", "??", ".github/"]

    assert (
        project.run_steps("- run: exit 0", "--remote", "--json", env=server.client_env).json[
            "runs"
        ][0]["id"]
        == 2
    )
    refused = project.run("--remote", env=server.client_env | {"HOTLAP_TOKEN": "wrong"}, status=2)
    assert "not signed in" in refused.err


def test_it_follows_through_a_restart_and_an_interrupt_cancels(project):
    project.commit()
    server = Server(project).start()
    project.workflow(job("- run: echo started | tee -a $TRACE; sleep 600"))
    process = project.start_run("--remote", env=server.client_env)
    wait_for(lambda: project.trace)
    server.kill()
    server.start()
    wait_for(lambda: len(project.trace) == 2)
    process.send_signal(signal.SIGINT)
    outcome = project.finish(process)
    assert (outcome.status, server.run(1)["conclusion"]) == (130, "cancelled")
    assert "attempt 1 was lost" in outcome.out


def test_a_large_untracked_file_is_named_before_anything_is_sent(project):
    project.commit()
    server = Server(project).start()
    os.truncate(project.write("model.pt", "a"), LARGE_BYTES)
    refused = server.client_env | {"HOTLAP_TOKEN": "wrong"}
    outcome = project.run_steps("- run: echo", "--remote", env=refused, status=2)
    assert "model.pt (100.0 MiB) is untracked" in outcome.err


def test_a_checkout_takes_an_earlier_step_s_git_settings(project):
    project.use_sandbox()
    project.write("text", "line\n")
    project.workflow(
        job("""
        - run: git config --global core.autocrlf true
        - uses: actions/checkout@v4
        - run: wc -c < text >> "$TRACE"
        """)
    )
    project.commit()
    os.rename(project.env.pop("GIT_CONFIG_GLOBAL"), project.user_home / ".gitconfig")
    assert project.run("--remote", env=Server(project).start().client_env).trace == ["6"]
