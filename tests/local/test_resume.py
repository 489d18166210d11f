import base64

import pytest

from tests.project import USERS, job, needs, wait_for

SECRET = "correct-horse-battery"
STEPS = """
- uses: actions/checkout@v4
- uses: ./action
- {uses: actions/cache@v4, with: {path: built, key: k}}
- id: install
  run: |
    echo install >> "$TRACE"
    mkdir built "$HOME/bin"; echo "$PWD" > built/path; echo generated >> changed-by-job
    printf '#!/bin/sh\\necho tool' > "$HOME/bin/tool"; chmod +x "$HOME/bin/tool"; echo t > /tmp/t
    echo "$HOME/bin" >> "$GITHUB_PATH"; echo "out=output" >> "$GITHUB_OUTPUT"
    echo "AUTH=Bearer ${{ secrets.GITHUB_TOKEN }}" >> "$GITHUB_ENV"
    derived=$(echo devired | rev)-value; echo "::add-mask::$derived"; echo "DERIVED=$derived" >> "$GITHUB_ENV"
    sleep 600 > /dev/null 2>&1 &
- {uses: actions/upload-artifact@v4, with: {name: built, path: built}}
ADDED
- name: Test
  run: |
    echo "$(tool) $(cat /tmp/t) ${{ steps.install.outputs.out }} $AUTH $LEVEL ${DERIVED-lost} ${LATE-unset}" >> "$TRACE"
    echo LATE=set >> "$GITHUB_ENV"
    test "$(cat built/path)" = "$PWD" -a "$(git rev-parse HEAD)" = "$GITHUB_SHA"
    git config --get-regexp extraheader | grep -q basic
    echo $(cat changed-by-job) $(ls *.txt) >> "$TRACE"
    sh check
- {uses: actions/download-artifact@v4, with: {name: built, path: again}}
"""


def resume(project, *arguments, status=0):
    project.trace_file.write_text("")
    outcome = project.hotlap("rerun", "last", "--from-step", "--json", *arguments)
    assert outcome.status == status, outcome.text
    return outcome, outcome.json["runs"][0]


def kept_bytes(project):
    files = (path for path in project.home.rglob("*") if path.is_file() and not path.is_symlink())
    return b"".join(path.read_bytes() for path in files)


@needs("node")
@pytest.mark.parametrize("user", USERS)
def test_a_job_goes_on_at_its_failed_step_as_it_was_but_for_the_users_edits(project, user):
    project.use_sandbox(user)
    project.write("action/action.yml", "runs: {using: node20, main: main.js, post: post.js}")
    append = "require('fs').appendFileSync(process.env."
    project.write("action/main.js", append + "GITHUB_STATE, 'kept=state\\n')")
    project.write("action/post.js", append + "TRACE, `post ${process.env.STATE_kept}\\n`)")
    project.write("changed-by-job", "original\n")
    project.write("old.txt", "")
    project.write("check", "exit 1")
    project.commit()
    project.workflow(job(STEPS.replace("ADDED", ""), env="{LEVEL: 1}"))
    token = ("-s", f"GITHUB_TOKEN={SECRET}")
    assert "--from-step" in project.run(*token, status=1).out
    login = base64.b64encode(f"x-access-token:{SECRET}".encode())
    kept = kept_bytes(project)
    assert not [one for one in (SECRET.encode(), login, b"derived-value") if one in kept]

    assert "install" not in resume(project, *token, status=1)[0].trace
    project.write("check", "exit 0")
    project.write("new.txt", "")
    added = '- run: echo added >> "$TRACE"'
    project.workflow(job(STEPS.replace("ADDED", added), env="{LEVEL: 2}"))
    outcome, run = resume(project, *token)
    assert outcome.trace == [
        "added",
        f"tool t output Bearer {SECRET} 2 lost unset",
        "original generated new.txt old.txt",
        "post state",
    ]
    assert "Cache saved with key: k" in outcome.err
    assert any(note.endswith("left them: changed-by-job") for note in run["jobs"][0]["notes"])
    assert run["resumed"] and run["jobs"][0]["resumed_at"].startswith("Run echo added")
    assert not list(project.home.glob("runs/*/remains-*"))


