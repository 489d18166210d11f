"""A state folder that a release wrote opens whole after an upgrade to the present code."""

import contextlib
import os
import pty
import socket
import subprocess
import tarfile
from dataclasses import dataclass

import httpx
import pytest
import zstandard

from hotlap.store.database import Database
from hotlap.store.files.caches import cache_file
from tests.project import job, needs, processes_with, wait_for
from tests.release.facts import assert_kept, numbered
from tests.release.installation import PRESENT, Installation
from tests.release.sample import (
    SECRET,
    break_a_green_job,
    import_benchmark_history,
    mend,
    run_sample,
    write_sample,
)
from tests.server.serving import NAME, Server

pytestmark = pytest.mark.xdist_group("release-state")

WITH_SECRET = ("-s", f"TOKEN={SECRET}")
# Each question, and words that show its answer to be about what was stored.
QUESTIONS = {
    "runs": "failure",
    "show 1": "Mind this",
    "logs 1": "No module named 'widgets' (***)",
    "logs 1 --failed": "No module named",
    "why 1": "import",
    "why 3": "six",
    "artifacts 1": "wheel",
    "tests flaky": "test_conv",
    "tests slow": "test_add",
    "tests history test_sum": "wrong",
    "bench compare 1 ../again --all": "mlp",
    "bench changes": "abs_latency",
    "assert size source.txt --max-growth 1%": '"baseline": 4',
}


@dataclass
class Upgraded:
    project: Installation
    before: dict  # The release's answers to the questions.
    after: dict


def ask(project):
    return {question: project.hotlap(*question.split(), "--json") for question in QUESTIONS}


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("local"), release) as project:
        write_sample(project)
        import_benchmark_history(project)
        run_sample(project)
        break_a_green_job(project)
        project.succeed("bench", "run", "suite.toml", "--no-history", "-o", "../again")
        project.write("source.txt", "edited\n")
        before = ask(project)
        project.install(PRESENT)
        mend(project)
        yield Upgraded(project, before, ask(project))


@pytest.fixture
def project(upgraded):
    upgraded.project.trace_file.write_text("")
    return upgraded.project


def checked(part, source):
    return f"check {part} {source} workflow given 42 failure 1.2 hello with-{SECRET} tool layer"


def restored(project, keys):
    """The file of each cache. `keys` are by path."""
    steps = "".join(
        f"- uses: actions/cache/restore@v4\n  with: {{key: {key}, path: {path}, fail-on-cache-miss: true}}\n"
        f'- run: cat {path}/file >> "$TRACE"\n'
        for path, key in keys.items()
    )
    file = project.write("../restore.yml", job(steps))
    project.trace_file.write_text("")
    return project.run("-W", file).trace


def stored(project, key):
    """The file of a cache that no fresh run would find, as a resumed job saved it."""
    with contextlib.closing(Database(project.home)) as database:
        archive = cache_file(database, database.value("SELECT id FROM caches WHERE key = ?", key))
    with zstandard.open(archive) as data, tarfile.open(fileobj=data, mode="r|") as tar:
        [text] = (tar.extractfile(one).read().decode() for one in tar if one.isfile())
    return text.strip()


@pytest.mark.parametrize("question", QUESTIONS)
def test_history_gives_the_same_answers(upgraded, question):
    before, after = upgraded.before[question], upgraded.after[question]
    assert QUESTIONS[question] in before.out, before.text
    assert after.status == before.status, after.text
    assert_kept(numbered(before.json), numbered(after.json))


def test_an_artifact_unpacks(project, tmp_path):
    project.succeed("artifacts", "1", "wheel", "-o", tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("file")] == ["made by attempt 1\n"]


def test_a_cache_is_hit(project):
    assert restored(project, {"built": "built-1"}) == ["made by attempt 1"]


def test_an_environment_report_is_compared(project):
    [comparison] = project.succeed("env", "--diff", "1", "--json").json["comparisons"]
    assert (comparison["against"], comparison["differences"]) == ("run 1, job build", [])
    assert "python" not in comparison["not_compared"]


