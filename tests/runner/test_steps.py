import subprocess
import sys

import pytest

from tests.project import needs


def test_the_workspace_and_variables_are_laid_out_as_on_github(project):
    outcome = project.run_steps("""
        - env: {GITHUB_JOB: forged, CI: "false"}
          run: |
            echo "${PWD#"${PWD%/*/*}"} $GITHUB_JOB $CI $GITHUB_ACTIONS $GITHUB_ACTION" >> "$TRACE"
            test "$PWD" = "$GITHUB_WORKSPACE" -a -d "$RUNNER_TEMP" -a -d "$RUNNER_TOOL_CACHE"
            test -s "$GITHUB_EVENT_PATH" -a -d "$HOTLAP_JOB_DIR"
        - run: echo "$GITHUB_ACTION $GITHUB_RUN_NUMBER ${{ job.workflow_file_path }}" >> "$TRACE"
    """)
    assert outcome.trace == [
        "/widgets/widgets a false true __run",
        "__run_2 1 .github/workflows/w.yml",
    ]


def test_a_job_gets_what_the_host_needs_and_not_the_users_tokens_or_virtualenv(project):
    env = {
        "HF_TOKEN": "t", "AWS_SECRET_ACCESS_KEY": "t", "PYTHONPATH": "/nowhere", "MINE": "kept",
        "VIRTUAL_ENV": "/my/venv", "PATH": f"/my/venv/bin:{project.env['PATH']}",
        "HF_ENDPOINT": "hub", "PIP_INDEX_URL": "https://me:sesame99@index.example/", "no_proxy": "x",
        "HOTLAP_PASS_ENV": "MI*",
    }  # fmt: skip
    outcome = project.run_steps('- run: env | tee "$TRACE"', env=env)
    seen = dict(line.partition("=")[::2] for line in outcome.trace)
    assert seen.keys() & env.keys() == {"PATH", "HF_ENDPOINT", "PIP_INDEX_URL", "no_proxy", "MINE"}
    assert "/my/venv" not in seen["PATH"]
    assert "sesame99" not in outcome.text


@pytest.mark.parametrize("place, status", [("widgets/.venv", 1), ("the-machines-python", 0)])
def test_the_projects_own_environment_is_left_off_path_though_never_activated(
    project, place, status
):
    prefix = project.root.parent / place
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    (next(prefix.glob("lib/*/site-packages")) / "not_a_requirement.py").touch()
    project.write(".gitignore", ".venv")
    env = {"PATH": f"{prefix}/bin:{project.env['PATH']}"}
    outcome = project.run_steps(
        "- run: python -c 'import not_a_requirement'", env=env, status=status
    )
    assert ("No module named 'not_a_requirement'" in outcome.text) == bool(status)


def test_path_entries_survive_a_login_shell_that_resets_path(project):
    outcome = project.run_steps("""
        - run: |
            mkdir -p home tools; echo 'PATH=/usr/bin:/bin' > home/.bash_profile
            printf '#!/bin/sh\\necho mine' > tools/ls; chmod +x tools/ls
            echo "$PWD/tools" >> "$GITHUB_PATH"
        - shell: bash -el {0}
          env: {HOME: "${{ github.workspace }}/home"}
          run: |
            ls >> "$TRACE"
            echo "line $LINENO" >> "$TRACE"
    """)
    assert outcome.trace == ["mine", "line 2"]


