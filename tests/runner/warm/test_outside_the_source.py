"""What a warm job takes from elsewhere: caches, downloads, other repositories and its limits."""

import sys

import pytest
import uv

from tests.project import USERS

BUILD_CACHE = '{path: built, key: "b-${{ github.run_id }}", restore-keys: b-}'


def test_a_cached_build_is_older_than_what_a_reused_step_made(project):
    build = 'test built -nt made || cp made built; echo ">$(cat built)"'
    project.steps("cp code made", f"- {{uses: actions/cache@v4, with: {BUILD_CACHE}}}", build)
    for text in ("a", "b", "a"):
        project.write("code", f"{text}\n")
        outcome = project.warm()
        assert outcome.said == [text]
    assert "reused 1 step" in outcome.out


@pytest.mark.parametrize("project", USERS, indirect=True)
def test_uv_builds_again_although_a_reused_step_wrote_the_project_file(project, package_index):
    project.leave_unmeasured()
    settings = '[project]\nname = "model"\nversion = "0"\n[tool.uv]\npackage = true\n'
    project.write("pyproject.toml", settings)
    sync = f"{uv.find_uv_bin()} sync -p {sys.executable} --no-editable"
    project.steps("sed -i s/0/1/ pyproject.toml", f"{sync}; .venv/bin/python -I -m model")
    for text in ("first", "second"):
        project.write("model.py", f'print(">{text}")')
        outcome = project.warm()
        assert outcome.said == [text]
    assert "reused 1 step" in outcome.out


def test_an_action_that_a_local_one_uses_must_not_have_moved(project):
    other = project.on_github("example/other")
    project.write("local/action.yml", "runs: {using: composite, steps: [uses: example/other@main]}")
    project.steps("- uses: ./local", "true")
    for text in ("old", "new"):
        step = f"{{shell: sh, run: 'echo \">{text}\"'}}"
        other.write("action.yml", f"runs: {{using: composite, steps: [{step}]}}")
        other.commit()
        assert project.warm().said == [text]
        assert project.warm().said == []


def test_a_step_that_failed_inside_an_action_is_not_kept(project):
    step = "{shell: sh, run: 'false', continue-on-error: true}"
    project.write("local/action.yml", f"runs: {{using: composite, steps: [{step}]}}")
    project.steps("- uses: ./local", "true")
    assert "a step of its action failed" in project.warm().out
    assert not project.layers


def test_a_checkouts_condition_sees_what_steps_wrote(project):
    checkout = "- {uses: actions/checkout@v4, if: \"hashFiles('made') != ''\", with: {path: lib}}"
    project.steps("echo 1 > made", checkout, "test -d lib")
    project.warm()
    assert "reused 1 step" in project.warm().out


def test_a_checkout_that_is_skipped_does_not_end_reuse(project):
    project.steps("touch made", "- {uses: actions/checkout@v4, if: false}", 'echo ">ran"', "true")
    project.warm()
    assert project.warm().said == []


def test_a_branch_restores_its_own_entry_under_the_same_key(project):
    cache = "- {uses: actions/cache@v4, with: {path: data, key: k}}"
    project.steps(cache, 'test -e data || echo $GITHUB_REF_NAME > data; echo ">$(cat data)"')
    project.commit()
    project.run("--ref", "other")
    project.run()
    assert project.warm().said == ["main"]
    assert project.warm("--ref", "other").said == ["other"]


def test_a_branch_shares_the_layer_of_an_entry_until_it_has_its_own(project):
    project.workflow("""
        on: push
        jobs:
          build:
            runs-on: self-hosted
            steps:
              - run: echo $GITHUB_REF_NAME > data
              - {if: vars.SAVES, uses: actions/cache/save@v4, with: {path: data, key: k}}
          test:
            needs: build
            runs-on: self-hosted
            steps:
              - {uses: actions/cache@v4, with: {path: data, key: k}}
              - run: echo ">$(cat data)"
        """)
    project.commit()
    project.warm("--var", "SAVES=1")
    shared = project.warm("--ref", "topic")
    assert shared.said == ["main"] and "[test] Reused from a layer" in shared.out
    assert project.warm("--ref", "topic", "--var", "SAVES=1").said == ["topic"]


def test_another_jobs_build_is_older_than_the_source(project):
    project.write("source", "")
    project.workflow("""
        on: push
        jobs:
          build:
            runs-on: self-hosted
            steps:
              - run: touch built; tar cf built.tar built
              - {uses: actions/upload-artifact@v4, with: {name: built, path: built.tar}}
          test:
            needs: build
            runs-on: self-hosted
            steps:
              - uses: actions/checkout@v4
              - run: cat source; sleep 1
              - {uses: actions/download-artifact@v4, with: {name: built}}
              - run: tar xf built.tar; test source -nt built
        """)
    project.warm()
    assert "[test] Reused from a layer" in project.warm().out


