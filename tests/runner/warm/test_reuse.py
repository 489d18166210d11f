"""Which steps a warm job reuses, and what it has after them."""

import json
import os
import sys
from pathlib import Path

import pytest
import uv

from tests.docker import uses_docker
from tests.project import USERS, job, wait_for

as_both_users = pytest.mark.parametrize("project", USERS, indirect=True)


@as_both_users
def test_a_later_job_has_all_that_the_reused_steps_left(project):
    project.write("requirements.txt", "one\n")
    project.write("old/gone.txt", "")
    project.write("code.py", "first\n")
    project.write("../home/.gitconfig", "[http]\nextraheader = secret\n")
    project.write(
        "action/action.yml",
        """
        outputs: {n: {value: "${{ steps.i.outputs.n }}"}}
        runs: {using: composite, steps: [{id: i, shell: bash, run: echo n=5 >> $GITHUB_OUTPUT}]}
        """,
    )
    places = "built ~/built /tmp/built /usr/local/built /etc/built /built $RUNNER_TEMP/built"
    project.steps(
        f'echo ">install"; for to in {places}; do cp requirements.txt $to; done; rm -r old',
        "echo '[a]' >> ~/.gitconfig; mkdir ~/.ssh; echo own > ~/.ssh/id; echo A=b >> $GITHUB_ENV",
        "mkdir bin; printf 'echo tool' > bin/tool; chmod +x bin/tool; echo $PWD/bin >> $GITHUB_PATH",
        "- {id: act, uses: ./action}",
        f'echo ">"$(cat {places} code.py ~/.ssh/id; tail -1 ~/.gitconfig; tool; ls -d old) $A '
        "${{ steps.act.outputs.n }}",
    )
    first = project.warm()
    assert first.said == ["install", f"{'one ' * 7}first own [a] tool b 5"]
    assert "kept 4 steps" in first.out

    project.write("code.py", "second and longer\n")
    second = project.warm()
    assert second.said == [f"{'one ' * 7}second and longer own [a] tool b 5"]
    assert "reused 4 steps from" in second.out
    assert "Run ./action" in second.out.partition("saving")[2]

    project.write("requirements.txt", "two\n")
    third = project.warm()
    assert third.said == ["install", f"{'two ' * 7}second and longer own [a] tool b 5"]
    assert "ran again: requirements.txt changed" in third.out
    assert not os.path.exists("/usr/local/built")


def test_the_summary_says_why_a_step_ran_again(project):
    project.write("tests/a.py", "")
    script = 'echo ">ran"; ls tests; test ! -e setup.cfg || true; echo ${{ vars.V }}'
    project.steps(script, "true")
    project.warm()

    def why(*arguments, **more):
        outcome = project.warm(*arguments, **more)
        assert outcome.said == ["ran"]
        return outcome.out.partition("ran again: ")[2].splitlines()[0]

    project.write("tests/b.py", "")
    assert why() == "tests/b.py was added"
    project.write("setup.cfg", "")
    assert why() == "setup.cfg was added"
    assert why("--var", "V=1") == "vars.v changed"
    assert why("--env", "E=1") == "the variable E changed"
    assert why("--refresh") == "this run makes its layers afresh"
    project.steps(f"{script}; true", "true")
    assert why() == "the step changed"
    assert why(env={"HOTLAP_WARM_EXPIRY": "0s"}) == "its layer has expired"


def notes_by_case(project, cases, *arguments):
    """Runs a job for each list of steps. Gives the notes of each."""

    def own(number, steps):
        written = [one if isinstance(one, dict) else {"run": one} for one in steps]
        steps = [{"uses": "actions/checkout@v4"}, *written, {"run": "true"}]
        return {"runs-on": "self-hosted", "env": {"CASE": number}, "steps": steps}

    jobs = {f"j{number}": own(number, steps) for number, steps in enumerate(cases)}
    project.workflow(json.dumps({"on": "push", "jobs": jobs}))
    ended = project.warm("--json", *arguments).json["runs"][0]["jobs"]
    notes = {job["id"]: "\n".join(job["notes"]) for job in ended}
    return [notes[name] for name in jobs]


