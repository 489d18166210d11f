"""A shell in a failed job of the server's, and a fix sent to it."""

import pytest

from tests.project import job
from tests.server.serving import Server

FAILING = job("""
    - uses: actions/checkout@v4
    - run: echo by the first step > made; echo WORD=kept >> $GITHUB_ENV; date +%N > stamp
    - {uses: actions/upload-artifact@v4, with: {name: stamp, path: stamp}}
    - run: grep fixed source
    - {uses: actions/download-artifact@v4, with: {name: stamp, path: back}}
    - run: cmp stamp back/stamp; echo "$(cat made by-hand) $WORD"
""")


def check_a_shell_and_a_fix(server, project):
    project.env |= server.client_env
    project.write("source", "broken\n")
    project.workflow(FAILING)
    run = project.run("--remote", "--json", status=1).json["runs"][0]["id"]
    viewer = {"HOTLAP_TOKEN": server.post("tokens", name="viewer")["token"]}
    assert "needs the role admin" in project.hotlap("shell", "--remote", "-c", "id", env=viewer).err

    script = "echo $WORD; seq 300000; echo and by hand > by-hand; $HOTLAP_STEP"
    shell = project.hotlap("shell", "--remote", "-c", script)
    assert (shell.status, shell.out.split()) == (1, ["kept", *map(str, range(1, 300001))])
    [entry] = server.run(run)["jobs"][0]["notes"]
    assert entry.startswith("HOTLAP_TOKEN ran a command in it, on ")

    project.write("source", "fixed\n")
    resumed = project.hotlap("rerun", "--remote", run, "--from-step")
    assert resumed.status == 0, resumed.text
    assert "and by hand kept" in resumed.out and "success, resumed" in resumed.out
    assert "is not kept" in project.hotlap("shell", "--remote", run, "-c", "true").err
    assert project.hotlap("rerun", "--remote", run).status == 1


def test_a_command_and_a_fix_reach_the_kept_job(project):
    check_a_shell_and_a_fix(Server(project).start(), project)


def test_a_repositorys_own_job_is_kept_only_if_asked_and_takes_no_fix(project):
    project.workflow(FAILING)
    server = Server(
        project, repository='forge = "github"\nstatuses = "none"\nkeep-failed-jobs = 600'
    )
    project.env |= server.start().client_env
    server.ended(*server.push())
    assert project.hotlap("shell", "--remote", "-c", "cat made").out == "by the first step\n"
    assert "takes no fix" in project.hotlap("rerun", "--remote", "--from-step").err
    server.stop()
    server.config.write_text(server.config.read_text().replace("keep-failed-jobs = 600", ""))
    server.start().ended(*server.push())
    assert "is not kept" in project.hotlap("shell", "--remote", "-c", "true").err


def test_a_fix_may_add_an_input_but_not_remove_the_chosen_job(project):
    project.env |= Server(project).start().client_env
    project.workflow(job("- run: exit 1").replace("on: push", "on: workflow_dispatch"))
    project.run("workflow_dispatch", "--remote", "-j", "a", status=1)
    on = "on: {workflow_dispatch: {inputs: {word: {default: added}}}}"
    edited = job("- run: echo is ${{ inputs.word }}").replace("on: push", on)
    project.workflow(edited.replace("  a:", "  b:"))
    assert "no longer has the job a" in project.hotlap("rerun", "--remote", "--from-step").err
    project.workflow(edited)
    assert "is added" in project.hotlap("rerun", "--remote", "--from-step").out


@pytest.mark.usefixtures("access_times")
def test_a_fix_that_takes_a_job_back_removes_what_the_step_had_installed(project):
    project.use_sandbox()
    project.write("lib", "old\n")
    project.workflow(job("- uses: actions/checkout@v4\n- run: cp -n lib ~\n- run: grep new ~/lib"))
    project.env |= Server(project).start().client_env
    project.run("--remote", status=1)
    project.write("lib", "new\n")
    fixed = project.hotlap("rerun", "--remote", "--from-step")
    assert fixed.status == 0 and "removed the untracked files" in fixed.out, fixed.text
