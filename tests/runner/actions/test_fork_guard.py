"""actions/checkout refuses a fork's code in a privileged run, as its own source does."""

import json

import pytest

from tests.project import job

FORK = {"full_name": "stranger/widgets"}


@pytest.mark.parametrize("event", ["pull_request_target", "workflow_run"])
def test_a_forks_code_needs_the_input_that_allows_it(project, event):
    head = project.commit()
    project.on_github("stranger/widgets").commit()
    project.git("update-ref", "refs/remotes/origin/main", project.commit())
    cases = {
        ("v7", ""): "success",
        ("v7", "ref: main"): "success",
        ("v7", "ref: refs/pull/9/head"): "failure",
        ("v4", f"ref: '{head.upper()}'"): "failure",
        ("v6.1.0", "repository: Stranger/widgets"): "failure",
        ("v6.0.3", "repository: stranger/widgets"): "success",
        ("v7", f"ref: '{head}', allow-unsafe-pr-checkout: true"): "success",
    }
    steps = "".join(
        f"- {{uses: actions/checkout@{version}, with: {{{inputs}}}, continue-on-error: true}}\n"
        for version, inputs in cases
    )
    on = "{pull_request_target: , workflow_run: {workflows: [CI]}}"
    project.workflow(job(steps).replace("on: push", f"on: {on}"))
    run = {"name": "CI", "event": "pull_request", "head_sha": head, "head_repository": FORK}
    about = {"pull_request": {"head": {"sha": head, "repo": FORK}}, "workflow_run": run}
    key = event.removesuffix("_target")
    payload = project.write("../event.json", json.dumps({key: about[key]}))
    assert project.run(event, "-e", payload).out.count("would bring a fork's code") >= 3
    outcomes = [one["outcome"] for one in project.last_run()["jobs"][0]["steps"]]
    assert dict(zip(cases, outcomes, strict=True)) == cases