def test_what_is_lost_is_named_and_an_edited_step_runs_again(project):
    steps = """
        - {id: server, background: true, run: 'echo server >> "$TRACE"; touch up; sleep 600'}
        - run: until [ -e up ]; do sleep 0.02; done; rm up; sleep 600 > /dev/null 2>&1 &
        - run: echo "VERSION" >> "$TRACE"; echo "::add-mask::hidden"; echo X=hidden >> "$GITHUB_ENV"
        - run: until [ -e up -o $GITHUB_RUN_ATTEMPT = 1 ]; do sleep 0.02; done; test $GITHUB_RUN_ATTEMPT = 2
        - {cancel: server}
        """
    project.run_steps(steps.replace("VERSION", "one"), status=1)
    project.workflow(job(steps.replace("VERSION", "two")))
    outcome, run = resume(project)
    assert sorted(outcome.trace) == ["server", "two"]
    notes = "\n".join(run["jobs"][0]["notes"])
    assert "not restored: the processes" in notes and "not restored: the variable X" in notes
    assert "Since green" not in project.run_steps("- run: exit 1", status=1).out


def test_jobs_that_had_one_path_take_turns_at_it(project):
    project.run_steps(
        '- run: echo "$PWD ${{ matrix.n }}" > mine\n'
        '- run: test "$(cat mine)" = "$PWD ${{ matrix.n }}" -a $GITHUB_RUN_ATTEMPT = 2',
        status=1,
        strategy="{fail-fast: false, matrix: {n: [1, 2, 3, 4, 5, 6]}, max-parallel: 1}",
    )
    workflow = project.root / ".github/workflows/w.yml"
    workflow.write_text(workflow.read_text().replace(", max-parallel: 1", ""))
    assert all(job["resumed_at"] for job in resume(project)[1]["jobs"])


def test_failed_jobs_stay_within_the_size_cap_and_go_before_the_history(project):
    project.env["HOTLAP_MAX_STATE_SIZE"] = "3MiB"
    steps = """
        - run: mkdir locked; head -c "$MIB"M /dev/zero > locked/file; chmod 500 locked
        - run: test $GITHUB_RUN_ATTEMPT = 2
        """
    for size, kept in ((2, ["1"]), (2, ["2"]), (4, [])):
        project.run_steps(steps, "--env", f"MIB={size}", status=1)
        assert [path.parent.name for path in project.home.glob("runs/*/remains-*")] == kept
    assert len(project.hotlap("runs", "--json").json) == 3
    assert not list(project.home.glob("dropped/*"))
    run = resume(project)[1]
    assert "resumed" not in run and "not resumed" in run["jobs"][0]["notes"][0]


def test_edits_reach_submodules_and_a_composite_actions_post_step_is_kept(project):
    library = project.on_github("example/library")
    library.write("value", "old\n")
    library.commit()
    project.git("submodule", "add", "-q", "https://github.com/example/library", "library")
    project.write("both", "original\n")
    project.write(
        "outer/action.yml",
        """
        inputs: {key: {}}
        runs:
          using: composite
          steps: [{uses: actions/cache@v4, with: {path: src/both, key: "${{ inputs.key }}"}}]
        """,
    )
    steps = """
        - {uses: actions/checkout@v4, with: {path: src, submodules: true}}
        - {uses: ./src/outer, with: {key: inner}}
        - run: echo job > src/both; touch -d 2001-01-01 src/outer/action.yml
        - run: |
            cat src/library/value src/both >> "$TRACE"; date -r src/outer/action.yml +%Y >> "$TRACE"
            grep new src/library/value
        """
    project.workflow(job(steps))
    project.commit()
    assert project.run(status=1).trace == ["old", "job", "2001"]
    project.write("library/value", "new\n")
    project.write("both", "user\n")
    outcome, run = resume(project)
    assert outcome.trace == ["new", "job", "2001"]
    assert "Cache saved with key: inner" in outcome.err
    assert "brought in your edits to src/both, src/library/value" in run["jobs"][0]["notes"]
    assert run["jobs"][0]["resumed_at"].startswith("Run echo job")


