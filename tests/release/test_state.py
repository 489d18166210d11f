"""A state folder that a release wrote opens whole after an upgrade to the present code."""

from dataclasses import dataclass

import pytest

from tests.project import job, processes_with, wait_for
from tests.release.facts import assert_kept, numbered
from tests.release.installation import PRESENT, Installation
from tests.release.sample import SECRET, mend, run_sample, write_sample
from tests.server.serving import Server

pytestmark = pytest.mark.xdist_group("release-state")

WITH_SECRET = ("-s", f"TOKEN={SECRET}")
# Each question, and words that show its answer to be about what was stored.
QUESTIONS = {
    "runs": "failure",
    "show 1": "Mind this",
    "logs 1": "No module named 'widgets' (***)",
    "logs 1 --failed": "No module named",
    "why 1": "import",
    "artifacts 1": "wheel",
    "tests flaky": "test_conv",
    "tests slow": "test_add",
    "tests history test_sum": "wrong",
    "bench compare 1 ../again --all": "mlp",
    "bench changes": "abs_latency",
    "assert size source.txt --max-growth 1%": "source.txt",
}


@dataclass
class Upgraded:
    project: Installation
    before: dict  # The release's answers to the questions.
    after: dict


def import_benchmark_history(project):
    """Six commits, of which the fourth is slower."""
    for number, milliseconds in enumerate((5, 5, 5, 10, 10, 10)):
        rows = f"name,abs_latency\nencoder,{milliseconds + number / 100}\n"
        file = project.write("../measured.csv", rows)
        project.succeed("bench", "import", file, "--commit", project.commit(), "--branch", "main")


def ask(project):
    return {question: project.hotlap(*question.split(), "--json") for question in QUESTIONS}


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("local"), release) as project:
        write_sample(project)
        import_benchmark_history(project)
        run_sample(project)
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
    """The files in those caches, by their paths."""
    steps = "".join(
        f"- uses: actions/cache/restore@v4\n  with: {{key: {key}, path: {path}, fail-on-cache-miss: true}}\n"
        f'- run: cat {path}/file >> "$TRACE"\n'
        for path, key in keys.items()
    )
    file = project.write("../restore.yml", job(steps))
    project.trace_file.write_text("")
    return project.run("-W", file).trace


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
    assert restored(project, {"outer": "fails-1", "inner": "inner-fails-1"}) == ["shell", "inner"]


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
          - uses: actions/upload-artifact@v4
            with: {name: one, path: file}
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
          - run: |
              echo "second ${{ matrix.part }} ${{ needs.first.outputs.word }} ${{ secrets.KEY }} $(cat source.txt) $(cat file)" >> "$TRACE"
              until [ -e "$TRACE.go" ]; do sleep 0.05; done
"""


def second(run):
    return f"second only hello sealed commit-{run} first {run}"


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    """The release was stopped with run 1 half done and run 2 queued behind it."""
    with Installation(tmp_path_factory.mktemp("server"), release) as project:
        project.workflow(GATED)
        server = Server(project).start()
        server.set_secret("KEY", "sealed")
        server.reader = server.post("tokens", name="reader", role="read")["token"]
        for run in (1, 2):
            project.write("source.txt", f"commit-{run}")
            assert server.push() == [run]
        wait_for(lambda: second(1) in project.trace)
        server.waiting(2, 'concurrency group "refs/heads/main"')
        server.stop()
        wait_for(lambda: not processes_with(str(project.home / "work")))

        project.install(PRESENT)
        yield server.start()
        server.stop()


def test_a_servers_unfinished_runs_go_on_in_their_order(server):
    project = server.project
    wait_for(lambda: project.trace.count(second(1)) == 2)
    server.waiting(2, 'concurrency group "refs/heads/main"')
    project.trace_file.with_suffix(".go").touch()

    assert [server.ended(run)["conclusion"] for run in (1, 2)] == ["success"] * 2
    assert project.trace == ["first 1", second(1), second(1), "first 2", second(2)]
    assert "first 1" in server.http.get("/api/v1/runs/1/jobs/1/log").text


def test_a_token_keeps_its_role(server):
    headers = {"Authorization": f"Bearer {server.reader}"}
    assert server.http.get("/api/v1/runs", headers=headers).status_code == 200
    assert server.http.get("/api/v1/tokens", headers=headers).status_code == 403