def test_every_way_to_see_a_file_counts_as_far_as_it_goes(project):
    mapped = "import mmap; f = open('mapped'); mmap.mmap(f.fileno(), 0, prot=1)"
    expected = {
        f'python -SIc "{mapped}"': "mapped changed",
        "stat -c %s grown": "grown changed",
        "test -x mode || true": "mode changed",
        "readlink link": "link changed",
        "ln -s $PWD/linked /tmp/link; cat /tmp/link": "linked changed",
        "test -e removed || true": "removed was removed",
        "test -e new/file || true": "new was added",
        "echo folder/*": "folder/added was added",
        "stat mapped; echo other/*": "reused 1 step",
    }
    for name in ("mapped", "grown", "mode", "linked", "removed", "folder/file", "other/file"):
        project.write(name, "1")
    (link := project.root / "link").symlink_to("here")
    cases = [[script] for script in expected]
    notes_by_case(project, cases)
    for name in ("mapped", "linked", "new/file", "folder/added"):
        project.write(name, "2")
    for name in ("grown", "other/file"):
        project.write(name, "22")
    (project.root / "mode").chmod(0o755)
    (project.root / "removed").unlink()
    link.unlink()
    link.symlink_to("away")
    for words, found in zip(expected.values(), notes_by_case(project, cases), strict=True):
        assert words in found


def test_what_counts_of_the_commit_and_the_run(project):
    expected = {
        "echo $GITHUB_SHA": "github.sha changed",
        "echo ${{ github.run_id }}": "github.run_id changed",
        "sh names-it.sh": "github.sha changed",
        "env | grep -i _sha= > variables": "github.sha changed",
        "git describe --always": "it reads .git",
        "cat $GITHUB_EVENT_PATH": "it reads the event's payload",
        "git config --list; echo ${{ github.repository }} $GITHUB_REF": "reused 1 step",
        "echo ${{ hashFiles('**/*.txt') }} ${{ github.token }}": "reused 1 step",
    }
    project.write("names-it.sh", 'test -n "$GITHUB_SHA"')
    project.write("a.txt", "")
    for text in ("1", "22"):
        project.write("code.py", text)
        project.commit()
        notes = notes_by_case(project, [[script] for script in expected])
    for words, found in zip(expected.values(), notes, strict=True):
        assert words in found


def test_a_step_with_effects_and_those_after_it_are_not_kept(project):
    post = "import urllib.request as r; r.urlopen('$GITHUB_API_URL/x', b'')"
    upload = {"uses": "actions/upload-artifact@v4", "with": {"path": ".github/workflows/w.yml"}}
    expected = {
        "which has just been written": f"echo x >> {project.shared}/file",
        "it leaves a process running": "sleep 600 > /dev/null 2>&1 &",
        "it changes /dev/shm": "touch /dev/shm/file",
        "it is given a secret, in secrets.key": "test -n '${{ secrets.KEY }}'",
        "it masks a value": "echo ::add-mask::hidden-value",
        "it leaves a secret or the job's token in a file": "echo ${{ github.token }} > ~/token",
        "it fetches from the repository or pushes": "git push -q origin HEAD:refs/heads/new",
        "it calls the job's API or uploads something (POST /x)": f'python -c "{post}" || true',
        "it leaves a report for the run": "echo {} > $HOTLAP_JOB_DIR/sizes.json",
        "it uses actions/upload-artifact": upload,
        "it failed": {"run": "false", "continue-on-error": True},
        "it runs beside other steps": {"run": "true", "background": True},
    }
    cases = [["true", step, "true"] for step in expected.values()]
    notes = notes_by_case(project, cases, "-s", "KEY=a-secret-value")
    for words, found in zip(expected, notes, strict=True):
        assert words in found
        assert "kept 1 step " in found
    assert len(project.layers) == len(cases)


