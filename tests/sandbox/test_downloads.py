"""What jobs download is kept for the repository's next run, and only for runs as trusted."""

import subprocess
from types import SimpleNamespace

import pytest
import uv

from hotlap.worker.machine import downloads_owner
from tests.project import USERS, job, needs
from tests.runner.actions.test_python import HERE

PLACES = (
    "~/.cache/pre-commit ~/.npm/_cacache $CONDA_PKGS_DIRS ~/.cargo/registry/cache ~/.cargo/git/db"
)
# It finds and marks a tool as @actions/tool-cache does.
SET_UP = """
    const fs = require("fs"), {env} = process, folder = `${env.RUNNER_TOOL_CACHE}/tool/1.2.3/x64`
    const found = fs.existsSync(folder) && fs.existsSync(`${folder}.complete`)
    if (!found) {
        fs.mkdirSync(folder, {recursive: true})
        fs.writeFileSync(`${folder}/tool`, `#!/bin/sh\\necho ${env.GITHUB_REF_NAME}`, {mode: 0o755})
        fs.symlinkSync("tool", `${folder}/alias`)
        fs.writeFileSync(`${folder}.complete`, "")
    }
    fs.appendFileSync(env.TRACE, found ? "found\\n" : "downloaded\\n")
    fs.appendFileSync(env.GITHUB_PATH, folder)
"""
USE_TOOL = """
    - uses: $/set-up
    - run: cd "$RUNNER_TOOL_CACHE/tool/1.2.3/x64"; echo $(./alias) * >> "$TRACE"; touch installed
"""


def with_action(project):
    project.write("set-up/action.yml", "runs: {using: node20, main: main.js}")
    project.write("set-up/main.js", SET_UP)


@pytest.mark.parametrize("user", USERS)
def test_the_caches_of_pre_commit_npm_conda_and_cargo_are_kept(project, user):
    project.use_sandbox(user)
    steps = f'- run: for one in {PLACES}; do ls "$one/" >> "$TRACE"; touch "$one/kept"; done'
    assert project.run_steps(steps).trace == []
    assert project.run().trace == ["kept"] * 5
    assert not list(project.user_home.iterdir())


@needs("npm")
def test_npm_finds_what_an_earlier_run_has_cached(project):
    project.use_sandbox()
    project.write("../shared/package/package.json", '{"name": "kept", "version": "1.0.0"}')
    subprocess.run(["tar", "-czf", "kept.tgz", "package"], cwd=project.shared, check=True)
    project.run_steps(f"- run: npm cache add --offline {project.shared}/kept.tgz")
    assert "kept.tgz" in project.run_steps('- run: npm cache ls >> "$TRACE"').trace[0]


@needs("node")
@pytest.mark.parametrize("user", USERS)
def test_a_tool_is_kept_as_its_action_left_it(project, user):
    project.use_sandbox(user)
    with_action(project)
    assert project.run_steps(USE_TOOL).trace == ["downloaded", "main alias tool"]
    for _ in range(2):
        assert project.run().trace == ["found", "main alias tool"]


@needs("node")
def test_another_branch_cannot_plant_anything_for_the_default_branch(project):
    project.use_sandbox()
    with_action(project)
    plant = '    - run: ls ~/.cache/pip/ >> "$TRACE"; touch ~/.cache/pip/"$GITHUB_REF_NAME"'
    project.workflow(job(USE_TOOL + plant))
    project.commit()
    project.git("switch", "-qc", "other")
    assert project.run().trace == ["downloaded", "other alias tool"]
    assert project.run().trace == ["found", "other alias tool", "other"]
    project.git("switch", "-q", "main")
    assert project.run().trace == ["downloaded", "main alias tool"]


def test_each_kind_of_run_has_downloads_of_its_own():
    source = SimpleNamespace(identity="example/widgets", default_branch="main")
    runs = [
        ("own", "push", "refs/heads/main"),
        ("own", "push", "refs/heads/other"),
        ("own", "push", "refs/tags/main"),
        ("own", "workflow_run", "refs/heads/main"),
        ("fork", "pull_request_target", "refs/heads/main"),
        ("remote", "push", "refs/heads/main"),
    ]
    owners = {
        downloads_owner(source, t, {"event_name": event, "ref": ref}) for t, event, ref in runs
    }
    assert len(owners) == len(runs)


@pytest.mark.parametrize(
    ("user", "flag"), [("root", "--cold"), ("plain", "--cold"), ("plain", "--refresh")]
)
def test_pip_keeps_a_wheel_of_a_download_but_not_of_the_workspace(
    project, package_index, user, flag
):
    project.use_sandbox(user)
    project.env["HOTLAP_WARM_THRESHOLD"] = "0s"
    project.write("pyproject.toml", '[project]\nname = "own"\nversion = "1"')
    steps = f"""
        - uses: actions/checkout@v4
        - {{uses: actions/setup-python@v5, with: {{python-version: '{HERE}'}}}}
        - run: {uv.find_uv_bin()} build --sdist
        - run: pip install --use-pep517 --no-binary six six "own @ file://$PWD/dist/own-1.tar.gz"
        - run: cd /; python -c 'import own' >> "$TRACE"
        """
    project.workflow(job(steps))
    for text in ("first", "second", "third"):
        project.write("own.py", f"print('{text}')")
        outcome = project.run(flag)
        assert outcome.trace == [text]
        assert ("Building wheel for six" in outcome.out) == (text == "first")
        assert "nothing is reused" not in outcome.out
