"""The `[[changes]]` of hotlap.toml, as the commands apply and report them."""

from contextlib import closing

import pytest

from hotlap.store.baselines import BASELINE, scope_of
from hotlap.store.database import Database
from tests.project import job
from tests.server.serving import Server

WORKFLOW = """
    on: push
    jobs:
      test:
        runs-on: self-hosted
        strategy: {matrix: {python: ["3.9"], os: [linux]}}
        steps:
          - {name: "Free [all] space", uses: org/absent@v1}
          - {id: long, run: exit 1}
          - run: echo "$MODE ${{ vars.SIZE }} ${{ vars.FLAG }}" >> "$TRACE"
            env: {MODE: slow}
          - {uses: $/say, with: {Word: old, other: kept}}
      call:
        needs: test
        uses: ./.github/workflows/called.yml
"""
CALLED = job('- run: echo "called [$MODE] $INNER" >> "$TRACE"').replace("push", "workflow_call")
SAY = """
    inputs: {word: {}, other: {}}
    runs:
      using: composite
      steps: [{shell: bash, run: 'echo "${{ inputs.word }} ${{ inputs.other }}" >> "$TRACE"'}]
"""
CHANGES = """\
[[changes]]
workflow = "w.yml"
vars = { size = "small", flag = "settings" }
[[changes]]
job = "TEST"
env = { MODE = "quick" }
matrix = { python = ["3.9", "3.13"] }
[[changes]]
step = "Free [all]*"
skip = true
[[changes]]
step = "long"
run = 'echo "python ${{ matrix.python }}" >> "$TRACE"'
[[changes]]
action = "$/say"
with = { word = "new" }
[[changes]]
job = "call/a"
env = { INNER = 1 }
[[changes]]
repository = "someone/else"
step = "*"
skip = true
"""
FIX = """[[changes]]\nstep = "Check"\nrun = 'echo {} >> "$TRACE"; exit {}'\n"""
CHECKED = job('- run: echo first >> "$TRACE"\n- {name: Check, run: exit 1}')


def test_each_kind_of_change_is_applied_and_named(project):
    project.workflow(WORKFLOW)
    project.workflow(CALLED, "called.yml")
    project.write("say/action.yml", SAY)
    project.write("hotlap.toml", CHANGES)

    outcome = project.run("--matrix", "python:3.13", "--var", "flag=given")

    assert outcome.trace == ["python 3.13", "quick small given", "new kept", "called [] 1"]
    named = [
        "set vars.SIZE (hotlap.toml:1)",
        "added 3.13 to matrix.python in test (hotlap.toml:4)",
        "set env.MODE in test (hotlap.toml:4)",
        'skipped "Free [all] space" in test (hotlap.toml:8)',
        'replaced "Run exit 1" with another script in test (hotlap.toml:11)',
        'set with.word of "Run $/say" in test (hotlap.toml:14)',
        "set env.INNER in call/a (hotlap.toml:17)",
    ]
    assert "success, changed" in outcome.out and "test (3.13, linux)" in outcome.out
    assert [line[13:] for line in outcome.out.splitlines() if "! changed" in line] == named
    assert "matches nothing" not in outcome.text
    plan = project.hotlap("plan", "--json", "-W", ".github/workflows/w.yml", "--var", "flag=given")
    (planned,) = plan.json["workflows"]
    assert (planned["changes"], planned["missing"]) == (named, [])


def test_only_a_change_that_matches_in_no_workflow_is_a_warning(project):
    project.workflow(job("- run: exit 0"))
    project.workflow(CHECKED.replace("push", "pull_request"), "other.yml")
    project.write("hotlap.toml", FIX.format("x", 0) + '[[changes]]\nstep = "Chekc"\nskip = true')
    warning = 'the change of "skip" matches nothing in step "Chekc"'

    outcome, checked = project.run(), project.hotlap("check")

    assert f"Warning: hotlap.toml:4:1: {warning}" in outcome.err and "changed" not in outcome.out
    assert outcome.out.count("matches nothing") == checked.out.count("matches nothing") == 1
    assert checked.status == 0 and f"warning: {warning}" in checked.out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('step = "Check"\nrun = "${{ nonsense.x }}"', "nonsense"),
        ('step = "Check"\nuses = "no-version"', 'cannot use "no-version"'),
    ],
)
def test_a_mistake_in_a_change_stops_the_run_and_fails_the_check(project, settings, message):
    project.workflow(CHECKED)
    project.write("hotlap.toml", f"[[changes]]\n{settings}")

    outcome, checked = project.run(status=2), project.hotlap("check")

    assert outcome.trace == [] and "hotlap.toml:1:1: " in outcome.err and message in outcome.err
    assert checked.status == 2 and message in checked.out