def test_a_step_that_is_removed_or_runs_again_takes_its_exports_with_it(project):
    removed = '- run: echo GONE=set >> "$GITHUB_ENV"; echo /gone >> "$GITHUB_PATH"\n'
    check = '- run: echo "${GONE-unset} $FLAGS $WAITED" $(echo $PATH | grep -Eo "/(kept|gone):") >> "$TRACE"; test ! -e bad\n'
    first = (
        '- {id: early, background: true, run: echo WAITED=yes >> "$GITHUB_ENV"}\n'
        "- {wait: early}\n"
        '- run: echo FLAGS=-g >> "$GITHUB_ENV"; echo /kept >> "$GITHUB_PATH"\n'
        "- {name: Lint, run: exit 1, continue-on-error: true}\n"
    )
    flag = '- run: echo "FLAGS=$FLAGS -O2" >> "$GITHUB_ENV"; touch bad\n'
    project.run_steps(first + removed + check + flag + check, status=1)

    project.workflow(job(first + check + flag.replace("-O2", "-O3") + check))
    outcome, run = resume(project, status=1)
    assert outcome.trace == ["unset -g -O3 yes /kept:"]
    notes = "\n".join(run["jobs"][0]["notes"])
    assert "removed or repeated steps" in notes and '"Lint" failed under' in notes

    project.workflow(job(first + check))  # The check that failed must not pass for its twin.
    assert resume(project, status=1)[0].trace == ["unset -g yes /kept:"]


def test_a_folder_outlasts_a_kill_an_attempt_that_never_reached_it_and_an_old_runs_number(project):
    steps = """
        - run: echo install >> "$TRACE"; touch built-${{ matrix.n }}
        - {uses: actions/upload-artifact@v4, with: {name: "${{ matrix.n }}", path: "built-*"}}
        - run: |
            test $GITHUB_RUN_ATTEMPT != 2 || { trap '' INT TERM; echo stuck >> "$TRACE"; sleep 600; }
            test $GITHUB_RUN_ATTEMPT = 4
        """
    strategy = "{fail-fast: false, max-parallel: 1, matrix: {n: [1, 2]}}"
    project.run_steps(steps, status=1, strategy=strategy)
    second = project.start("rerun", "1", "--from-step")
    wait_for(lambda: "stuck" in project.trace)
    second.terminate()
    wait_for(lambda: "cancelling" in second.output.with_suffix(".out").read_text())
    second.terminate()
    project.finish(second)

    project.hotlap("rerun", "1", "--from-step")
    assert project.hotlap("shell", "1", "a (2)", "-c", "ls").out == "built-2\n"
    last = project.hotlap("rerun", "1", "--from-step")
    assert last.status == 0 and "went on from run 3" in last.text
    assert last.trace == ["install", "install", "stuck"]
    assert len(project.hotlap("artifacts", "last", "--json").json) == 2


def test_a_step_that_is_passed_over_again_points_at_the_run_with_its_log(project):
    project.run_steps("- run: echo installed\n- run: exit 1", status=1)
    for _ in range(2):
        outcome, _ = resume(project, status=1)
        assert "Not run again; see run 1." in outcome.err


def test_a_job_with_a_new_id_says_why_it_starts_from_its_first_step(project):
    project.run_steps("- run: exit 1", status=1)
    project.workflow(job("- run: exit 0").replace("  a:", "  renamed:"))
    _, run = resume(project)
    assert run["jobs"][0]["notes"] == ["not resumed: run 1 has no job with its id and matrix"]