def test_defaults_merge_key_by_key_and_templates_take_quotes(project):
    project.workflow("""
        on: push
        defaults: {run: {shell: sh, working-directory: /}}
        jobs:
          a:
            runs-on: self-hosted
            defaults: {run: {working-directory: sub}}
            steps:
              - {run: mkdir sub, working-directory: .}
              - run: echo "${0##*.} ${PWD##*/}" >> "$TRACE"
              - shell: env "TWO=a b" bash {0}
                run: echo "$TWO" >> "$TRACE"
              - shell: python3 {0}
                run: import os; print("python", file=open(os.environ["TRACE"], "a"))
    """)
    assert project.run().trace == ["sh sub", "a b", "python"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{run: x, shell: fish}", 'a template such as "fish {0}"'),
        ("{run: x, shell: 'no-such-shell {0}'}", "cannot start no-such-shell: it is not on PATH"),
        ("{run: x, working-directory: gone}", "cannot work in"),
        ("{run: kill -SEGV $$}", "exit code 139"),
        ("{run: 'echo oops >> $GITHUB_OUTPUT'}", "Invalid format 'oops'"),
        ("{run: 'echo a\\<\\<END >> $GITHUB_ENV'}", "Matching delimiter not found 'END'"),
        ("{run: 'echo ::set-env name=A::b'}", "it is disabled"),
        ("{run: \"echo ${{ fromJSON('') }}\"}", "w.yml:6:15: Error parsing fromJson"),
        ("{run: x, if: \"fromJSON('{')\"}", "Error parsing fromJson"),
        ("{uses: ./missing}", "run actions/checkout before it"),
        ("{run: sleep 100, timeout-minutes: 0.005}", "timed out after 0.005 minutes"),
    ],
)
def test_a_step_fails_with_its_cause_and_the_job_goes_on(project, step, message):
    steps = f'- {step}\n- {{if: failure(), run: echo handled >> "$TRACE"}}'
    outcome = project.run_steps(steps, status=1)
    assert message in outcome.out
    assert outcome.trace == ["handled"]


def test_node_options_cannot_be_exported_and_the_env_context_minds_case(project):
    outcome = project.run_steps("""
        - run: printf 'NODE_OPTIONS=--x\\nlower=1\\n' >> "$GITHUB_ENV"
        - run: echo "[$NODE_OPTIONS] ${{ env.lower }} [${{ env.LOWER }}]" >> "$TRACE"
    """)
    assert outcome.trace == ["[] 1 []"]


def test_a_value_is_never_evaluated_twice(project):
    project.write(
        "act/action.yml",
        """
        inputs: {text: {}}
        runs:
          using: composite
          steps: [{shell: bash, env: {T: "${{ inputs.text }}"}, run: echo "$T" >> "$TRACE"}]
    """,
    )
    outcome = project.run_steps(
        '- {uses: $/act, with: {text: "${{ vars.V }}"}}', "--var", "V=${{ github.sha }}"
    )
    assert outcome.trace == ["${{ github.sha }}"]


def test_a_composite_action_has_its_own_status_and_gives_outputs_after_a_failure(project):
    project.write(
        "act/action.yml",
        """
        outputs: {got: {value: "${{ steps.s.outputs.v }}"}}
        runs:
          using: composite
          steps:
            - {id: s, shell: bash, run: 'echo "v=${PWD##*/}" >> "$GITHUB_OUTPUT"; exit 1'}
            - {shell: bash, run: echo never >> "$TRACE"}
            - {shell: bash, if: failure(), run: echo inner failure >> "$TRACE"}
    """,
    )
    outcome = project.run_steps(
        """
        - run: exit 1
        - {id: it, if: always(), uses: $/act}
        - {if: always(), run: 'echo "${{ steps.it.outcome }} ${{ steps.it.outputs.got }}" >> "$TRACE"'}
        """,
        defaults="{run: {working-directory: /}}",
        status=1,
    )
    assert outcome.trace == ["inner failure", "failure widgets"]


def test_a_composite_action_that_uses_itself_is_stopped(project):
    project.write("act/action.yml", "runs: {using: composite, steps: [{uses: $/act}]}")
    assert "nest deeper than 10" in project.run_steps("- uses: $/act", status=1).out


@needs("node")
def test_post_steps_of_nested_actions_keep_their_state_and_obey_post_if(project):
    project.write(
        "js/action.yml",
        """
        inputs: {who: {default: "${{ github.job }}"}}
        runs: {using: node20, main: main.js, post: post.js, post-if: "job.status == 'failure'"}
    """,
    )
    project.write(
        "js/main.js",
        'require("fs").appendFileSync(process.env.GITHUB_STATE, "s=" + process.env.INPUT_WHO)',
    )
    project.write(
        "js/post.js", 'require("fs").appendFileSync(process.env.TRACE, process.env.STATE_s + "\\n")'
    )
    project.write(
        "outer/action.yml",
        """
        runs: {using: composite, steps: [{uses: ./js}, {uses: ./js, with: {who: second}}]}
    """,
    )
    steps = "- uses: actions/checkout@v4\n- uses: ./outer\n- run: exit "
    assert project.run_steps(steps + "0").trace == []
    assert project.run_steps(steps + "1", status=1).trace == ["second", "a"]


