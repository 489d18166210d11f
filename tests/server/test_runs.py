"""The embedded server's runs: their queue, their approvals, and what a restart leaves of them."""

import psutil
import pytest

from tests.docker import uses_docker
from tests.project import USERS, job, wait_for
from tests.server.serving import NAME, Server, pull_request, traces

GATED = """
    on: push
    concurrency: {group: "${{ github.ref }}", cancel-in-progress: %s}
    jobs:
      first:
        runs-on: self-hosted
        outputs: {word: "${{ steps.a.outputs.word }}"}
        steps:
          - id: a
            run: echo word=hello >> $GITHUB_OUTPUT; echo first $GITHUB_RUN_ID >> ${{ vars.TRACE }}
      second:
        needs: first
        runs-on: self-hosted
        steps:
          - run: date > file
          - uses: actions/upload-artifact@v4
            with: {name: one, path: file}
          - run: |
              echo ${{ needs.first.outputs.word }} $GITHUB_RUN_ID >> ${{ vars.TRACE }}
              until [ -e ${{ vars.TRACE }}.go ]; do sleep 0.05; done
              [ ! -e ${{ vars.TRACE }}.fail ]
"""


def open_gate(project):
    project.trace_file.with_suffix(".go").touch()


def job_processes(project):
    listed = (one.info["environ"] or {} for one in psutil.process_iter(["environ"]))
    return [env for env in listed if env.get("HOTLAP_JOB_DIR", "").startswith(f"{project.home}/")]


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_the_queue_and_its_groups_outlast_the_server(project, how):
    project.workflow(GATED % "false")
    server = Server(project).start()
    [running], [waiting] = server.push(), server.push()
    wait_for(lambda: "hello 1" in project.trace)
    server.waiting(waiting, 'concurrency group "refs/heads/main"')

    getattr(server, how)()
    wait_for(lambda: not job_processes(project))
    assert [run.get("conclusion") for run in project.hotlap("runs", "--json").json] == [None, None]
    open_gate(project)
    server.start()

    assert [server.ended(run)["conclusion"] for run in (running, waiting)] == ["success"] * 2
    assert project.trace == ["first 1", "hello 1", "hello 1", "first 2", "hello 2"]
    assert server.run(running)["jobs"][1]["notes"] == ["attempt 1 was lost: the server was stopped"]


def test_a_newer_push_cancels_and_a_failed_job_runs_again_alone(project):
    project.workflow(GATED % "true")
    server = Server(project).start()
    [old] = server.push()
    wait_for(lambda: "hello 1" in project.trace)
    [new] = server.push()
    assert server.ended(old)["conclusion"] == "cancelled"
    wait_for(lambda: "hello 2" in project.trace)
    assert project.hotlap("cancel", new).status == 0
    assert server.ended(new)["conclusion"] == "cancelled"

    open_gate(project)
    again = server.ended(server.post(f"runs/{new}/rerun", failed=True)["id"])
    assert (again["conclusion"], again["attempt"]) == ("success", 2)
    assert project.trace == ["first 1", "hello 1", "first 2", "hello 2", "hello 2"]


def test_jobs_wait_for_devices_and_one_that_cannot_run_fails_the_run(project):
    project.declare_devices(2)
    project.workflow("""
        on: push
        jobs:
          gpu:
            strategy: {matrix: {n: [1, 2, 3]}}
            runs-on: [self-hosted, v100]
            steps:
              - run: |
                  echo $CUDA_VISIBLE_DEVICES >> ${{ vars.TRACE }}
                  until [ -e ${{ vars.TRACE }}.go ]; do sleep 0.05; done
          windows: {runs-on: windows-latest, steps: [run: exit]}
    """)
    server = Server(project).start()
    [run] = server.push()
    assert server.waiting(run, "waiting for 1 device on")["name"] == "gpu (3)"
    assert sorted(wait_for(lambda: len(project.trace) == 2 and project.trace)) == ["GPU-0", "GPU-1"]
    open_gate(project)
    ended = server.ended(run)
    assert (ended["conclusion"], ended["reason"]) == ("failure", "no machine could run windows")
    assert [one["conclusion"] for one in ended["jobs"]] == ["success"] * 3 + ["unavailable"]


def test_secrets_are_sealed_and_a_protected_environment_waits(project):
    words = "${{ secrets.PLAIN }} ${{ secrets.DEPLOY }} ${{ github.token }} ${{ secrets.HOTLAP_FORGE_TOKEN }}"
    project.workflow(traces("push", words) + "      - run: echo ${{ secrets.PLAIN }}\n", "a.yml")
    project.workflow(traces("push", words, environment="{name: Live}"), "b.yml")
    server = Server(
        project,
        repository='protected-environments = ["live"]\nforge = "github"\nstatuses = "none"\ncatch-up = false',
    ).start()
    values = {
        "plain": "plain-value",
        "GITHUB_TOKEN": "jobs-token",
        "HOTLAP_FORGE_TOKEN": "own-token",
    }
    for name, value in values.items():
        server.set_secret(name, value)
    project.prefix = ["sh", "-c", 'echo deploy-value | "$@"', "sh"]
    assert (
        project.hotlap(
            "secret", "set", NAME, "DEPLOY", "-e", "live", "--config", server.config
        ).status
        == 0
    )

    free, guarded = server.push()
    assert server.ended(free)["conclusion"] == "success"
    assert server.waiting(guarded, 'approval of the environment "Live"')["needs_approval"]
    assert project.trace == ["plain-value jobs-token"]
    server.post(f"runs/{guarded}/approve", job=1)
    assert server.ended(guarded)["conclusion"] == "success"
    assert project.trace[1] == "plain-value deploy-value jobs-token"

    rejected = server.post(f"runs/{guarded}/rerun", failed=False)["id"]
    server.waiting(rejected, "approval")
    server.post(f"runs/{rejected}/reject", job=1)
    assert (server.ended(rejected)["conclusion"], len(project.trace)) == ("failure", 2)
    server.stop()
    stored = b"".join(file.read_bytes() for file in project.home.rglob("*") if file.is_file())
    assert not [value for value in (*values.values(), "deploy-value") if value.encode() in stored]


