"""Choosing jobs with -j and --matrix, and what is said when the choice is mistaken."""

import pytest

WORKFLOW = """
    on: push
    jobs:
      build:
        runs-on: self-hosted
        outputs: {versions: '["3.11", "3.12"]'}
        steps: [run: echo build >> "$TRACE"]
      test:
        needs: build
        runs-on: self-hosted
        strategy: {matrix: {python-version: VERSIONS}}
        steps: [run: echo test >> "$TRACE"]
"""
WRITTEN = WORKFLOW.replace("VERSIONS", '["3.11", "3.12"]')
COMPUTED = WORKFLOW.replace("VERSIONS", '"${{ fromJSON(needs.build.outputs.versions) }}"')
NO_MATCH = "--matrix matches none of its combinations, in which python-version is 3.11 or 3.12"
either_matrix = pytest.mark.parametrize("text", [WRITTEN, COMPUTED], ids=["written", "computed"])


@either_matrix
def test_a_run_is_not_green_without_the_job_that_it_was_for(project, text):
    project.workflow(text)
    assert NO_MATCH in project.run("-j", "test", "--matrix", "python-version:3.13", status=1).out
    assert "success, partial" in project.run("--matrix", "python-version:3.13").out


def test_a_value_that_no_combination_has_is_named_before_any_job_starts(project):
    project.workflow(WRITTEN)
    options = ("--matrix", "python-version:3.13", "--matrix", "other:1")
    assert f"Warning: test will not run: {NO_MATCH}\n" in project.run(*options).err
    (workflow,) = project.hotlap("plan", "--json", *options).json["workflows"]
    assert [one["unavailable"] for one in workflow["jobs"]] == [None, NO_MATCH]


@either_matrix
def test_a_key_that_no_matrix_has_is_named_before_any_job_starts(project, text):
    project.workflow(text)
    outcome = project.run("--matrix", "python:3.12")
    assert outcome.trace == ["build", "test", "test"]
    assert (
        'no effect for "python", a key of no matrix; did you mean "python-version"' in outcome.err
    )


def test_any_key_may_be_in_a_matrix_that_is_computed_whole(project):
    whole = """'${{ fromJSON(format(''{{"n": {0}}}'', needs.build.outputs.versions)) }}'"""
    project.workflow(WORKFLOW.replace("{python-version: VERSIONS}", whole))
    outcome = project.run("--matrix", "n:3.12")
    assert outcome.trace == ["build", "test"] and "no effect" not in outcome.text


def test_the_name_of_one_combination_leads_to_the_flags_that_choose_it(project):
    project.workflow(WRITTEN)
    assert "use -j test, and --matrix" in project.run("-j", "test (3.12)", status=2).err


def test_the_plan_marks_jobs_that_will_be_skipped_whatever_happens(project):
    project.workflow(
        """
        on: push
        jobs:
          publish:
            if: startsWith(github.ref, 'refs/tags/')
            runs-on: self-hosted
            steps: [uses: example/publish@v1]
          report:
            needs: publish
            if: failure()
            runs-on: self-hosted
            steps: [uses: example/report@v1]
          maybe:
            needs: publish
            if: needs.publish.outputs.go
            runs-on: self-hosted
            steps: [run: x]
        """
    )
    (workflow,) = project.hotlap("plan", "--json").json["workflows"]
    skipped = "skipped, as its condition is false: startsWith(github.ref, 'refs/tags/')"
    assert [one["notes"] for one in workflow["jobs"]] == [[skipped], [], []]
    assert [one["name"] for one in workflow["missing"]] == ["example/report@v1"]