def test_the_last_run_step_runs_although_a_clean_up_follows_it(project):
    project.steps('echo ">install"', 'echo ">test"', "- {run: 'echo \">logs\"', if: always()}")
    project.warm()
    assert project.warm().said == ["test", "logs"]


def test_a_shared_path_that_a_step_read_must_be_the_same(project):
    data = project.write("../shared/data", "1")
    wait_for(lambda: project.write("../clock", "").stat().st_ctime > data.stat().st_ctime + 0.1)
    project.steps('echo ">other"', f'echo ">$(cat {data})"', "true")
    assert project.warm().said == ["other", "1"]
    assert project.warm().said == []
    data.write_text("2")
    assert project.warm().said == ["2"]


def test_legs_with_the_same_first_steps_make_them_once(project):
    project.steps(
        'echo ">quick"; echo $RANDOM$RANDOM > one',
        'echo ">slow"; sleep 1; cp one two',
        'echo ">${{ matrix.n }}"',
        'cmp one two; echo ">id $(cat two)"',
        strategy="{matrix: {n: [1, 2, 3]}}",
    )
    said = project.warm(env={"HOTLAP_WARM_THRESHOLD": "1s"}).said
    ids = [one for one in said if one.startswith("id")]
    assert said.count("slow") == 1
    assert {"1", "2", "3"} <= set(said)
    assert len(ids) == 3
    assert len(set(ids)) == 1


@as_both_users
def test_steps_before_and_between_checkouts_are_reused(project):
    project.write("code.py", "1")
    steps = """
        - run: echo ">first"; echo a > ~/a
        - uses: actions/checkout@v4
        - run: echo ">second"; echo b > b
        - {uses: actions/checkout@v4, with: {path: again}}
        - run: echo ">third"; echo c > again/c
        - run: echo ">"$(cat ~/a b again/c code.py again/code.py); git diff-index --quiet HEAD
        - uses: actions/checkout@v4
        - {run: 'echo ">"$(ls)', if: always()}
    """
    project.workflow(job(steps))
    assert project.warm().said == ["first", "second", "third", "a b c 11", "code.py"]
    project.write("code.py", "2")
    assert project.warm().said == ["a b c 22", "code.py"]


def test_what_was_built_stays_newer_than_its_source(project):
    project.write("in", "")
    project.steps("sleep 0.05; cp in out", "test out -nt in; git diff-index --quiet HEAD")
    project.warm()
    assert "reused 1 step" in project.warm().out


def test_a_committed_file_stays_as_new_as_what_it_is_made_from(project):
    project.write("requirements.txt", "six")
    check = "test ! requirements.in -nt requirements.txt; test ! requirements.in -nt installed"
    project.steps("sleep 0.05; cp requirements.txt installed", check)
    for wanted in ("six", "six", "six idna"):
        project.write("requirements.in", wanted)
        outcome = project.warm()
    assert "reused 1 step" in outcome.out


def test_folders_and_submodules_go_back_in_time_too_and_each_job_to_a_time_of_its_own(project):
    project.write("assets/a", "")
    project.write("index", "a")
    (library := project.on_github("example/library")).write("file", "")
    library.commit()
    project.git("submodule", "add", "-q", "https://github.com/example/library", "vendor")
    checks = "test ! assets -nt index; git -C vendor diff-index --quiet HEAD"
    steps = f"- run: sleep 0.05\n- run: {checks}; echo \\>$(stat -c %y vendor/.git)"
    project.workflow(job("- {uses: actions/checkout@v4, with: {submodules: true}}\n" + steps))
    outcomes = [project.warm() for _ in range(3)]
    assert "reused 1 step" in outcomes[-1].out
    assert len({one.said[0] for one in outcomes}) == len(outcomes)