def test_a_run_is_repeated_on_its_own_commit(project):
    trace = project.succeed("rerun", "1", *WITH_SECRET).trace
    assert sorted(trace[:-1]) == [
        *("build old", f"called {SECRET}", checked("fails", "old"), checked("passes", "old")),
        *("prepare fails", "prepare passes"),
    ]
    assert trace[-1] == f"publish 42 made by attempt {project.last_run()['attempt']}"


def test_only_the_failed_job_is_repeated(project):
    trace = project.succeed("rerun", "1", "--failed", *WITH_SECRET).trace
    assert trace == ["prepare fails", checked("fails", "old"), "publish 42 made by attempt 1"]


def test_a_kept_job_takes_a_shell_and_then_resumes(project):
    script = 'echo "$SEEN $EXPORTED $(tool) $(cat ~/installed outer/file)"; echo shell > outer/file'
    shell = project.succeed("shell", "1", *WITH_SECRET, "-c", script)
    assert shell.out == f"given 42 failure 1.2 hello with-{SECRET} tool layer\nouter\n"

    trace = project.succeed("rerun", "1", "--from-step", *WITH_SECRET).trace
    assert trace == [checked("fails", "edited"), "publish 42 made by attempt 1"]
    # The release's two post steps were pending, one of them in a composite action.
    assert [stored(project, key) for key in ("fails-1", "inner-fails-1")] == ["shell", "inner"]


@needs("node")
def test_a_fetched_actions_state_matcher_and_post_step_resume_offline(release, tmp_path):
    steps = """
        - uses: actions/checkout@v4
        - uses: example/action@v1
          with: {word: "${{ secrets.FILED }}"}
        - run: |
            [ -e "$TRACE.mended" ]
            echo "BAD: matched"; cat uncommitted >> "$TRACE"
    """
    main = """
        const {appendFileSync, writeFileSync} = require("fs"), {env} = process
        const pattern = [{regexp: "^BAD: (.*)$", message: 1}], file = `${env.RUNNER_TEMP}/m.json`
        writeFileSync(file, JSON.stringify({problemMatcher: [{owner: "own", pattern}]}))
        console.log(`::add-matcher::${file}`)
        appendFileSync(env.GITHUB_STATE, "kept=state\\n")
    """
    post = """
        const {env} = process
        require("fs").appendFileSync(env.TRACE, `post ${env.STATE_kept} ${env.INPUT_WORD}\\n`)
    """
    with Installation(tmp_path, release) as project:
        action = project.on_github("example/action")
        action.write("main.js", main)
        action.write("post.js", post)
        action.write(
            "action.yml",
            "{name: A, description: B, inputs: {word: {description: C}},"
            " runs: {using: node20, main: main.js, post: post.js}}",
        )
        action.git("tag", "v1", action.commit())
        project.commit()
        project.write("uncommitted", "snapshot\n")
        project.write(".secrets", "FILED=from-a-file")
        project.run_steps(steps, status=1)

        project.install(PRESENT)
        mend(project)
        action.root.rename(tmp_path / "gone")
        project.trace_file.write_text("")
        expected = ["snapshot", "post state from-a-file"]
        resumed = project.succeed("rerun", "--from-step", "--json")
        assert resumed.trace == expected
        [record] = resumed.json["runs"][0]["jobs"]
        assert record["resumed_at"]
        assert [one["message"] for one in record["steps"][2]["annotations"]] == ["matched"]
        assert project.run("--offline").trace == expected


def test_consent_to_a_repositorys_settings_is_remembered(release, tmp_path):
    with Installation(tmp_path, release) as project:
        project.write("hotlap.toml", 'pass-env = ["ASKED"]')
        project.workflow(job('- run: echo "[$ASKED]" >> "$TRACE"'))
        project.env["ASKED"] = "passed"
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n")
        asking = [*project.command, "run", "--env", f"TRACE={project.trace_file}"]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        subprocess.run(asking, cwd=project.root, env=project.env, check=True, **streams)
        os.close(keyboard)
        os.close(terminal)

        project.install(PRESENT)
        assert project.run().trace == ["[passed]"]


