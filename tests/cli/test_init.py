import re
import tomllib

WORKFLOW = r"""
on: push
jobs:
  two: {runs-on: [self-hosted, nvidia, 2-gpu], steps: [run: a]}
  one: {runs-on: [self-hosted, nvidia], steps: [run: a]}
  eight: {runs-on: [self-hosted, nvidia, 8-gpu], steps: [run: a]}
  grouped: {runs-on: {group: a100-pool}, steps: [run: a]}
  plain:
    strategy: {matrix: {os: [self-hosted, windows-2022, ubuntu-latest, [gpu, "odd\"\n\x7f😀"]]}}
    runs-on: ${{ matrix.os }}
    steps: [run: a]
"""


def test_init_writes_a_valid_file_that_changes_no_jobs_devices_and_never_overwrites(project):
    def devices():
        workflows = project.hotlap("plan", "--json").json["workflows"]
        return [job["devices"] for workflow in workflows for job in workflow["jobs"]]

    project.workflow(WORKFLOW)
    project.declare_devices(2)
    before, file = devices(), project.root / "hotlap.toml"
    assert project.hotlap("init").status == 0
    text = file.read_text()
    runners = tomllib.loads(text)["runners"]
    assert [one["devices"] for one in runners] == [1, 0, 1, 1, 2]
    assert runners[1]["labels"] == ["self-hosted"]  # or its jobs would get a later one's device
    assert all(one["enforce"] for one in runners)
    assert '# id = "GPU-1"' in text

    assert devices() == before
    file.write_text(edited := re.sub(r"(?m)^# (\[|[\w-]+ = )", r"\1", text))
    assert project.hotlap("check").status == 0  # The commented examples are valid too.
    assert (project.hotlap("init").status, file.read_text()) == (2, edited)
    assert (project.hotlap("init", "--force").status, file.read_text()) == (0, text)