def test_a_build_stays_newer_than_head_and_its_source_beside_another_cache(project):
    cache = '- {uses: actions/cache@v4, with: {path: data, key: "${{ github.run_id }}"}}'
    project.write("in", "")
    project.steps("sleep 0.05; cp in out", cache, "test out -nt in; test out -nt .git/HEAD")
    project.warm()
    assert "reused 1 step" in project.warm().out


def test_beside_a_cache_of_an_earlier_run_the_source_has_its_new_times(project):
    """mypy takes a file of the same size and second for the one that it has checked."""
    cache = '- {uses: actions/cache@v4, with: {path: .mypy_cache, key: "${{ github.run_id }}"}}'
    project.write("code", "")
    project.steps("true", cache, 'test code -nt "$TRACE"')
    for _ in range(2):
        project.trace_file.write_text("")
        outcome = project.warm()
    assert "reused 1 step" in outcome.out


def test_the_packages_of_a_reused_step_are_neither_gone_nor_new(project):
    installs = [f"echo Successfully installed {one}" for one in ("torch-2.0", "own-$(cat version)")]
    project.steps(*installs, "test ! -e broken")
    for version in ("1", "2"):
        project.write("version", version)
        project.warm()
    project.write("broken", "")
    project.write("version", "3")
    assert "; own 2 → 3\n" in project.warm(status=1).out
    assert "; own 2 → 3\n" in project.warm("--refresh", status=1).out
    project.write("version", "4")
    (project.root / "broken").unlink()
    project.warm("--refresh")
    project.write("broken", "")
    project.write("version", "5")
    assert "; own 4 → 5\n" in project.warm(status=1).out


def test_a_post_step_of_a_reused_step_runs(project):
    cache = "- {uses: actions/cache@v4, with: {path: data, key: k}}"
    project.steps(cache, "echo 1 > data", "test ! -e fail")
    project.write("fail", "")
    project.warm(status=1)
    (project.root / "fail").unlink()
    second = project.warm()
    assert "reused 2 steps" in second.out
    assert "Cache saved with key: k" in second.text
    third = project.warm()
    assert "a cache that it looks for has been saved" in third.out
    assert "not saving cache" in third.text
    assert "reused 2 steps" in project.warm().out


def test_a_job_that_only_works_without_its_cache_fails_once_that_is_saved(project):
    project.steps(
        "- {id: c, uses: actions/cache@v4, with: {path: tool, key: k}}",
        "- {if: steps.c.outputs.cache-hit != 'true', run: touch tool; echo T=1 >> $GITHUB_ENV}",
        'test "$T" = 1',
    )
    project.warm()
    project.warm(status=1)


@pytest.mark.parametrize("name, is_reused", [("name", True), ("id", False)])
def test_the_cache_of_a_set_up_action_counts_if_steps_can_ask_about_it(project, name, is_reused):
    project.leave_unmeasured()
    project.write("requirements.txt", "")
    inputs = f"{{python-version: '3.{sys.version_info.minor}', cache: pip}}"
    set_up = f"- {{{name}: python, uses: actions/setup-python@v5, with: {inputs}}}"
    project.steps(set_up, "mkdir -p ~/.cache/pip; touch ~/.cache/pip/wheel", "true")
    assert "Cache saved" in project.warm().text
    assert ("reused 2 steps" in project.warm().out) == is_reused


@pytest.mark.parametrize("place", ["cache", "share"])
@pytest.mark.parametrize("look", ["test -f code", "cat code"])
def test_what_was_built_from_other_source_does_not_look_up_to_date(project, look, place):
    key = 'key: "b-${{ github.run_id }}", restore-keys: b-'
    cache = f"- {{uses: actions/cache@v4, with: {{path: built, {key}}}}}"
    built, restore = ("built", [cache]) if place == "cache" else (project.shared / "built", [])
    build = f'test {built} -nt code || cp code {built}; echo ">$(cat {built})"'
    project.steps(look, *restore, build)
    for text in ("a\n", "b\n", "a\n"):
        project.write("code", text)
        assert project.warm().said == [text.strip()]


