INNER = """
    on:
      workflow_call:
        inputs:
          image: {type: string, required: true}
          count: {type: number}
          fast: {type: boolean, default: true}
        secrets: {inner: }
    jobs:
      a:
        runs-on: self-hosted
        steps:
          - run: |
              echo '${{ inputs.image }} ${{ toJSON(inputs.count) }} ${{ inputs.fast == true }}' \\
                '[${{ secrets.inner }}] [${{ secrets.OUTER }}]' "$GITHUB_EVENT_NAME" >> "$TRACE"
"""
FILE = ("-W", ".github/workflows/inner.yml")


def test_a_callable_workflow_runs_directly_with_typed_inputs(project):
    project.workflow(INNER, "inner.yml")
    assert project.run(*FILE, "--input", "image=x").trace == ["x 0 true [] [] workflow_call"]
    outcome = project.run("pull_request", *FILE, "--input", "image=x", "--input", "count=2.0")
    assert outcome.trace == ["x 2 true [] [] pull_request"]


def test_wrong_inputs_are_all_reported_before_anything_runs(project):
    project.workflow(INNER, "inner.yml")
    errors = project.run(*FILE, "--input", "count=many", "--input", "fast=1", status=2).err
    assert "inner.yml:4:7: " in errors and "pass --input image=VALUE" in errors
    assert "pass a number" in errors and "pass true or false" in errors
    assert 'did you mean "image"?' in project.run(*FILE, "--input", "imgae=x", status=2).err


def test_secrets_pass_down_a_matrix_of_nested_calls_only_as_granted(project):
    project.workflow(INNER, "inner.yml")
    project.workflow(
        """
        on: {workflow_call: {inputs: {image: {type: string}}}}
        jobs:
          middle:
            uses: $/.github/workflows/inner.yml
            with: {image: "${{ inputs.image }}"}
            secrets: {inner: "${{ secrets.OUTER }}-${{ inputs.image }}"}
        """,
        "middle.yml",
    )
    project.workflow("""
        on: push
        jobs:
          outer:
            strategy: {matrix: {image: [p, q]}, max-parallel: 1}
            uses: ./.github/workflows/middle.yml
            with: {image: "${{ matrix.image }}"}
            secrets: inherit
    """)
    outcome = project.run("-s", "outer=s3cret")
    assert outcome.trace == ["p 0 true [s3cret-p] [] push", "q 0 true [s3cret-q] [] push"]
    assert "outer (p) / middle / a" in outcome.out


def test_a_workflow_out_of_reach_stops_only_what_needs_it(project):
    text = """
        on: push
        jobs:
          far:
            if: vars.CALL
            uses: example/example/.github/workflows/far.yml@v1
          near: {runs-on: self-hosted, steps: [run: echo near >> "$TRACE"]}
    """
    project.workflow(text)
    assert project.run("--offline").trace == ["near"]
    assert 'far.yml@v1" was not fetched' in project.run("--offline", "--var=CALL=1", status=1).out
    project.workflow(text.replace("if: vars.CALL", ""))
    assert project.run("--offline", "-j", "near").trace == ["near"]
    assert "example/example@v1 is not kept here" in project.run("--offline", status=2).err
