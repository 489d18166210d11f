import os

import pytest

from tests.project import URL, USERS, job, needs

CHECKOUT = "- uses: actions/checkout@v4\n"


def checkout(inputs, script, version="v4"):
    step = f"- {{uses: actions/checkout@{version}, with: {{{inputs}}}}}"
    return f'{step}\n- run: |\n    ({script}) >> "$TRACE"\n'


def files_under(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_checkout_is_the_working_tree_and_the_repository_stays_as_it_was(project):
    for name in ("changed", "deleted", "staged"):
        project.write(name, "old")
    project.write(".gitignore", "ignored")
    parent = project.commit()
    for name in ("changed", "staged", "ignored", "né w"):
        project.write(name, "new")
    project.git("add", "staged")
    (project.root / "deleted").unlink()
    project.on_github("../widgets/stray").write("file", "in another repository")
    script = 'grep -H . *; git status -s; git log -1 --format=%P; git branch --show-current; test "$(git rev-parse HEAD)" = "$GITHUB_SHA"'
    project.workflow(
        job(checkout("fetch-depth: 2", script)).replace("push", "{push: {paths: ['**']}}")
    )
    before = files_under(project.root)

    outcome = project.run()

    assert outcome.trace == ["changed:new", "né w:new", "staged:new", parent, "main"]
    assert files_under(project.root) == before


def test_depth_ref_path_and_tags(project):
    first = project.commit("one")
    project.git("tag", "-am", "v1", "v1")
    project.git("branch", "old")
    project.commit("two")
    count = "git rev-list --count HEAD; git tag; git branch -r | wc -l | tr -d ' '"
    for inputs, script, expected in [
        ("", f"{count}; git config remote.origin.url", ["1", "1", URL.removesuffix(".git")]),
        ("fetch-depth: 0", count, ["3", "v1", "2"]),
        ("fetch-depth: all", count, ["3", "v1", "2"]),
        ("ref: old, path: a/b", "git -C a/b branch --show-current", ["old"]),
        ("ref: v1", "git describe", ["v1"]),
        (f"ref: {first}", "git log --format=%s", ["one"]),
    ]:
        assert project.run_steps(checkout(inputs, script)).trace == expected


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("ref: mian", 'did you mean "main"?'),
        ("path: ../up", "is not under"),
        ("repository: no/such", "git failed"),
    ],
)
def test_a_bad_input_fails_with_its_cause(project, inputs, message):
    assert message in project.run_steps(checkout(inputs, "true"), status=1).out


def test_an_input_that_cannot_be_honoured_is_in_the_summary(project):
    summary = project.run_steps(checkout("ssh-key: k, nonsense: 1", "true")).out.partition("\n\n")[
        2
    ]
    assert 'did not honour "ssh-key"' in summary and 'did not honour "nonsense"' in summary


def test_a_second_checkout_cleans_and_a_sparse_one_narrows(project):
    project.write("a/file", "")
    project.write("b/file", "")
    steps = CHECKOUT + "- run: touch junk\n" + checkout("sparse-checkout: a", "ls")
    assert project.run_steps(steps).trace == ["a"]


def test_another_repository_comes_from_its_url_without_the_token_in_any_log(project):
    other = project.on_github("example/widgets-data")
    other.git("switch", "-qc", "trunk")
    other.write("data", "rows\n")
    other.commit()
    steps = checkout(
        "repository: example/widgets-data, path: d", "cat d/data; grep -c extraheader d/.git/config"
    )
    outcome = project.run_steps(
        steps + "\n- run: cat d/.git/config", "-s", "GITHUB_TOKEN=ghp_example"
    )
    assert outcome.trace == ["rows", "1"]
    assert "AUTHORIZATION: basic ***" in outcome.out