def test_a_checkout_has_the_settings_that_a_reused_step_left(project):
    project.write("file", "a\n")
    steps = "- run: git config --global core.autocrlf true\n- uses: actions/checkout@v4\n"
    project.workflow(job(f'{steps}- run: echo ">$(wc -c < file)"'))
    assert project.warm().said == ["3"]
    again = project.warm()
    assert "reused 1 step" in again.out
    assert again.said == ["3"]


@pytest.mark.parametrize("path", ["~/sets/new", "data/new"])
def test_a_file_that_was_missing_from_a_shared_path_must_still_be(project, path):
    project.leave_unmeasured()
    (folder := project.scratch / "sets").mkdir()
    (project.root / "data").symlink_to(project.user_home / "sets")
    wait_for(lambda: project.write("../clock", "").stat().st_ctime > folder.stat().st_ctime + 0.1)
    share = ("--share", f"{project.user_home}/sets={folder}")
    project.steps(f"test ! -e {path}", "true")
    project.run(*share)  # The kernel now remembers the miss.
    assert "kept 1 step" in project.warm(*share).out
    (folder / "new").touch()
    project.warm(*share, status=1)


def test_a_step_runs_again_under_another_memory_limit(project):
    project.steps("true", "true")
    for memory in ("2GiB", "1GiB"):
        runner = f'[[runners]]\nlabels = ["self-hosted"]\nenforce = true\nmemory = "{memory}"'
        project.write("hotlap.toml", runner)
        outcome = project.warm()
    assert "ran again: the job's memory limit changed" in outcome.out


def test_the_last_script_is_one_that_runs_in_this_combination(project):
    project.steps(
        'echo ">install"',
        "- {run: 'echo \">a\"', if: matrix.n == 'a'}",
        "- {run: 'echo \">b\"', if: matrix.n == 'b'}",
        "- {run: 'echo \">w\"', if: runner.os == 'Windows'}",
        "- {run: 'echo \">docs\"', if: matrix.env == 'job' && strategy.job-index == 0}",
        strategy="{matrix: {n: [a, b], env: [unit]}}",
    )
    project.warm()
    assert sorted(project.warm().said) == ["a", "b"]
    assert project.said(project.hotlap("shell", "-j", "a", "-c", "true")).said == ["install"]


def test_the_last_script_may_ask_for_what_only_the_runner_knows(project):
    project.steps('echo ">install"', "- {run: 'echo \">test\"', if: github.job == 'a'}")
    project.warm()
    assert project.warm().said == ["test"]


def test_legs_of_one_name_each_keep_their_layers(project):
    keys = {"name": "on ${{ matrix.os }}", "strategy": "{matrix: {os: [a], n: [1, 2, 3, 4, 5, 6]}}"}
    project.steps('echo ">${{ matrix.n }}"', "true", **keys)
    assert "ran again" not in project.warm("--concurrent-jobs", "1").out
    assert project.warm("--concurrent-jobs", "1").said == []


def test_a_leg_says_why_the_layer_that_another_made_no_longer_serves(project):
    project.write("requirements.txt", "1")
    project.steps("cat requirements.txt", "true", strategy="{matrix: {shard: [1, 2]}}")
    project.warm("--matrix", "shard:1")
    project.write("requirements.txt", "2")
    assert "requirements.txt changed" in project.warm("--matrix", "shard:2").out


def test_a_resumed_warm_job_has_the_repositorys_own_action_as_it_is_now(project):
    action = "runs: {using: composite, steps: [{shell: sh, run: 'echo \">%s\"'}]}"
    project.write("action/action.yml", action % "old")
    project.steps("- uses: $/action", "exit 1")
    project.warm(status=1)
    project.write("action/action.yml", action % "new")
    assert project.said(project.hotlap("rerun", "--from-step"), status=1).said == ["new"]


