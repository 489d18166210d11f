from tests.local.test_shell import PROMPT, on_terminal
from tests.project import job

WORKFLOW = """
on: push
concurrency: {group: one, cancel-in-progress: true}
jobs:
  build:
    runs-on: self-hosted
    steps:
      - run: echo wheel > wheel
      - {uses: actions/upload-artifact@v4, with: {path: wheel}}
  test:
    needs: build
    runs-on: self-hosted
    strategy: {matrix: {n: [1, 2]}}
    steps:
      - uses: actions/checkout@v4
      - {uses: actions/download-artifact@v4, with: {name: artifact}}
      - name: Install
        run: echo "install ${{ matrix.n }}" | tee -a "$TRACE"; echo TOOL=installed >> "$GITHUB_ENV"
      - {env: {OWN: own}, run: echo tests >> "$TRACE"}
      - {if: always(), run: echo report >> "$TRACE"}
"""


def shell(project, *arguments):
    project.trace_file.write_text("")
    return project.hotlap("shell", "--env", f"TRACE={project.trace_file}", *arguments)


def test_a_command_runs_in_place_of_the_last_script_with_the_present_source(project):
    project.workflow(WORKFLOW)
    project.write("file", "uncommitted")
    done = shell(project, "-j", "test", "-c", "echo $(cat file) $(cat wheel) $TOOL $OWN; exit 7")
    assert (done.status, done.out) == (7, "uncommitted wheel installed own\n")
    assert done.trace == ["install 1"]
    assert 'In test (1), before "Run echo tests' in done.err

    options = ("-j", "test", "--matrix", "n:2", "--before", "install")
    done = shell(project, *options, "-c", 'echo "${TOOL-unset}"; $HOTLAP_STEP')
    assert (done.status, done.out) == (0, "unset\ninstall 2\n")
    assert project.hotlap("runs", "--json").json == []
    assert not [*project.home.glob("runs/*"), *project.home.glob("dropped/*")]


def test_it_is_interactive_on_a_terminal(project):
    project.workflow(job("- run: echo $((6 * 7)) > file\n- run: exit 1"))
    with on_terminal(project, "shell", "-j", "a") as terminal:
        terminal.expect(PROMPT)
        terminal.type("echo is $(cat file); exit 5\n")
        terminal.expect("is 42")
        assert terminal.status() == 5


def test_a_job_that_does_not_get_there_never_passes_for_the_command(project):
    for text in (job("- run: exit 1\n- run: exit 0"), job("- run: exit 0", **{"if": "false"})):
        project.workflow(text)
        done = shell(project, "-j", "a", "-c", 'echo ran >> "$TRACE"')
        assert (done.status, done.trace) == (2, [])
        assert "no shell was opened" in done.err
    assert 'has no step "nothing"' in shell(project, "-j", "a", "--before", "nothing").err
    assert "leave out -j" in shell(project, "1", "-j", "a").err


def test_a_job_of_a_called_workflow_is_named_after_its_caller(project):
    inner = "{runs-on: self-hosted, env: {WHICH: NAME}, steps: [run: exit 0]}"
    jobs = "".join(f"  {name}: {inner.replace('NAME', name)}\n" for name in ("unit", "lint"))
    project.workflow(f"on: workflow_call\njobs:\n{jobs}", "called.yml")
    project.workflow("on: push\njobs:\n  checks: {uses: ./.github/workflows/called.yml}")
    assert "checks/unit, checks/lint" in shell(project, "-j", "checks").err
    assert shell(project, "-j", "checks/lint", "-c", "echo $WHICH").out == "lint\n"