@pytest.mark.slow
def test_a_wait_for_a_layer_that_never_comes_is_not_taken_off_the_time_limit(project):
    keys = {"strategy": "{matrix: {shard: [1, 2]}}", "timeout-minutes": 0.25}
    project.steps("sleep 8; sleep 600 > /dev/null 2>&1 &", "true", **keys)
    assert "waiting for a layer" in project.warm("--concurrent-jobs", "2").text


def test_a_step_with_a_computed_name_can_be_skipped(project):
    install = "- {name: 'Install ${{ env.N }}', run: sleep 1; touch made}"
    project.steps("echo N=12 >> $GITHUB_ENV", install, "test -e made")
    both = {"HOTLAP_WARM_THRESHOLD": "1s"}
    assert "kept 2 steps" in project.warm(env=both).out
    project.warm("--skip-step", "Install 12", env=both, status=1)


def test_reused_steps_count_towards_the_time_limit(project):
    project.steps("sleep 2", "sleep 0.5")
    project.warm()
    project.steps("sleep 2", "sleep 0.5", **{"timeout-minutes": 0.035})
    assert "it ran past its limit" in project.warm(status=1).out


def test_a_step_runs_again_where_its_model_was_not_downloaded(project):
    project.leave_unmeasured()
    model = "~/.cache/huggingface/hub/model"
    project.steps(f'echo ">download"; touch {model}', f"test -e {model}")
    project.commit()
    assert project.warm().said == ["download"]
    assert project.warm().said == []
    assert project.warm("--ref", "other").said == ["download"]


def test_a_package_cache_does_not_make_the_install_depend_on_every_folder(project):
    project.leave_unmeasured()
    project.write("requirements.txt", "")
    inputs = f"{{python-version: '3.{sys.version_info.minor}', cache: pip}}"
    project.steps(f"- {{uses: actions/setup-python@v5, with: {inputs}}}", 'echo ">ran"', "true")
    project.warm()
    project.write("tests/test_new.py", "")
    assert project.warm().said == []
    project.write("requirements.txt", "numpy")
    assert "ran again: requirements.txt changed" in project.warm().out


@pytest.mark.parametrize(
    "keys", ["", 'cache-keys = [{file = "pyproject.toml"}, {file = "*.{c,h}"}]']
)
def test_uv_run_keeps_the_build_that_uv_sync_made(project, package_index, keys):
    project.leave_unmeasured()
    settings = f'[project]\nname = "model"\nversion = "0"\n[tool.uv]\npackage = true\n{keys}\n'
    project.write("pyproject.toml", settings)
    extension = 'Extension("model.core", ["core.c"])'
    project.write("setup.py", f"from setuptools import *; setup(ext_modules=[{extension}])")
    project.write("src/model/__init__.py", "")
    project.write("core.c", "#ifndef LEVEL\n#define LEVEL 0\n#endif\nint level() { return LEVEL; }")
    library = "ctypes.CDLL(*glob.glob('src/model/core.*.so'))"
    project.write("check.py", f"import ctypes, glob, model; print('>%d' % {library}.level())")
    sync = f"- {{run: {uv.find_uv_bin()} sync -p {sys.executable}, env: {{CFLAGS: -DLEVEL=7}}}}"
    check = f"{uv.find_uv_bin()} run python check.py"
    project.steps(sync, check, f"{check} && {check}")
    assert project.warm().said == ["7"] * 3
    project.write("check.py", f"{(project.root / 'check.py').read_text()}  # an edit")
    again = project.warm()
    assert again.said == ["7"] * 3 and "reused 1 step" in again.out and "Built" not in again.out
    project.write("core.c", "int level() { return LEVEL + 1; }")
    assert project.warm().said == ["8"] * 3


def test_uv_still_finds_an_environment_from_a_cache_out_of_date(project, package_index):
    settings = '[project]\nname = "model"\nversion = "0"\n[tool.uv]\npackage = true\n'
    project.write("pyproject.toml", settings)
    cache = "- {uses: actions/cache@v4, with: {path: .venv, key: venv}}"
    sync = f"{uv.find_uv_bin()} sync -p {sys.executable} --no-editable"
    project.steps("mkdir ~/tools", cache, sync, ".venv/bin/python -c 'import model'")
    for text in ("1", "22", "333"):
        project.write("src/model/__init__.py", f"print('>{text}')")
        assert project.warm().said == [text]


def test_the_summary_names_a_changed_step_as_it_is_now(project):
    project.steps("echo old", "true")
    project.warm()
    project.steps("echo new", "true")
    assert '"Run echo new" ran again: the step changed' in project.warm().out
