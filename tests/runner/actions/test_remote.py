"""Actions and called workflows of other repositories. A folder of git repositories stands in for github.com."""

import shutil

import pytest

from tests.project import needs


def composite(text):
    return (
        f'runs: {{using: composite, steps: [{{shell: bash, run: \'echo "{text}" >> "$TRACE"\'}}]}}'
    )


@pytest.fixture
def library(project):
    repository = project.on_github("org/library")
    repository.write("action.yml", composite("old $GITHUB_ACTION_REF"))
    repository.old = repository.commit()
    repository.git("tag", "-am", "v1", "v1")
    repository.write("action.yml", composite("new ${{ github.action_repository }}"))
    repository.write("deep/er/action.yml", "runs: {using: composite, steps: [{uses: $/}]}")
    repository.write(".gitattributes", "deep export-ignore")
    repository.commit()
    return repository


def test_an_action_by_tag_branch_sha_and_sub_path(project, library):
    refs = [
        "org/library@v1",
        f"org/library@{library.old}",
        "org/library@main",
        "org/library/deep/er@main",
    ]
    outcome = project.run_steps("\n".join(f"- uses: {ref}" for ref in refs))
    assert outcome.trace == ["old v1", f"old {library.old}", "new org/library", "new org/library"]


def test_parallel_jobs_fetch_once_and_offline_uses_what_is_kept(project, library):
    log = project.scratch / "git-trace"
    keys = {"strategy": "{matrix: {n: [1, 2, 3, 4]}}"}
    assert (
        "run once without --offline"
        in project.run_steps("- uses: org/library@main", "--offline", status=1, **keys).out
    )
    assert len(project.run(env={"GIT_TRACE": str(log)}).trace) == 4
    assert (
        log.read_text().count("built-in: git fetch")
        == log.read_text().count("built-in: git ls-remote")
        == 1
    )

    library.write("action.yml", composite("newer"))
    library.commit()
    assert project.run("--offline").trace[0] == "new org/library"
    assert project.run().trace[0] == "newer"
    shutil.rmtree(library.root)
    outcome = project.run()
    assert outcome.trace[0] == "newer" and "used the kept copy" in outcome.out


@pytest.mark.parametrize(
    ("uses", "message"),
    [
        ("org/gone@v1", "--skip-action org/gone leaves it out"),
        ("org/library@v9", 'no tag or branch "v9"'),
        ("org/library/nowhere@v1", "has no action.yml"),
        ("org/library@main", 'org/library@main/action.yml:1:8: unexpected key "usnig"'),
    ],
)
def test_an_unreachable_or_broken_action_fails_the_job_before_its_first_step(
    project, library, uses, message
):
    library.write("action.yml", "runs: {usnig: composite}")
    library.commit()
    outcome = project.run_steps(f'- run: echo ran >> "$TRACE"\n- uses: {uses}', status=1)
    assert message in outcome.out and outcome.trace == []
    assert not list(project.home.glob("actions/*/*/incoming"))


def test_an_action_whose_step_is_skipped_need_not_be_reachable(project):
    project.run_steps("- {uses: org/gone@v1, if: github.event_name == 'release'}")


@needs("node")
def test_pre_steps_run_before_the_first_step_and_share_state(project):
    action = project.on_github("org/stages")
    action.write("action.yml", "runs: {using: node20, pre: s.js, main: s.js, post: s.js}")
    action.write(
        "s.js",
        """
        const fs = require("fs"), count = Number(process.env.STATE_count || 0) + 1;
        fs.appendFileSync(process.env.GITHUB_STATE, `count=${count}\\n`);
        fs.appendFileSync(process.env.TRACE, `stage ${count}\\n`);
    """,
    )
    action.commit()
    outcome = project.run_steps('- run: echo first >> "$TRACE"\n- uses: org/stages@main')
    assert outcome.trace == ["stage 1", "first", "stage 2", "stage 3"]


def test_a_node_that_is_too_old_is_named_with_the_fix(project):
    project.write("js/action.yml", "runs: {using: node24, main: action.yml}")
    project.write("../old/node", "#!/bin/sh\necho v12.22.0")
    outcome = project.run_steps(
        "- uses: $/js", env={"PATH": f"{project.scratch}/old:{project.env['PATH']}"}, status=1
    )
    assert "is 12; install Node.js 24" in outcome.out


