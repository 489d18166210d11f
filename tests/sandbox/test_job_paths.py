"""Where a sandboxed job sees its folder."""

import os
import sys
from pathlib import Path

import pytest

from hotlap.sandbox.inside.paths import resolve
from tests.project import USERS, job, mounts_over, wait_for

HOSTED = "/home/runner/work/widgets/widgets /home/runner/work/_temp /opt/hostedtoolcache"
REPORT = 'echo "$(pwd -P) $RUNNER_TEMP ${{ runner.tool_cache }}" >> "$TRACE"'
MEET = 'touch "$TRACE.$N"; until [ -e "$TRACE.1" -a -e "$TRACE.2" ]; do sleep 0.02; done'


@pytest.mark.parametrize("user", USERS)
def test_coverage_combines_the_data_of_two_shards(project, user):
    project.leave_unmeasured()
    project.use_sandbox(user)
    project.write("lib.py", "import sys\nif sys.argv[1] == '1':\n    one = 1\nelse:\n    two = 2\n")
    project.workflow(f"""
        on: push
        jobs:
          shard:
            runs-on: ubuntu-latest
            strategy: {{matrix: {{n: [1, 2]}}}}
            env: {{N: "${{{{ matrix.n }}}}"}}
            steps:
              - uses: actions/checkout@v4
              - run: |
                  {MEET}; {REPORT}
                  {sys.executable} -m coverage run --data-file="data.$N" lib.py "$N"
              - uses: actions/upload-artifact@v4
                with: {{name: "part-${{{{ matrix.n }}}}", path: data.*}}
          combine:
            needs: shard
            runs-on: ubuntu-latest
            steps:
              - uses: actions/checkout@v4
              - {{uses: actions/download-artifact@v4, with: {{merge-multiple: true}}}}
              - run: |
                  {sys.executable} -m coverage combine --data-file=all data.1 data.2
                  {sys.executable} -m coverage report --data-file=all --format=total >> "$TRACE"
    """)
    assert project.run("--concurrent-jobs", "2").trace == [HOSTED, HOSTED, "100"]


def with_home_of_runner(project, user, repository):
    """In a mount namespace, /home holds only `runner`, whose repository lies there."""
    if os.geteuid():
        pytest.skip("needs root")
    project.use_sandbox(user)
    project.user_home.joinpath(repository).mkdir(parents=True)
    project.user_home.joinpath("own").write_text("from home\n")
    project.env["HOME"] = "/home/runner"
    script = """
        mount -t tmpfs -o mode=755 tmpfs /home; mkdir /home/runner; mount --bind "$1" /home/runner
        mount --bind . "/home/runner/$2"; cd "/home/runner/$2"; shift 2; exec "$@"
    """
    project.prefix[:0] = ["unshare", "-m", "sh", "-ec", script, "sh", project.user_home, repository]


@mounts_over("/home")
@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize(
    ("repository", "work"),
    [
        ("src/widgets", "/home/runner/work"),
        ("work/clone", "/home/runner/work"),
        ("work/widgets/widgets", "/hotlap-1/work"),
    ],
)
def test_the_users_own_home_may_be_that_of_runner(project, user, repository, work):
    with_home_of_runner(project, user, repository)
    project.commit("First")
    project.commit("Second")
    outcome = project.run_steps("""
        - uses: actions/checkout@v4
        - run: |
            pwd -P >> "$TRACE"; cat ~/own >> "$TRACE"; touch ~/new "$RUNNER_TOOL_CACHE/new"
            git fetch -q --unshallow; git log --format=%s | tail -1 >> "$TRACE"
    """)
    assert outcome.trace == [f"{work}/widgets/widgets", "from home", "First"]
    assert {path.name for path in project.user_home.iterdir()} == {"own", Path(repository).parts[0]}


@pytest.mark.parametrize("user", USERS)
def test_the_runner_follows_a_jobs_absolute_links(project, user):
    project.use_sandbox(user)
    step = "{shell: sh, run: 'echo $GITHUB_ACTION_PATH >> $TRACE'}"
    project.write("real/action.yml", f"runs: {{using: composite, steps: [{step}]}}")
    outcome = project.run_steps("""
        - uses: actions/checkout@v4
          with: {path: "${{ github.workspace }}/sub"}
        - run: mv sub/real "$RUNNER_TEMP"; ln -s "$RUNNER_TEMP/real" linked
        - uses: ./linked
    """)
    assert outcome.trace == ["/home/runner/work/_temp/real"]


def test_links_are_resolved_as_the_job_would_resolve_them(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "absolute").symlink_to("/seen/a/b")
    (tmp_path / "a/relative").symlink_to("../absolute")
    (tmp_path / "loop").symlink_to("/seen/loop")
    paths = {"/seen": str(tmp_path)}
    assert resolve("/seen/a/relative/../missing/./", paths) == "/seen/a/missing"
    assert resolve("/seen/../..", paths) == "/"
    assert resolve("/seen/loop", paths) in ("/", "/seen")


def test_a_step_may_remove_the_tool_cache_to_free_space(project):
    project.use_sandbox("root")
    outcome = project.run_steps("""
        - run: sudo rm -rf /opt/hostedtoolcache
        - uses: astral-sh/setup-uv@v6
        - run: command -v uv >> "$TRACE"
    """)
    assert outcome.trace[0].startswith("/opt/hostedtoolcache/uv/")


@pytest.mark.parametrize("first", ["sandbox", "none"])
def test_a_shell_and_a_resume_keep_their_path_and_wait_for_no_other_job(project, first):
    project.use_sandbox()
    failing = """
        - run: echo "$PWD" > "$RUNNER_TEMP/made"
        - run: test -e "$TRACE.mended"; test "$(cat "$RUNNER_TEMP/made")" = "$(pwd -P)"
    """
    project.run_steps(failing, env={"HOTLAP_ISOLATION": first}, status=1)
    waiting = '- run: touch "$TRACE.began"; until [ -e "$TRACE.over" ]; do sleep 0.02; done'
    project.workflow(job(waiting), "other.yml")
    other = project.start_run("-W", ".github/workflows/other.yml")
    wait_for(Path(f"{project.trace_file}.began").exists)
    Path(f"{project.trace_file}.mended").touch()
    if first == "sandbox":
        assert project.hotlap("shell", "1", "-c", "pwd").out == HOSTED.split()[0] + "\n"
    resumed = project.hotlap("rerun", "1", "--from-step")
    assert resumed.status == 0 and "not re" not in resumed.text, resumed.text
    Path(f"{project.trace_file}.over").touch()
    assert project.finish(other).status == 0


def test_a_cache_that_was_saved_at_a_slots_path_is_restored(project):
    project.use_sandbox()
    cache = """
        - uses: actions/cache@v4
          with: {key: k, path: "~/kept\\n${{ runner.temp }}/kept\\nkept"}
    """
    files = '~/kept "$RUNNER_TEMP/kept" kept'
    project.run_steps(f"{cache}    - run: echo x | tee {files}", env={"HOTLAP_ISOLATION": "none"})
    (project.user_home / "kept").unlink()
    assert project.run_steps(f'{cache}    - run: cat {files} >> "$TRACE"').trace == ["x"] * 3
