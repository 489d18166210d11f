import json
import sqlite3

from tests.project import job

SECRET = "correct-horse-battery"


def rerun(project, *arguments, status=0):
    project.trace_file.write_text("")
    outcome = project.hotlap("rerun", *arguments)
    assert outcome.status == status, outcome.text
    return outcome


def test_a_rerun_has_the_same_source_event_inputs_and_options_whatever_changed_since(project):
    project.write("file", "committed\n")
    project.commit()
    project.write("file", "uncommitted\n")
    project.write("../env", f"FROM_FILE=first\nHEADER=Bearer {SECRET}\n")
    project.workflow(
        """
        on: {workflow_dispatch: {inputs: {size: {type: number}}}}
        jobs:
          a:
            runs-on: self-hosted
            strategy: {matrix: {n: [1, 2]}}
            steps:
              - uses: actions/checkout@v4
              - run: |
                  echo "$(cat file) $(git rev-parse HEAD) $GITHUB_SHA $GITHUB_REF $GITHUB_RUN_ID" >> "$TRACE"
                  echo "${{ inputs.size }} ${{ matrix.n }} ${{ vars.V }} $FROM_FILE $HEADER" >> "$TRACE"
                  echo "attempt $GITHUB_RUN_ATTEMPT ${{ secrets.KEY }}" >> "$TRACE"
        """
    )
    options = ("--input", "size=3", "--matrix", "n:2", "--var", "V=v", "--env-file", "../env")
    first = project.run("workflow_dispatch", *options, "-s", f"KEY={SECRET}").trace
    assert first[0].startswith("uncommitted") and first[1] == f"3 2 v first Bearer {SECRET}"
    kept = (path.read_bytes() for path in project.home.rglob("*") if path.is_file())
    assert not any(SECRET.encode() in data for data in kept)
    (project.home / "runs/1/inputs/marker").write_text("frozen")
    project.write("file", "later\n")
    project.write("../env", "FROM_FILE=second\n")
    project.workflow("broken: [")
    project.git("checkout", "-qb", "other")

    assert "-s KEY" in rerun(project, "1", status=2).err
    again = rerun(project, "1", "-s", f"KEY={SECRET}", "--json")
    assert again.trace == [*first[:2], f"attempt 2 {SECRET}"]
    run = again.json["runs"][0]
    assert (run["id"], run["number"], run["attempt"], run["repeats"]) == (2, 1, 2, 1)
    assert (project.home / "runs/2/inputs/marker").read_text() == "frozen"
    assert rerun(project, "1", "-s", "KEY=new-key").trace[1:] == [
        "3 2 v first Bearer new-key",
        "attempt 3 new-key",
    ]
    assert "no job of run 1 failed" in rerun(project, "1", "--failed", status=2).err


