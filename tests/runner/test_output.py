import json

from hotlap.runner.steps.workflow_commands import parse_command


def steps_of(project):
    return project.last_run()["jobs"][0]["steps"]


def test_commands_are_parsed_in_both_syntaxes():
    assert parse_command("  ::Error title=a%3Ab%2C,line=1::x%0Ay%2525::z") == (
        "error", {"title": "a:b,", "line": "1"}, "x\ny%25::z"
    )  # fmt: skip
    assert parse_command("x ##[warning file=a;line=2]hi") == (
        "warning",
        {"file": "a", "line": "2"},
        "hi",
    )
    assert parse_command("tests/a.py::test_b") is None


def test_annotations_and_summaries_are_kept(project):
    project.run_steps("""
        - run: |
            echo "::warning file=$PWD/a.py,line=3,endLine=4,col=2,title=Slow::took long"
            for n in $(seq 12); do echo "::notice::n$n"; done
            echo "# Accuracy" >> "$GITHUB_STEP_SUMMARY"
    """)
    (step,) = steps_of(project)
    assert step["annotations"][0] == {
        "level": "warning", "message": "took long", "title": "Slow", "file": "a.py", "line": 3, "end_line": 4
    }  # fmt: skip
    assert len(step["annotations"]) == 1 + 10
    assert step["summary"] == "# Accuracy\n"


def test_a_summary_past_its_limit_is_dropped_with_an_error_that_fails_nothing(project):
    outcome = project.run_steps('- run: head -c 1100000 /dev/zero > "$GITHUB_STEP_SUMMARY"')
    assert "larger than 1 MiB" in outcome.out
    assert steps_of(project)[0]["summary"] == ""


def test_stopped_commands_are_text_until_the_token_comes(project):
    outcome = project.run_steps("""
        - id: s
          run: |
            printf '%s\\n' ::stop-commands::tok '::set-output name=a::no' ::tok:: '::set-output name=b::yes'
            echo ::unknown::shown; echo ::debug::quiet-$((1 + 1))
        - run: echo "[${{ steps.s.outputs.a }}] ${{ steps.s.outputs.b }}" >> "$TRACE"
    """)
    assert outcome.trace == ["[] yes"]
    assert "::unknown::shown" in outcome.out and "quiet-2" not in outcome.out
    assert "Debug: quiet-2" in project.run("--var", "ACTIONS_STEP_DEBUG=true").out


def test_a_matcher_of_several_lines_loops_until_it_is_removed(project):
    patterns = [
        {"regexp": r"^(\S+\.py)$", "file": 1},
        {
            "regexp": r"^ +(\d+) (\w+) (?<text>.*)$",
            "line": 1,
            "severity": 2,
            "message": 3,
            "loop": True,
        },
    ]
    project.write(
        "m.json", json.dumps({"problemMatcher": [{"owner": "lint", "pattern": patterns}]})
    )
    project.write("a.py", "")
    project.run_steps("""
        - uses: actions/checkout@v4
        - run: echo ::add-matcher::m.json
        - run: printf 'a.py\\n  1 error \\033[31mred\\033[0m\\n  2 warning two\\n\\n  3 error orphan\\n'
        - run: echo "::remove-matcher owner=lint::"; printf 'a.py\\n  4 error late\\n'
    """)
    found = [note for step in steps_of(project) for note in step["annotations"]]
    assert found == [
        {"level": "error", "message": "red", "file": "a.py", "line": 1},
        {"level": "warning", "message": "two", "file": "a.py", "line": 2},
    ]


def test_all_output_reaches_the_terminal_and_the_log(project):
    outcome = project.run_steps("""
        - run: seq 200000; printf 'bad \\377 byte\\n' >&2; printf '10%%\\r100%%\\r\\nno newline'
        - run: exec > >(tee copy); echo through-$((1 + 1))
    """)
    expected = [*map(str, range(1, 200001)), "bad \ufffd byte", "10%", "100%", "no newline"]
    assert [line.removeprefix("[a] ") for line in outcome.out.split("\n")[2:200006]] == expected
    stored = project.hotlap("logs", "last", "--json").json
    assert [entry["log"].splitlines() for entry in stored] == [expected, ["through-2"]]


def test_a_secret_reaches_nothing_that_hotlap_writes(project):
    secret = "hunter2-" + "hunter2"
    project.write("../secrets", f'S="first line\\n{secret}"\nONE={secret}\n')
    project.workflow("""
        on: push
        jobs:
          a:
            runs-on: self-hosted
            name: job ${{ vars.SAME }}
            strategy: {matrix: {v: ["${{ vars.SAME }}"]}}
            outputs: {leak: "x${{ secrets.ONE }}", fine: ok}
            steps:
              - name: step ${{ secrets.ONE }}
                run: |
                  echo "${{ secrets.S }}" | tee -a "$GITHUB_STEP_SUMMARY"
                  echo "::error title=${{ secrets.ONE }}::${{ secrets.ONE }}"; touch file
              - {uses: actions/cache@v4, with: {path: file, key: "k-${{ secrets.ONE }}"}}
              - {uses: actions/upload-artifact@v4, with: {path: file, name: "${{ secrets.ONE }}"}}
              - uses: nick-fields/retry@v3
                with: {timeout_minutes: 1, command: "ps -o args= -p $$ >> $TRACE; : ${{ secrets.ONE }}"}
              - {run: 'echo "${{ secrets.ONE }}" >> "$GITHUB_ENV"', continue-on-error: true}
          b:
            needs: a
            runs-on: self-hosted
            steps: [{run: 'echo "[${{ needs.a.outputs.leak }}] ${{ needs.a.outputs.fine }}" >> "$TRACE"'}]
    """)
    outcome = project.run("--secret-file", "../secrets", "--var", f"SAME={secret}")
    assert outcome.trace[0].split()[0].endswith("/bash") and outcome.trace[1] == "[] ok"
    stored = b"".join(path.read_bytes() for path in project.home.rglob("*") if path.is_file())
    for text in (
        outcome.text,
        outcome.trace[0],
        project.hotlap("logs").out,
        stored.decode("latin-1"),
    ):
        assert secret not in text and "first line" not in text


def test_a_matcher_that_would_never_finish_is_removed(project):
    patterns = [{"regexp": r"^((a|aa)+)+\1: error (.*)$", "message": 3}]
    project.write(
        "m.json", json.dumps({"problemMatcher": [{"owner": "slow", "pattern": patterns}]})
    )
    outcome = project.run_steps(
        f"- uses: actions/checkout@v4\n- run: |\n    echo ::add-matcher::m.json; echo '{'a' * 80}!: error x'"
    )
    assert "Removing the problem matcher 'slow'" in outcome.out


def test_a_slow_log_filter_loses_nothing(project):
    outcome = project.run_steps(
        "- run: exec > >(sleep 1; cat) 2>&1; echo late-$((1 + 1)); exit 1", status=1
    )
    assert "│ late-2" in outcome.out
