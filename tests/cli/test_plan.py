"""What `plan` and `run -n` say, held against what `run` does."""

import sys

from tests.project import job

FILTERED = job('- run: echo ran >> "$TRACE"').replace(
    "on: push", "on: {push: {paths-ignore: [a]}}", 1
)


def test_a_dry_run_of_a_named_file_shows_what_the_run_does(project):
    file = project.workflow(FILTERED)
    project.git("update-ref", "refs/remotes/origin/main", project.commit())

    assert project.run("-W", file).trace == ["ran"]
    assert project.run("-n", "-W", file, "--json").json["workflows"][0]["triggered"]
    filtered = project.hotlap("plan", "-W", file).out
    assert "starts nothing" in filtered and "`hotlap run -W` starts" in filtered


def test_a_filter_is_not_blamed_when_nothing_has_changed(project):
    project.workflow(FILTERED)
    project.git("update-ref", "refs/remotes/origin/main", project.commit())

    clean = project.hotlap("plan").out
    assert "no file has changed" in clean and "--all" in clean and "paths-ignore" not in clean
    project.write("a", "ignored")
    assert "no changed file passes paths-ignore: a" in project.hotlap("plan").out


def test_a_job_that_two_workflows_have_is_named_with_both(project):
    for name in ("one.yml", "two.yml"):
        project.workflow(job("- run: exit 0", name="Build it"), name)
    both = "names a job in each of .github/workflows/one.yml, .github/workflows/two.yml"

    outcome = project.run("-j", "a")
    assert both in outcome.err and both in outcome.out
    assert "each of" not in project.run("-j", "a", "-W", ".github/workflows/one.yml").text
    (line, _) = (line for line in project.hotlap("plan").out.splitlines() if "Build it" in line)
    assert line.endswith("; -j a")


def test_what_the_run_will_fetch_is_told_from_what_is_missing(project):
    steps = """
        - uses: org/library@v1
        - uses: actions/setup-python@v5
          with: {python-version: "${{ matrix.python }}"}
        - uses: actions/setup-python@v5
          with: {python-version: "${{ steps.earlier.outputs.python }}"}
        - uses: actions/setup-python@v5
          with: {python-version-file: version}
        - run: echo ${{ secrets.KEY }}
    """
    here = "{}.{}".format(*sys.version_info)
    project.write("version", "3.98\nnonsense")
    project.workflow(job(steps, strategy=f'{{matrix: {{python: ["{here}", "3.99"]}}}}'))

    def needs(*flags):
        lines = project.hotlap("plan", *flags).out.splitlines()
        return [line.split("  ")[2] for line in lines if line.startswith(("    +", "    !"))]

    assert needs() == [
        "+ to fetch action: org/library@v1",
        "+ to fetch python: 3.98",
        "+ to fetch python: 3.99",
        "! missing python: nonsense",
        "! missing secret: KEY",
    ]
    assert "! missing python: 3.99" in needs("--offline")