GATED = """
    on: push
    concurrency: ${{ github.ref }}
    env:
      TRACE: ${{ vars.TRACE }}
    jobs:
      first:
        runs-on: self-hosted
        outputs: {word: "${{ steps.a.outputs.word }}"}
        steps:
          - id: a
            run: |
              echo word=hello >> "$GITHUB_OUTPUT"
              echo "first $GITHUB_RUN_ID" | tee file -a "$TRACE"
              echo '<testsuite><testcase name="t"><failure/></testcase></testsuite>' > junit.xml
              hotlap tests import junit.xml
          - uses: actions/upload-artifact@v4
            with: {name: one, path: file}
          - run: mv file cached
          - uses: actions/cache/save@v4
            with: {key: "${{ github.run_id }}", path: cached}
      second:
        needs: first
        runs-on: self-hosted
        strategy:
          matrix:
            part: [only]
        steps:
          - uses: actions/checkout@v4
          - uses: actions/download-artifact@v4
            with: {name: one}
          - uses: actions/cache/restore@v4
            with: {key: "${{ github.run_id }}", path: cached}
          - run: |
              echo second ${{ matrix.part }} ${{ needs.first.outputs.word }} ${{ secrets.KEY }} $(cat source.txt file cached) >> "$TRACE"
              until [ -e "$TRACE.go" ]; do sleep 0.05; done
"""
DEPLOYS = """
    on:
      workflow_dispatch:
        inputs:
          size: {type: number}
    jobs:
      deploy:
        runs-on: self-hosted
        environment: live
        steps:
          - run: echo "deployed ${{ inputs.size }} with ${{ secrets.KEY == 'for-live' }}"
"""
GROUP = 'concurrency group "refs/heads/main"'
STORED = ("runs/1/jobs/1", "runs/1/artifacts", "runs/1/tests", "deliveries")


def second(run):
    return f"second only hello sealed commit-{run} first {run} first {run}"


def leave_two_runs_unfinished(server):
    """Run 1 is in its second job, and run 2 is queued behind it."""
    server.project.workflow(GATED)
    server.set_secret("KEY", "sealed")
    for run in (1, 2):
        server.project.write("source.txt", f"commit-{run}\n")
        assert server.push() == [run]
    wait_for(lambda: second(1) in server.project.trace)
    server.waiting(2, GROUP)


def finish_both_runs(server):
    server.waiting(2, GROUP)
    server.project.trace_file.with_suffix(".go").touch()
    assert [server.ended(run)["conclusion"] for run in (1, 2)] == ["success"] * 2


def log(server, run):
    return server.http.get(f"/api/v1/runs/{run}/jobs/1/log").raise_for_status().text


def dispatch(server, size):
    wanted = {"repository": NAME, "workflow": "deploy.yml", "inputs": {"size": size}}
    run = server.post("dispatches", **wanted)["id"]
    server.waiting(run, "approv")
    return run


@dataclass
class Restarted:
    server: Server
    before: dict  # The release's answers for what is STORED.
    after: dict
    token: str
    cookies: dict
    rejected: int
    undecided: int


@pytest.fixture(scope="module")
def restarted(release, tmp_path_factory):
    repository = 'forge = "github"\nstatuses = "none"\nprotected-environments = ["live"]'
    with Installation(tmp_path_factory.mktemp("server"), release) as project:
        project.workflow(DEPLOYS, "deploy.yml")
        server = Server(project, repository=repository).start()
        leave_two_runs_unfinished(server)
        server.set_secret("KEY", "for-live", "live")
        server.post(f"runs/{(rejected := dispatch(server, '3'))}/reject", job=1)
        server.ended(rejected)
        undecided = dispatch(server, "4")
        token = project.succeed("token", "create", "reader").out.strip()
        signed_in = httpx.post(f"{server.url}/sign-in", data={"token": token}, trust_env=False)
        before = {path: server.get(path) for path in STORED}
        server.stop()
        wait_for(lambda: not processes_with(str(project.home / "work")))

        project.install(PRESENT)
        server.start()
        after = {path: server.get(path) for path in STORED}
        yield Restarted(server, before, after, token, dict(signed_in.cookies), rejected, undecided)
        server.stop()


