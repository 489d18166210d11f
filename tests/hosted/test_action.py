"""action.yml, run by Hotlap in place of GitHub: its caches, artifacts and API are Hotlap's."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.own_source import own_action
from tests.project import job
from tests.shared import ROOT

WORKFLOW = """
name: CI
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-latest
    strategy: {fail-fast: false, max-parallel: 1, matrix: {shard: [1, 2]}}
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/hotlap@main
      - run: hotlap assert clean-tree
      - run: hotlap test --shard "$SHARD/2" --retries 1 --mute-known-failures
        env: {SHARD: "${{ matrix.shard }}"}
      - if: ${{ !cancelled() && matrix.shard == 1 }}
        run: |
          hotlap assert size model.bin --max 1MB
          hotlap bench run suite.toml
          hotlap bench compare main bench-results --base-optional --noise 1%
      - if: env.HISTORY_CHANGES && matrix.shard == 1
        run: mkdir .hotlap-history; echo damaged > .hotlap-history/history.sqlite
      - if: env.HISTORY_CHANGES && matrix.shard == 1
        uses: actions/cache/save@v5
        with: {path: .hotlap-history, key: hotlap-history-default.later}
      - {if: always(), uses: OWNER/hotlap@main, with: {stage: upload}}
  report:
    needs: test
    if: always()
    runs-on: ubuntu-latest
    permissions: {pull-requests: write}
    steps:
      - {uses: OWNER/hotlap@main, with: {stage: report, needs: "${{ toJSON(needs) }}"}}
"""
TESTS = """
import os, time
from pathlib import Path
import pytest

@pytest.fixture(autouse=True)
def traced(request):
    with open(os.environ["TRACE"], "a") as trace:
        print(os.environ["SHARD"], request.node.originalname, file=trace)

def test_slow(): time.sleep(4)
def test_broken(): assert False
def test_flaky():
    if not (tried := Path(os.environ["RUNNER_TEMP"], "tried")).exists():
        tried.touch()
        assert False
@pytest.mark.parametrize("name", ["`<img src=x>` @octocat"])
def test_value(name): assert Path("value").read_text() == "good", "the key is hunter2"
"""


def set_latency(project, milliseconds):
    samples = [milliseconds + n / 1000 for n in range(20)]
    project.write("latency.json", json.dumps({"latency_ms": samples}))


def run(project, *arguments, status):
    outcome = project.run(*arguments, *own_action(project), "--json", status=status)
    jobs = {one["name"]: one for one in outcome.json["runs"][0]["jobs"]}
    report = jobs["report"]
    comments = [one["fields"]["body"] for one in report["api_writes"]]
    (step,) = report["steps"]
    return outcome, step, comments


def sections(markdown):
    parts = re.split(r"(?m)^#### (.*)\n", markdown)
    return {title: text.strip() for title, text in zip(parts[1::2], parts[2::2], strict=True)}


def alone_in_its_shard(test, trace):
    shards = dict(line.split()[::-1] for line in trace)
    return list(shards.values()).count(shards[test]) == 1


@pytest.mark.slow
def test_a_push_and_two_pull_requests_are_each_reported_rightly(project):
    project.env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
    project.workflow(WORKFLOW)
    project.write("test_all.py", TESTS)
    project.write(".gitignore", "__pycache__\nbench-results\n")
    project.write("suite.toml", '[suites.s]\ncommand = "cat latency.json"\nmodels = ["net"]\n')
    project.write("value", "good")
    project.write("model.bin", b"0" * 1000)
    set_latency(project, 10)
    project.commit()
    pushed, step, comments = run(project, status=1)
    assert comments == [] and not alone_in_its_shard("test_slow", pushed.trace)
    found = sections(step["summary"])
    assert found["New failures"] == "- `test_all.py::test_broken`"
    assert found["New flakes"] == "- `test_all.py::test_flaky` (passed on a retry)"
    assert found["Size changes"] == "- `model.bin`: 1000 B, new"

    project.git("switch", "-qc", "worse")
    project.write("value", "bad")
    project.write("model.bin", b"0" * 1500)
    set_latency(project, 20)
    head = project.commit()
    worse, step, (comment,) = run(project, "pull_request", status=1)
    assert alone_in_its_shard("test_slow", worse.trace)
    assert "### ❌ Failed: 1 failed, 1 flaky, 1 quarantined, 1 passed" in comment
    assert head[:10] in comment and step["summary"].strip() in comment
    found = sections(comment)
    assert re.search(r"\| slower \| net \|.* \+99.9%", found.pop("Benchmarks of `test (1)`"))
    assert found == {
        "Problems": "- `the job test failed`",
        "New failures": "- `` test_all.py::test_value[`<img src=x>` @octocat] ``",
        "Also failing on the default branch": "- `test_all.py::test_broken` (muted)",
        "Known flakes": "- `test_all.py::test_flaky` (passed on a retry)",
        "Size changes": "- `model.bin`: 1.5 KiB, +500 B (+50.0%)",
    }
    project.hotlap("artifacts", "last", "-o", project.scratch / "artifacts")
    uploaded = [file.read_text() for file in project.scratch.glob("artifacts/**/*.json")]
    assert len(uploaded) == 2 and "hunter2" not in "".join(uploaded)
    assert "test_value" in project.hotlap("show", "last").out.partition("Tests that failed")[2]

    project.git("switch", "-qc", "harmless", "main")
    project.write("README", "")
    project.commit()
    fork = {"number": 2, "head": {"repo": {"full_name": "stranger/widgets", "fork": True}}}
    event = project.write("../event.json", json.dumps({"number": 2, "pull_request": fork}))
    forked, step, comments = run(
        project, "pull_request", "-e", event, "--env", "HISTORY_CHANGES=1", status=0
    )
    assert comments == [] and alone_in_its_shard("test_slow", forked.trace)
    assert "### ✅ Passed: 1 flaky, 1 quarantined, 2 passed" in step["summary"]
    assert "Passed: 1 same" in step["summary"] and "New failures" not in step["summary"]
    said = " ".join(one["message"] for one in step["annotations"])
    assert "a fork's token cannot" in said and "history starts afresh" in said


@pytest.mark.slow
@pytest.mark.usefixtures("package_index")
def test_it_installs_hotlap_and_leaves_the_jobs_python_alone(project):
    project.use_sandbox()
    steps = """
        - run: |
            rm "$HOTLAP_JOB_DIR/bin/hotlap"
            command -v python3 >> "$TRACE"
        - uses: OWNER/hotlap@main
        - run: command -v python3 >> "$TRACE"; hotlap --version >> "$TRACE"
        """
    project.env["PATH"] = ":".join(
        one for one in project.env["PATH"].split(":") if not Path(one, "hotlap").exists()
    )
    before, after, version = project.run_steps(steps, *own_action(project)).trace
    assert before == after and version.startswith("hotlap ")


def test_the_action_and_the_guides_workflow_are_valid(project):
    guide = (ROOT / "docs/guides/github-action.md").read_text()
    project.workflow(re.search(r"(?ms)^```yaml\n(.*?)^```", guide)[1])
    checked = project.hotlap("check", ".", ROOT / "action.yml")
    assert "2 files: 0 errors, 0 warnings" in checked.text

    project.workflow(job("- {uses: OWNER/hotlap@main, with: {stage: upload}}"))
    assert 'needs a step with the stage "setup"' in project.run(*own_action(project), status=1).out