def test_a_resumed_warm_job_goes_back_to_a_step_that_read_gits_objects(project):
    project.write("code", "old\n")
    project.steps('echo ">$(git show HEAD:code)"', "exit 1")
    project.warm(status=1)
    project.warm(status=1)
    project.write("code", "new\n")
    assert project.said(project.hotlap("rerun", "--from-step"), status=1).said == ["new"]


def test_a_branch_uses_the_layers_of_the_default_branch_and_not_the_reverse(project):
    project.steps('echo ">ran"', "true")
    project.commit()
    assert project.warm("--ref", "one").said == ["ran"]
    assert project.warm().said == ["ran"]
    assert project.warm("--ref", "two").said == []


@as_both_users
def test_a_failed_warm_job_is_resumed_with_its_layers(project):
    project.write("code.py", "bad")
    project.steps("echo a > a; echo b > ~/b", 'echo ">"$(cat a ~/b); grep good code.py')
    project.warm(status=1)
    project.warm(status=1)
    assert project.hotlap("shell", "last", "-c", "cat a ~/b; echo c > a").out.endswith("a\nb\n")
    project.write("code.py", "good")
    assert project.said(project.hotlap("rerun", "last", "--from-step")).said == ["c b"]
    assert project.warm().said == ["a b"]


def test_a_slow_set_up_without_the_flag_mentions_it(project):
    project.steps("sleep 0.2", "true")
    env = {"HOTLAP_WARM_THRESHOLD": "0.01s"}
    assert "with --warm, later runs reuse" in project.hotlap("run", env=env).out
    assert not project.layers
    project.write("hotlap.toml", "warm = true")
    assert "--warm" not in project.hotlap("run", env=env).out
    assert project.layers


def test_the_flag_is_not_mentioned_for_a_job_that_can_have_no_layers(project):
    project.steps("sleep 0.2", "false && docker build . || true")
    assert "--warm" not in project.hotlap("run", env={"HOTLAP_WARM_THRESHOLD": "0.01s"}).out
    assert "ran without layers: it uses Docker, in `docker build`" in project.warm().out


def test_the_word_docker_and_a_step_that_cannot_run_leave_layers_on(project):
    release = "- {if: \"startsWith(github.ref, 'refs/tags/')\", run: docker push image}"
    project.steps("# as in the docker image\n    echo pip install docker pytest", release, "true")
    assert "kept 2 steps" in project.warm().out


@pytest.mark.parametrize("quick", [[], ["true"]])
def test_it_says_why_if_only_the_last_run_step_is_slow(project, quick):
    project.steps(*quick, "- {name: Install and test, run: 'true'}")
    outcome = project.warm(env={"HOTLAP_WARM_THRESHOLD": "1h"})
    assert """from "Install and test" on: it is the job's last run step""" in outcome.out


@pytest.mark.parametrize("project", ["root"], indirect=True)
def test_without_fuse_every_step_runs(project):
    hide = 'mount --bind /dev/null /dev/fuse && exec "$@"'
    project.prefix += ["unshare", "--mount", "sh", "-c", hide, "sh"]
    project.steps("echo made > file", 'echo ">$(cat file)"')
    outcome = project.warm()
    assert outcome.said == ["made"]
    assert "cannot be seen without FUSE" in outcome.out
    assert not project.layers


def test_a_job_that_cannot_have_layers_says_so(project):
    project.steps("true", "true")
    assert "ran without layers: it has no sandbox" in project.warm("--isolation", "none").out


def test_a_resumed_warm_job_goes_back_to_the_step_that_saw_an_edit(project):
    project.write("code.py", "bad")
    project.write("formatted", "a\n")
    last = 'echo ">$(cat formatted)"; echo b >> formatted; grep good ~/code.py'
    project.steps('echo ">other"; ls', 'echo ">install"; cp code.py ~', last)
    project.warm(status=1)
    project.warm(status=1)
    assert "+b" in project.hotlap("diff", "last").out
    project.write("code.py", "good")
    assert project.said(project.hotlap("rerun", "--from-step")).said == ["install", "a"]