def test_a_remote_called_workflow_resolves_its_own_paths_in_its_own_repository(project, library):
    library.workflow(
        "on: workflow_call\njobs: {a: {uses: ./.github/workflows/inner.yml}}", "outer.yml"
    )
    library.workflow(
        """
        on: workflow_call
        jobs:
          b:
            runs-on: self-hosted
            steps:
              - uses: $/deep/er
              - run: echo "${{ job.workflow_repository }} $GITHUB_REPOSITORY" >> "$TRACE"
        """,
        "inner.yml",
    )
    library.commit()
    project.workflow("on: push\njobs: {call: {uses: org/library/.github/workflows/outer.yml@main}}")
    assert project.run().trace == ["new org/library", "org/library example/widgets"]
    project.workflow("on: push\njobs: {call: {uses: org/library/.github/workflows/gone.yml@main}}")
    assert "w.yml:2:21: org/library@main has no" in project.run(status=2).err


def test_plan_looks_inside_a_called_workflow_that_is_kept(project, library):
    library.workflow(
        "on: workflow_call\njobs: {call: {uses: ./.github/workflows/inner.yml, secrets: inherit}}",
        "outer.yml",
    )
    library.workflow(
        "on: workflow_call\njobs: {a: {runs-on: self-hosted, steps: [{run: 'echo ${{ secrets.KEY }}'}]}}",
        "inner.yml",
    )
    library.commit()
    called = "org/library/.github/workflows/outer.yml@main"
    project.workflow(f"on: push\njobs: {{call: {{uses: {called}, secrets: inherit}}}}")

    def missing():
        before = {path: path.lstat().st_mtime_ns for path in project.home.rglob("*")}
        (workflow,) = project.hotlap("plan", "--json").json["workflows"]
        assert before == {path: path.lstat().st_mtime_ns for path in project.home.rglob("*")}
        return [one["name"] for one in workflow["missing"]]

    assert missing() == [called]
    project.run()
    assert missing() == ["KEY"]


def test_plan_names_what_a_run_will_need(project, library):
    project.run_steps("- uses: org/library@v1")
    project.workflow("""
        on: push
        jobs:
          a:
            runs-on: linux.g5.12xlarge.nvidia.gpu
            strategy: {matrix: {cuda: ["12.4"]}}
            container: cuda:${{ matrix.cuda }}
            env: {A: "${{ secrets.GIVEN }}", B: "${{ secrets.hf_token }}"}
            steps: [{uses: actions/checkout@v4}, {uses: org/library@v1}, {uses: org/other@v2}]
    """)
    plan = project.hotlap(
        "plan",
        "--json",
        "-s",
        "GIVEN=x",
        "--cpu",
        env={"DOCKER_HOST": f"unix://{project.scratch}/none"},
    )
    assert [(one["kind"], one["name"]) for one in plan.json["workflows"][0]["missing"]] == [
        ("action", "org/other@v2"), ("docker", "Docker"), ("image", "cuda:12.4"), ("secret", "HF_TOKEN")
    ]  # fmt: skip


@needs("node")
def test_a_folder_stands_in_for_the_actions_in_a_repositorys_subfolders(project):
    project.write("../clone/restore/action.yml", "runs: {using: node20, main: ../dist/main.js}")
    project.write("../clone/dist/main.js", "require('fs').writeFileSync(process.env.TRACE, 'mine')")
    steps = "- uses: actions/cache/restore@v4"
    assert project.run_steps(steps, "--action", "actions/cache=../clone").trace == ["mine"]


def test_an_action_has_its_version_filled_in_as_in_githubs_archives(project):
    action = project.on_github("org/formatter")
    action.write(".gitattributes", "version.txt export-subst")
    action.write("version.txt", "$Format:%(describe:tags=true)$\n")
    action.write(
        "action.yml",
        "runs: {using: composite, steps: [{shell: sh, run: cat $GITHUB_ACTION_PATH/version.txt >> $TRACE}]}",
    )
    action.git("tag", "25.1.0", action.commit())
    action.commit()
    assert project.run_steps("- uses: org/formatter@main").trace[0].startswith("25.1.0-1-g")