def test_a_servers_unfinished_runs_go_on_in_their_order(restarted):
    server = restarted.server
    wait_for(lambda: server.project.trace.count(second(1)) == 2)
    finish_both_runs(server)
    assert server.project.trace == ["first 1", second(1), second(1), "first 2", second(2)]
    assert "first 1" in log(server, 1)


@pytest.mark.parametrize("path", STORED)
def test_a_server_gives_the_same_answers(restarted, path):
    assert restarted.before[path]
    assert_kept(numbered(restarted.before[path]), numbered(restarted.after[path]))


def test_a_job_still_waits_for_approval_and_a_finished_run_is_repeated(restarted):
    server = restarted.server
    again = server.post(f"runs/{restarted.rejected}/rerun")["id"]
    for run, size in ((restarted.undecided, 4), (again, 3)):
        server.waiting(run, "approv")
        server.post(f"runs/{run}/approve", job=1)
        assert server.ended(run)["conclusion"] == "success"
        assert f"deployed {size} with true" in log(server, run)


def test_a_token_and_its_browser_session_keep_their_role(restarted):
    bearer = {"Authorization": f"Bearer {restarted.token}"}
    for credentials in ({"headers": bearer}, {"cookies": restarted.cookies}):
        with httpx.Client(base_url=restarted.server.url, trust_env=False, **credentials) as http:
            assert http.get("/api/v1/runs").status_code == 200
            assert http.get("/api/v1/tokens").status_code == 403


def test_the_releases_client_sends_a_run_to_the_present_server(restarted, release, tmp_path):
    steps = """
        - uses: actions/checkout@v4
        - run: echo "$(cat file) ${{ matrix.n }} $GIVEN ${{ secrets.SENT == 'sent' }}"
        - run: exit 1
          name: Left out
    """
    flags = (
        "-s",
        "SENT=sent",
        "--env",
        "GIVEN=given",
        "--matrix",
        "n:2",
        "--skip-step",
        "Left out",
    )
    with Installation(tmp_path, release) as client:
        client.commit()
        client.write("file", "uncommitted")
        env, strategy = restarted.server.client_env, "{matrix: {n: [1, 2]}}"
        outcome = client.run_steps(steps, "--remote", *flags, env=env, strategy=strategy)
    assert "uncommitted 2 given true" in outcome.out
    assert "uncommitted 1" not in outcome.out


@contextlib.contextmanager
def temporal(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    with (
        (folder / "temporal.log").open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@needs("temporal")
def test_the_releases_worker_goes_on_while_its_server_is_upgraded(release, tmp_path_factory):
    with (
        temporal(tmp_path_factory.mktemp("temporal")) as address,
        Installation(tmp_path_factory.mktemp("fleet"), release) as project,
        Installation(tmp_path_factory.mktemp("worker"), release) as worker,
    ):
        server = Server(project, f'[temporal]\naddress = "{address}"').start()
        token = server.post("tokens", name="old", role="worker")["token"]
        env = server.client_env | {"HOTLAP_TOKEN": token, "HOTLAP_SHARE": str(project.shared)}
        worker.start("worker", "--name", "old", env=env)
        leave_two_runs_unfinished(server)
        server.stop()

        project.install(PRESENT)
        finish_both_runs(server.start())
        assert project.trace == ["first 1", second(1), "first 2", second(2)]
        assert "first 2" in log(server, 2)
        assert len(server.get("runs/2/tests")) == 1