def test_failed_repeats_only_failures_and_what_follows_them(project):
    project.workflow(
        """
        on: workflow_call
        jobs:
          inner: {runs-on: self-hosted, steps: [run: echo inner >> "$TRACE"]}
        """,
        "called.yml",
    )
    project.workflow(
        """
        on: push
        jobs:
          build:
            runs-on: self-hosted
            outputs: {id: "${{ steps.up.outputs.artifact-id }}"}
            steps:
              - run: echo build | tee wheel >> "$TRACE"; echo "::warning::old news"
              - id: up
                uses: actions/upload-artifact@v4
                with: {name: "wheel-${{ github.run_id }}", path: wheel}
          test:
            needs: build
            runs-on: self-hosted
            strategy: {fail-fast: false, matrix: {n: [1, 2]}}
            steps:
              - uses: actions/download-artifact@v4
                with: {artifact-ids: "${{ needs.build.outputs.id }}", merge-multiple: true}
              - {uses: actions/download-artifact@v4, with: {name: "wheel-${{ github.run_id }}"}}
              - {uses: actions/upload-artifact@v4, with: {name: "log-${{ matrix.n }}", path: wheel}}
              - run: |
                  echo "test ${{ matrix.n }} of $(cat wheel)" >> "$TRACE"
                  test ${{ matrix.n }} = 1 -o $GITHUB_RUN_ATTEMPT = 3
          never: {needs: test, if: false, runs-on: self-hosted, steps: [run: exit 1]}
          report: {needs: never, if: always(), uses: ./.github/workflows/called.yml}
        """
    )
    project.run(status=1)
    assert rerun(project, "1", "--failed", status=1).trace == ["test 2 of build", "inner"]
    last = rerun(project, "2", "--failed", "--json")
    assert last.trace == ["test 2 of build", "inner"]
    jobs = {job["name"]: job for job in last.json["runs"][0]["jobs"]}
    assert {name for name, job in jobs.items() if job["kept_from"] == 1} == {"build", "test (1)"}
    assert jobs["build"]["steps"][0]["annotations"][0]["message"] == "old news"
    with sqlite3.connect(project.home / "history.sqlite") as database:
        names = database.execute("SELECT name FROM artifacts WHERE run = 3").fetchall()
    database.close()
    assert sorted(names) == [("log-1",), ("log-2",), ("wheel-1",)]
    assert "old news" in project.hotlap("logs", "3").out


def test_a_run_that_cannot_be_repeated_says_why(project):
    project.workflow(job("- run: exit 1"))
    project.commit()
    project.run(status=1)
    project.git("commit", "-q", "--amend", "-m", "Reword")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    assert "no longer whole" in rerun(project, "1", status=2).err
    recipe = project.home / "runs/1/recipe.json"
    recipe.write_text(json.dumps({"options": 1}))
    assert "another version of Hotlap" in rerun(project, "1", status=2).err
    recipe.unlink()
    assert "server" in rerun(project, "1", status=2).err


def test_a_rerun_that_fails_again_says_if_it_lacks_the_users_changes(project):
    project.write("file", "uncommitted")
    project.run_steps("- run: exit 1", status=1)
    assert "without your changes" not in rerun(project, "1", "--failed", status=1).out
    project.write("file", "mended")
    said = rerun(project, "2", "--failed", status=1).out
    assert "run 2's source, without your changes since; `hotlap rerun 3 --from-step`" in said


def test_flags_are_added_to_a_runs_own_and_stay_for_its_next_attempt(project):
    project.use_sandbox()
    project.write("../env", "B=file\nC=file\n")
    project.workflow(
        """
        on: {workflow_dispatch: {inputs: {size: {type: number}, kind: {default: same}}}}
        jobs:
          a:
            runs-on: self-hosted
            steps:
              - run: echo install >> "$TRACE"
              - {name: Upload, run: exit 1}
              - run: |
                  echo "$A $B $C ${{ vars.V }} ${{ inputs.size }} ${{ inputs.kind }}" >> "$TRACE"
                  echo written > "${OUT:?}/file"; test $GITHUB_RUN_ATTEMPT = 3
        """
    )
    out = project.scratch / "out"
    project.run("workflow_dispatch", "--env", "A=own", "--env", "B=own", status=1)
    flags = ("--skip-step", "Upload", "--env-file", "../env", "--env", "C=flag", "--var", "v=var")
    first = rerun(project, "--from-step", *flags, "--input", "size=3", status=1)
    assert first.trace == ["own file flag var 3 same"]
    assert "has not seen the new flags" in first.out
    second = rerun(project, "--from-step", "--share", "../out", "--env", f"OUT={out}")
    assert second.trace == first.trace and (out / "file").read_text() == "written\n"

    for arguments, message in (
        (["--ref", "other"], "--ref cannot change a rerun"),
        (["--input", "sise=1"], 'did you mean "size"'),
        (["--input", "size=big"], "pass a number"),
        (["-j", "b"], 'has no job "b"'),
        (["--secret-file", "missing"], "missing"),
    ):
        assert message in rerun(project, *arguments, status=2).err