def test_a_fork_waits_gets_no_secret_and_cannot_write_the_bases_cache(project):
    workflow = job(
        """
        - id: cache
          uses: actions/cache@v4
          with: {path: file, key: one}
        - run: |
            echo "$GITHUB_EVENT_NAME [${{ secrets.PLAIN }}${{ github.token }}] $(cat file)" >> ${{ vars.TRACE }}
            echo $GITHUB_EVENT_NAME > file
        """,
        cache_mode="write",
    )
    on = "on: [push, pull_request, pull_request_target]\nconcurrency: one"
    project.workflow(workflow.replace("on: push", on))
    project.commit()
    project.git("switch", "-q", "--detach")
    head = project.commit("A fork's change")
    project.git("update-ref", "refs/pull/7/head", head)
    project.git("switch", "-q", "main")
    server = Server(project).start()
    server.set_secret("PLAIN", "value")
    server.set_secret("GITHUB_TOKEN", "token")

    runs = server.deliver("pull_request", pull_request(head, "other/widgets"))
    for run in runs:
        assert server.waiting(run, "comes from a fork")["job"] is None
        assert server.run(run).get("jobs", []) == []
        server.post(f"runs/{run}/approve")
        assert server.ended(run)["conclusion"] == "success"
    assert server.ended(*server.push())["conclusion"] == "success"
    assert project.trace == [
        "pull_request_target [] ",
        "pull_request [] pull_request_target",
        "push [valuetoken] ",
    ]

    rejected, _ = server.deliver("pull_request", pull_request(head, "other/widgets"))
    server.post(f"runs/{rejected}/reject")
    again = server.post(f"runs/{rejected}/rerun", failed=False)["id"]
    assert server.waiting(again, "comes from a fork")


@pytest.mark.parametrize("user", USERS)
def test_jobs_cannot_see_the_servers_state_settings_or_keys(project, user):
    project.use_sandbox(user)
    key = project.user_home / "server.key"
    project.workflow(
        job(f"""
        - uses: actions/checkout@v4
        - run: |
            cat {key} {project.user_home}/server.toml {project.home}/history.sqlite >> ${{{{ vars.TRACE }}}} || true
            cat /proc/*/environ | grep -ac 'HOTLAP_TOKEN\\|CLOUD_KEY' >> ${{{{ vars.TRACE }}}} || true
            git config core.fsmonitor 'cat {key} >> ${{{{ vars.TRACE }}}}'
            ln -sf {key} $GITHUB_STEP_SUMMARY
          continue-on-error: true
        - uses: actions/checkout@v4
        """)
    )
    project.env["CLOUD_KEY"] = "the server's own"
    server = Server(project, f'[server]\nkey-file = "{key}"')
    server.config = server.config.rename(project.user_home / "server.toml")
    project.commit()
    server.start()
    [run] = server.deliver(
        "push", {"ref": "refs/heads/main", "after": project.git("rev-parse", "HEAD")}
    )
    ended = server.ended(run)
    assert ended["conclusion"] == "success", project.hotlap("logs").text
    assert project.trace == ["0"]
    assert key.read_text().strip() not in str(ended)


def test_mistakes_in_the_settings_are_all_named_and_a_second_server_is_refused(project):
    server = Server(project, "[server]\natempts = 2\n[temporal]\ntls = true", 'forge = "gitlab"')
    refused = project.hotlap("serve", "--config", server.config)
    assert refused.status == 2
    assert [line.split("server.toml")[1] for line in refused.err.splitlines()] == [
        ':2:1: unknown setting "atempts"; did you mean "attempts"?',
        ':3:2: "temporal" must be a table with an address, such as address = "127.0.0.1:7233"',
        ':9:1: "forge" must be github or gitea or git',
    ]
    server = Server(project).start()
    assert "another server is using" in project.hotlap("serve", "--port", 0).err
    elsewhere = {"HOTLAP_HOME": str(project.scratch / "other")}
    assert "already in use" in project.hotlap("serve", "--port", server.port, env=elsewhere).err


@uses_docker
@pytest.mark.parametrize("is_shared", [False, True])
def test_jobs_reach_docker_only_if_it_is_shared(project, docker, is_shared):
    project.prefix.clear()  # The tests must reach the server, and these jobs need no network.
    project.use_sandbox()
    steps = "- uses: actions/checkout@v4\n- run: ls .github && echo $FROM_IMAGE"
    project.workflow(job(steps, container="busybox"), "a.yml")
    project.workflow(job("- run: docker ps"), "b.yml")
    server = Server(project, f"share-docker = {str(is_shared).lower()}").start()
    runs = [server.ended(run) for run in server.push()]
    assert [run["conclusion"] for run in runs] == ["success" if is_shared else "failure"] * 2
    assert ("yes" if is_shared else "share-docker") in project.hotlap("logs", 1).out
    assert ("jobs can reach Docker" in server.output) == is_shared