def test_a_background_failure_and_its_env_surface_at_the_wait(project):
    outcome = project.run_steps(
        """
        - {id: bad, background: true, run: 'echo X=1 >> "$GITHUB_ENV"; touch done; exit 1'}
        - run: until [ -e done ]; do sleep 0.02; done
        - run: echo "before [$X] ${{ job.status }}" >> "$TRACE"
        - wait-all:
        - {if: failure(), run: 'echo "after [$X] ${{ steps.bad.outcome }}" >> "$TRACE"'}
        """,
        status=1,
    )
    assert outcome.trace == ["before [] success", "after [1] failure"]


def test_cancelling_a_background_step_does_not_fail_the_job(project):
    outcome = project.run_steps("""
        - {id: server, background: true, run: touch up; sleep 100}
        - run: until [ -e up ]; do sleep 0.02; done
        - cancel: server
        - run: echo "${{ steps.server.outcome }}" >> "$TRACE"
        - {background: true, run: echo awaited >> "$TRACE"}
    """)
    assert outcome.trace == ["cancelled", "awaited"]


def test_at_most_ten_background_steps_run_at_once(project):
    member = """
          - run: |
              touch "on.$$"; ls on.* | wc -l >> "$TRACE"
              until [ "$(wc -l < "$TRACE")" -ge 10 ]; do sleep 0.02; done; rm "on.$$"
    """
    outcome = project.run_steps("        - parallel:" + member * 13)
    assert len(outcome.trace) == 13
    assert max(map(int, outcome.trace)) == 10


@pytest.mark.parametrize("what", ['"$RUNNER_TEMP"/*', '"$RUNNER_TEMP"'])
def test_steps_go_on_after_one_has_removed_the_temporary_files(project, what):
    outcome = project.run_steps(f"""
        - run: rm -rf {what}
        - run: test -f "$GITHUB_ENV"; echo X=1 >> "$GITHUB_ENV"
        - run: echo "$X" >> "$TRACE"
    """)
    assert outcome.trace == ["1"]


def test_a_composite_actions_timeout_ends_all_its_steps_and_no_others(project):
    project.write(
        "slow/action.yml",
        """
        runs:
          using: composite
          steps:
            - {shell: bash, run: 'trap "exit 0" INT; sleep 600'}
            - {shell: bash, if: always(), run: echo inner >> "$TRACE"}
        """,
    )
    outcome = project.run_steps(
        """
        - uses: actions/checkout@v4
        - {id: slow, uses: ./slow, timeout-minutes: 0.01}
        - {if: failure(), run: 'sleep 0.1; echo "${{ steps.slow.outcome }}" >> "$TRACE"'}
        """,
        status=1,
    )
    assert outcome.trace == ["failure"]
    assert "timed out after 0.01 minutes" in outcome.out


def test_a_job_timeout_cancels_the_job(project):
    outcome = project.run_steps(
        '- run: sleep 100\n- {if: cancelled(), run: echo cancelled >> "$TRACE"}',
        timeout_minutes=0.02,
        status=1,
    )
    assert outcome.trace == ["cancelled"]
    assert "ran past its limit" in outcome.out


def test_what_is_skipped_or_replaced_is_named_in_the_summary(project):
    project.write(
        "mine/action.yml",
        'runs: {using: composite, steps: [{shell: sh, run: echo mine >> "$TRACE"}]}',
    )
    project.write("hotlap.toml", '[actions]\nskip = ["third/*"]')
    outcome = project.run_steps(
        """
        - {name: Free the disk, run: exit 1}
        - uses: codecov/codecov-action@v3
        - uses: Some/Action@v1
        - uses: third/party@v1
        """,
        *("--skip-step", "free the disk", "--skip-action", "codecov/codecov-action"),
        *("--action", "some/action=mine"),
    )
    summary = outcome.out.partition("\n\n")[2]
    assert outcome.trace == ["mine"]
    for text in (
        'step "Free the disk"',
        "action codecov/",
        "replaced the action Some/",
        "action third/",
    ):
        assert text in summary