def test_a_changed_run_is_no_baseline_for_an_unchanged_one(project):
    project.workflow(CHECKED)
    project.write("hotlap.toml", FIX.format("fixed", 0))
    project.commit()

    assert project.run().trace == ["first", "fixed"]
    unchanged = project.run("--no-changes", status=1)

    assert "changed:" not in unchanged.out.replace("what changed:", "")
    assert "Since green run" not in unchanged.out
    with closing(Database(project.home)) as database:
        assert [scope_of(database, run) for run in (1, 2)] == ["refs/heads/main", BASELINE]


@pytest.mark.parametrize("flags", [("--skip-step", "Check"), ("--action", "org/any=.")])
def test_a_run_that_flags_alter_is_no_baseline_either(project, flags):
    project.workflow(CHECKED.replace("exit 1", "exit 0"))
    project.commit()
    project.run(*flags)
    with closing(Database(project.home)) as database:
        assert scope_of(database, 1) == "refs/heads/main"


def test_changes_reach_into_nested_composite_actions_and_a_matrix_from_an_earlier_job(project):
    project.workflow("""
        on: push
        jobs:
          list:
            runs-on: self-hosted
            outputs: {matrix: '{"n": [1]}'}
            steps: [run: exit 0]
          test:
            needs: list
            runs-on: self-hosted
            strategy: {max-parallel: 1, matrix: "${{ fromJSON(needs.list.outputs.matrix) }}"}
            steps: [uses: actions/checkout@v4, uses: ./outer]
    """)
    composite = "runs: {using: composite, steps: [%s]}"
    project.write("outer/action.yml", composite % "uses: ./inner")
    inner = "uses: org/absent@v1, {uses: ./say, with: {word: old, other: kept}}"
    project.write("inner/action.yml", composite % inner)
    project.write("say/action.yml", SAY)
    project.write(
        "hotlap.toml",
        """
        changes = [
          {action = "org/absent", skip = true},
          {action = "./say", with = {word = "${{ matrix.n }}"}},
          {job = "test", matrix = {n = [1, 2]}},
        ]
        """,
    )
    outcome = project.run()
    assert outcome.trace == ["1 kept", "2 kept"]
    assert "success, changed" in outcome.out and "matches nothing" not in outcome.text
    assert project.hotlap("plan", "--json").json["workflows"][0]["missing"] == []


def test_a_rerun_has_the_runs_changes_and_from_step_has_the_present_ones(project):
    project.workflow(CHECKED)
    project.write("hotlap.toml", FIX.format("broken", 1))
    project.run(status=1)
    project.write("hotlap.toml", "# Mended.\n" + FIX.format("fixed", 0))

    assert "failure, changed" in project.hotlap("rerun").out
    resumed = project.hotlap("rerun", "--from-step").out

    assert project.trace == ["first", "broken", "first", "broken", "fixed"]
    assert "success, resumed, changed" in resumed
    assert '! changed: in an earlier attempt, replaced "Check"' in resumed


def test_a_server_applies_changes_only_to_a_run_that_brings_them(project):
    project.workflow(job("- {name: Check, run: exit 1}"))
    project.write("hotlap.toml", FIX.format("fixed", 0))
    project.commit()
    server = Server(project).start()

    (pushed,) = server.push("Change nothing")
    assert server.ended(pushed)["conclusion"] == "failure"
    assert "Check”" in (page := server.http.get(f"/runs/{pushed}").text)
    assert '<code class="script">exit 1</code>' in page and 'id="changes"' not in page
    outcome = project.run("--remote", env=server.client_env)

    assert outcome.trace == ["fixed"] and "success, changed" in outcome.out
    assert "with another script in a (hotlap.toml:1)" in server.http.get(f"/runs/{pushed + 1}").text


def test_an_action_is_replaced_with_another_by_a_flag_or_a_change(project):
    other = project.on_github("org/other")
    other.write("action.yml", SAY)
    other.commit()
    project.write(
        "outer/action.yml",
        "runs: {using: composite, steps: [{uses: org/inner@v1, with: {word: inner}}]}",
    )
    project.write("hotlap.toml", '[[changes]]\naction = "org/absent"\nuses = "org/other@main"')
    steps = "- {uses: org/absent@v1, with: {word: own, other: x}}\n- uses: $/outer"

    outcome = project.run_steps(steps, "--action", "org/inner=org/other@main")

    assert outcome.trace == ["own x", "inner "]
    assert "! replaced the action org/inner@v1 with org/other@main" in outcome.out