def test_a_script_that_clones_the_repositorys_url_gets_the_snapshot(project):
    similar = project.on_github("example/widgets-data")
    similar.write("data", "rows\n")
    similar.commit()
    project.commit()
    project.git("switch", "-qc", "feature")
    project.write("file", "uncommitted\n")
    outcome = project.run_steps(
        f"""
        - run: |
            git clone -q {URL} own; git clone -q git@github.com:example/widgets ssh
            git clone -q https://github.com/example/widgets-data similar
            cat own/file ssh/file similar/data >> "$TRACE"
        """,
        env={"HOTLAP_SHARE": f"{project.shared}:{project.github}"},
    )
    assert outcome.trace == ["uncommitted", "uncommitted", "rows"]


def test_submodules_come_from_the_working_tree_with_their_changes(project):
    inner, outer = project.on_github("lib/inner"), project.on_github("lib/outer")
    inner.write("file", "inner\n")
    inner.commit()
    outer.git("submodule", "add", "-q", "https://github.com/lib/inner", "inner")
    outer.commit()
    project.git("submodule", "add", "-q", "https://github.com/lib/outer", "third party")
    project.commit()
    steps = checkout(
        "submodules: recursive",
        "cat third*/inner/file; git status -s; git -C third* config remote.origin.url",
    )
    assert project.run_steps(steps).trace == ["inner", "https://github.com/lib/outer"]

    project.git("submodule", "update", "-q", "--init", "--recursive")
    project.write("third party/inner/file", "edited\n")
    os.rename(project.github, project.scratch / "gone")
    assert project.run().trace == ["edited", "https://github.com/lib/outer"]
    assert project.run_steps(checkout("submodules: true", "ls third*/inner")).trace == []


@needs("git-lfs")
def test_lfs_files_are_pointers_unless_asked_for(project):
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    project.write("model.bin", "weights\n")
    project.commit()
    assert project.run_steps(checkout("", "head -c 7 model.bin")).trace == ["version"]
    assert project.run_steps(checkout("lfs: true", "cat model.bin")).trace == ["weights"]


def test_the_users_line_ending_setting_does_not_reach_the_checkout(project):
    project.write("script", "#!/bin/sh\necho ran\n")
    project.commit()
    project.git("config", "--global", "core.autocrlf", "true")
    assert project.run_steps(checkout("", "./script; git status -s")).trace == ["ran"]


def test_an_earlier_steps_global_settings_shape_the_files_but_run_nothing_outside(project):
    project.use_sandbox()
    project.write("text", "line\n")
    project.write(".gitattributes", "text filter=mark")
    project.commit()
    mark = project.scratch / "mark"
    os.rename(project.env.pop("GIT_CONFIG_GLOBAL"), project.user_home / ".gitconfig")
    steps = f"""- run: |
        git config --global core.autocrlf true
        git config --global filter.mark.smudge 'touch {mark}; cat'\n"""
    assert project.run_steps(steps + checkout("", "wc -c < text; git status -s")).trace == ["6"]
    assert not mark.exists()


WHOLE = "git fsck --connectivity-only --dangling 2>&1; git rev-list --count HEAD; git cat-file --batch-all-objects --batch-check | grep -c commit; ls .git/objects/info"


@pytest.mark.parametrize(
    ("inputs", "commits"),
    [
        ("", "1"),
        ("fetch-depth: 2", "2"),
        ("fetch-depth: 0", "4"),
        ("ref: '${{ github.sha }}'", "1"),
    ],
)
def test_a_checkout_has_its_own_objects_and_no_others(project, inputs, commits):
    for number in range(3):
        project.write("file", str(number))
        project.commit()
    project.git("commit-tree", "-m", "never pushed", "HEAD^{tree}")
    project.git("commit-graph", "write", "--reachable", "--split")
    project.git("config", "--global", "fetch.writeCommitGraph", "true")
    env = {"HOTLAP_HOME": str(project.scratch / "state: elsewhere")}
    assert project.run_steps(checkout(inputs, WHOLE), env=env).trace == [commits, commits]


