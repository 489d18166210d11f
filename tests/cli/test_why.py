import sys
import zipfile

import uv

WORKFLOW = """
on: push
jobs:
  train:
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
      - run: $UV pip install --python $PYTHON --no-cache --no-index -f $WHEELS --target lib widget
      - run: 'echo "MemoryError: allowed"; exit 1'
        continue-on-error: true
      - name: Train
        run: PYTHONPATH=lib $PYTHON -c 'from widget import old'
"""


def publish(folder, version, source):
    with zipfile.ZipFile(folder / f"widget-{version}-py3-none-any.whl", "w") as wheel:
        info = f"widget-{version}.dist-info"
        wheel.writestr("widget.py", source)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: widget\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")


def test_why_names_the_line_and_what_changed_since_the_job_was_green(project):
    values = {"UV": uv.find_uv_bin(), "PYTHON": sys.executable, "WHEELS": project.shared}
    flags = [f"--env={name}={value}" for name, value in values.items()]
    project.workflow(WORKFLOW)
    project.commit()
    project.write("draft.txt", "uncommitted")
    project.declare_devices(1)
    publish(project.shared, "1.0", "old = 1")
    assert "Cause" not in project.run(*flags).out

    project.write("notes.txt", "innocent")
    sha = project.commit("Add \x1b[2Jnotes")
    project.write("draft.txt", "edited")
    project.declare_devices(1, model="A100")
    publish(project.shared, "2.0", "new = 1")
    summary = project.run(*flags, status=1).out
    assert "Cause (import): ImportError: cannot import name 'old'" in summary
    assert "Since green run 1: 2 files changed; device 1 x Tesla V100 → 1 x A100, widget" in summary

    text = project.hotlap("why").out
    for words in (
        f'in "Train", line {3 + (sys.version_info >= (3, 13))}',  # which quotes the source of -c
        f"{sha[:7]} Add notes",
        "draft.txt, notes.txt",
        "widget 1.0 → 2.0",
    ):
        assert words in text

    project.write("hotlap.toml", "[[causes]]\npattern = 'import name'\nkind = 'api'\nhint = 'Pin'")
    (job,) = project.hotlap("why", "2", "--json").json["jobs"]
    assert (job["cause"]["kind"], job["cause"]["hint"]) == ("api", "Pin")
    assert job["changes"]["packages"] == [{"name": "widget", "before": "1.0", "now": "2.0"}]
    assert job["changes"]["unknown"] == ["driver"]


def test_time_limits_are_causes_and_a_cancelled_sibling_is_not(project):
    project.workflow("""
        on: push
        jobs:
          step:
            runs-on: self-hosted
            strategy: {matrix: {minutes: [0.005, 9]}}
            steps:
              - run: 'echo "OSError: harmless"; sleep 500'
                timeout-minutes: ${{ matrix.minutes }}
          job:
            runs-on: self-hosted
            timeout-minutes: 0.005
            steps: [run: sleep 500]
    """)
    project.run(status=1)
    found = {job["job_name"]: job for job in project.hotlap("why", "--json").json["jobs"]}
    assert {name: job["cause"]["kind"] for name, job in found.items()} == {
        "step (0.005)": "timeout",
        "job": "timeout",
    }
    assert found["job"]["changes"] is None


def test_why_explains_a_file_and_names_mistakes_in_patterns(project):
    project.write("ci.log", "ok\nKeyError: \x1b]0;title\x07'a'\n")
    assert project.hotlap("why", "--log", "ci.log").out == "ci.log:2\nCause: KeyError: 'a'\n"
    project.write("hotlap.toml", "[[causes]]\npattern = '('\n[[causes]]\nkind = 'a'\n")
    refused = project.hotlap("why", "--log", "ci.log")
    assert refused.status == 2
    assert 'hotlap.toml:2:1: "pattern" must be a regular expression' in refused.err
    assert "hotlap.toml:3:1: this cause has no pattern" in refused.err


def test_a_step_that_fails_in_silence_shows_its_script_masked(project):
    steps = """
        - {name: Passes, run: test -n passing}
        - name: Quiet
          run: |
            echo "::add-mask::added-later"
            test ${{ secrets.KEY }} = ${{ github.job }}-added-later
    """
    summary = project.run_steps(steps, "-s", "KEY=sesame99", status=1).out

    for text in (summary, project.hotlap("why").out):
        assert "$ test *** = a-***\n" in text and "passing" not in text
    script = 'echo "::add-mask::***"\ntest *** = a-***'
    assert project.hotlap("why", "--json").json["jobs"][0]["script"] == script


def test_a_composite_action_shows_the_script_that_failed_it(project):
    action = """
        runs:
          using: composite
          steps:
            - {run: exit 1, shell: bash, continue-on-error: true}
            - {run: exit 2, shell: bash}
            - {run: exit 3, shell: bash, if: always()}
    """
    project.write("own/action.yml", action)

    assert "$ exit 2\n" in project.run_steps("- uses: $/own", status=1).out
