import pytest

REPORT = """
        - if: always()
          run: echo "${{ steps.r.outputs.total_attempts }} ${{ steps.r.outputs.exit_code }}" >> "$TRACE"
"""


@pytest.mark.parametrize(
    ("inputs", "status", "expected"),
    [
        ("command: 'false; true'", 0, ["1 0"]),
        ("command: 'yes | true; exit $PIPESTATUS'", 1, ["3 141"]),
        ("command: 'true', shell: bash -e", 1, [" "]),
        ("command: 'true', max_attempts: ''", 1, [" "]),
        ("command: exit 7", 1, ["3 7"]),
        ("command: exit 7, continue_on_error: true", 0, ["3 7"]),
        ("command: exit 7, retry_on_exit_code: 8", 1, ["1 7"]),
        ("command: exit 7, retry_on: timeout", 1, ["1 7"]),
        ("command: exit 7, retry_on: failure, continue_on_error: maybe", 1, ["3 7"]),
        ("command: sleep 100, retry_on: error", 1, ["1 1"]),
        ("command: sleep 100, new_command_on_retry: 'true'", 0, ["2 0"]),
        ("command: test -e fixed, on_retry_command: touch fixed", 0, ["2 0"]),
    ],
)
def test_attempts_follow_the_real_action(project, inputs, status, expected):
    seconds = 1 if "sleep" in inputs else 100
    step = f"""
        - id: r
          uses: nick-fields/retry@v3
          with: {{timeout_seconds: {seconds}, retry_wait_seconds: 0, {inputs}}}"""
    assert project.run_steps(step + REPORT, status=status).trace == expected


@pytest.mark.parametrize(("minutes", "status"), [(0.5, 0), (1, 1)])
def test_two_timeouts_are_refused_unless_one_is_under_a_whole_unit(project, minutes, status):
    inputs = f"{{timeout_minutes: {minutes}, timeout_seconds: 50, command: 'true'}}"
    outcome = project.run_steps(f"- {{uses: nick-fields/retry@v3, with: {inputs}}}", status=status)
    assert ("Must specify either" in outcome.text) == bool(status)