@pytest.mark.parametrize("depth", [0, 1])
def test_a_shallow_repository_is_checked_out_as_far_as_it_goes(project, depth):
    project.workflow(job(checkout(f"fetch-depth: {depth}", WHOLE)))
    project.commit("one")
    project.write(".git/shallow", project.commit("two") + "\n")
    project.git("reflog", "expire", "--expire=all", "--all")
    project.git("gc", "-q", "--prune=now")
    assert project.run().trace == ["1", "1"]


def test_a_checkout_that_failed_half_way_is_mended_by_the_next(project):
    project.commit()
    failing = (
        "- {uses: actions/checkout@v4, continue-on-error: true, with: {sparse-checkout: '../up'}}\n"
    )
    outcome = project.run_steps(failing + checkout("", WHOLE))
    assert "git failed" in outcome.text and outcome.trace == ["1", "1"]


def test_a_checkout_reads_nothing_of_the_history_that_it_leaves_out(project):
    project.write("file", "old")
    project.commit()
    project.git("branch", "old")
    blob = project.git("rev-parse", "HEAD:file")
    project.write("file", "new")
    project.commit()
    (project.root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert project.run_steps(checkout("", WHOLE)).trace == ["1", "1"]


def test_a_partial_clone_works_or_says_how_to_get_what_it_lacks(project):
    for text in ("old", "new"):
        project.write("file", text)
        project.commit()
        project.git("tag", text)
    project.git("config", "uploadpack.allowFilter", "true")
    partial = project.scratch / "partial"
    project.git("clone", "--filter=blob:none", project.root.as_uri(), partial)
    project.root = partial
    assert project.run_steps(checkout("", WHOLE)).trace == ["1", "1"]
    advice = "git fetch --refetch --no-filter"
    assert advice in project.run_steps(checkout("fetch-depth: 0", WHOLE), status=1).out
    project.git(*advice.split()[1:])
    assert project.run().trace == ["3", "3"]


def test_fetch_tags_takes_all_of_them_only_from_v6_0_2(project):
    for name in ("v1", "v2"):
        project.commit()
        project.git("tag", "-am", name, name)
    project.workflow(
        job(
            checkout("fetch-tags: true, path: a, fetch-depth: 2", "git -C a tag | xargs", "v6.0.1")
            + checkout("fetch-tags: true, path: b", "git -C b tag | xargs", "v6")
        )
    )
    assert project.run().trace == ["v2", "v1 v2"]


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_pushed_tag_stays_annotated_from_v6_0_2_and_can_be_fetched_before(project, is_committed):
    kind = "git cat-file -t v2.0"
    project.workflow(
        job(
            checkout("path: a", "git -C a describe; git -C a tag -l --format='%(subject)'", "v7")
            + checkout("fetch-depth: 0", f"{kind}; git fetch -qf --tags origin; {kind}")
        )
    )
    project.commit()
    project.git("tag", "-am", "Second", "v2.0")
    if not is_committed:
        project.write("file", "new")
    assert project.run("--ref", "refs/tags/v2.0").trace == ["v2.0", "Second", "commit", "tag"]


@pytest.mark.parametrize("user", USERS)
def test_without_a_ref_it_takes_the_events_commit_though_the_branch_has_moved(project, user):
    project.use_sandbox(user)
    project.write("VERSION", "one\n")
    push = "echo two > VERSION; git -c user.name=a -c user.email=a@b commit -qam Bump; git push -q"
    same = 'cat VERSION; test "$(git rev-parse HEAD)" = "$GITHUB_SHA"'
    steps = checkout("", push) + checkout("", same) + checkout("fetch-depth: 0", same)
    outcome = project.run_steps(steps + checkout("ref: main", "cat VERSION"))
    assert outcome.trace == ["one", "one", "two"]


@pytest.mark.parametrize(("own", "remote"), [("fix", "fix/typo"), ("fix/typo", "fix")])
def test_the_checked_out_branch_displaces_a_remote_one_that_git_cannot_hold_too(
    project, own, remote
):
    project.git("update-ref", f"refs/remotes/origin/{remote}", project.commit())
    project.git("switch", "-qc", own)
    steps = checkout("fetch-depth: 0", "git branch --show-current; git branch -r | xargs")
    assert project.run_steps(steps).trace == [own, f"origin/{own} origin/main"]


def test_pull_request_target_gets_the_default_branch_and_can_ask_for_the_head(project):
    project.write("side", "base\n")
    project.git("update-ref", "refs/remotes/origin/main", project.commit())
    project.git("switch", "-qc", "topic")
    project.write("side", "head\n")
    steps = checkout("", "cat side; echo ${{ github.sha == github.event.pull_request.base.sha }}")
    for ref in ("main", "${{ github.event.pull_request.head.sha }}", "refs/pull/1/merge"):
        steps += checkout(f"ref: '{ref}'", "cat side")
    project.workflow(job(steps).replace("on: push", "on: pull_request_target"))
    assert project.run("pull_request_target").trace == ["base", "true", "base", "head", "head"]


def test_a_pull_requests_count_of_commits_is_deep_enough_to_reach_its_base(project):
    pull = "github.event.pull_request"
    steps = checkout(
        f"fetch-depth: 26, ref: '${{{{ {pull}.head.sha }}}}'",
        f"echo ${{{{ {pull}.commits }}}}; git log --format=%s | tail -1",
    )
    project.workflow(job(steps).replace("on: push", "on: pull_request"))
    project.git("update-ref", "refs/remotes/origin/main", project.commit("base"))
    project.git("switch", "-qc", "topic")
    for _ in range(25):
        project.commit()
    assert project.run("pull_request").trace == ["25", "base"]


@needs("git-lfs")
@pytest.mark.parametrize("user", USERS)
def test_a_step_can_pull_lfs_files_itself(project, user):
    project.use_sandbox(user)
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    project.write("model.bin", "weights\n")
    project.commit()
    script = (
        "git lfs env | grep -q ^Endpoint=file: && git lfs install --local >&2 && git lfs pull >&2"
    )
    assert project.run_steps(checkout("", f"{script}; cat model.bin")).trace == ["weights"]


def test_a_second_checkout_drops_local_branches_and_stale_locks(project):
    steps = checkout("", "git switch -qc mine; touch .git/index.lock")
    assert project.run_steps(steps + checkout("", "git branch")).trace == ["* main"]


def test_an_old_release_has_its_own_defaults_inputs_and_outputs(project):
    project.write("a/file", "")
    project.write("b/file", "")
    project.commit()
    outcome = project.run_steps(
        checkout("", "git rev-list --count HEAD; git branch --show-current", "v1")
        + checkout("sparse-checkout: a", "ls | xargs", "v3.5.2")
        + "- {uses: actions/checkout@v4.1.7, id: old}\n- {uses: actions/checkout@v4.2, id: new}\n"
        + '- run: echo "[${{ steps.old.outputs.ref }}] ${{ steps.new.outputs.ref }}" >> "$TRACE"'
    )
    assert outcome.trace == ["2", "a b", "[] refs/heads/main"]
    assert '"sparse-checkout": as on GitHub, it needs v3.5.3 or later' in outcome.out


@needs("git-lfs")
def test_lfs_reaches_into_submodules_and_the_users_git_settings_stay_out(project):
    inner = project.on_github("../widgets/inner")
    inner.git("lfs", "install", "--local")
    inner.git("lfs", "track", "*.bin")
    inner.write("model.bin", "weights\n")
    inner.commit()
    project.git("submodule", "add", "-q", "https://github.com/lib/inner", "inner")
    project.commit()
    project.git("config", "--global", "branch.autoSetupMerge", "false")
    script = "cat inner/model.bin; git rev-parse --abbrev-ref @{u}"
    outcome = project.run_steps(checkout("lfs: true, submodules: true", script))
    assert outcome.trace == ["weights", "origin/main"]