def test_a_shell_in_a_job_starts_from_its_layers(project):
    project.steps("echo $RANDOM$RANDOM > id", 'echo ">$(cat id)"')
    shell = ("shell", "-j", "a", "--warm", "-c", "cat id")
    assert project.warm().said == project.hotlap(*shell).out.splitlines()


def test_a_refresh_takes_no_layer_that_was_begun_before_it(project):
    """The file in home stands for a download, as no change to it is noticed either."""
    (upstream := project.user_home / "upstream").write_text("good")
    project.steps("cp ~/upstream ~/lib; echo '>fetched'; sleep 3", "grep good ~/lib")
    project.commit()
    earlier = project.start("run", "--warm")
    wait_for(lambda: "] >fetched" in Path(f"{earlier.output}.out").read_text())
    upstream.write_text("broken")
    project.warm("--refresh", status=1)
    assert project.finish(earlier).status == 0


def test_watching_refreshes_once_and_then_reuses(project):
    project.steps('echo ">install"', 'echo ">$(cat code.py)"')
    project.write("code.py", "first")
    output = Path(f"{project.start('run', '--refresh', '--watch').output}.out")
    wait_for(lambda: "Waiting for a change" in output.read_text(), 200)
    project.write("code.py", "second")
    wait_for(lambda: "] >second" in output.read_text(), 200)
    assert output.read_text().count("] >install") == 1


def test_watching_still_refreshes_if_its_first_run_did_not(project):
    project.steps('echo ">install"', 'echo ">test"')
    project.warm()
    project.steps("- mistake: 1")
    output = Path(f"{project.start('run', '--refresh', '--watch').output}.out")
    wait_for(lambda: "Waiting for a change" in output.read_text(), 200)
    project.steps('echo ">install"', 'echo ">test"')
    wait_for(lambda: "] >test" in output.read_text(), 200)
    assert "] >install" in output.read_text()


@uses_docker
def test_a_job_that_turns_out_to_use_docker_fails_once(project, docker):
    project.write("in-container.sh", 'docker run --rm -v "$PWD:/w" busybox cat /w/made || true')
    project.steps("echo '>made' > made", "sh in-container.sh")
    assert "it used Docker, which cannot see the files in layers" in project.warm(status=1).out
    second = project.warm()
    assert second.said == ["made"]
    assert "ran without layers: it uses Docker" in second.out


def test_an_editable_install_outlasts_an_edit_but_not_a_new_module(project, package_index):
    project.leave_unmeasured()  # Coverage writes to a shared path, which ends reuse.
    project.write("pyproject.toml", '[project]\nname = "model"\nversion = "1"\n')
    project.write("model/__init__.py", "")
    project.write("model/layers.py", 'print(">first")')
    install = f'echo ">install"; {uv.find_uv_bin()} pip install -p ~/venv -e .'
    venv = f"{sys.executable} -m venv --without-pip ~/venv"
    project.steps(venv, install, "cd /; ~/venv/bin/python -m model.layers")
    assert project.warm().said == ["install", "first"]
    project.write("model/layers.py", 'print(">second")')
    assert project.warm().said == ["second"]
    project.write("model/more.py", "")
    assert "ran again: model/more.py was added" in project.warm().out


@pytest.mark.parametrize("project", ["plain"], indirect=True)
def test_what_sudo_changed_in_the_system_is_reused(project):
    project.steps("echo '# added' | sudo tee -a /etc/passwd", 'echo ">$(tail -1 /etc/passwd)"')
    project.warm()
    second = project.warm()
    assert "reused 1 step" in second.out
    assert second.said == ["# added"]


def test_a_step_that_could_write_to_the_real_github_is_not_kept(project):
    cases = [["test -n '${{ github.token }}'"], ["git log -1"], ["git config user.name"]]
    given, git, harmless = notes_by_case(project, cases, "-s", "GITHUB_TOKEN=ghp_not_a_real_one")
    assert "it is given a token for the real GitHub" in given
    assert "may push" in git
    assert "kept 1 step" in harmless
