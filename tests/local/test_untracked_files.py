"""A step that a resumed job runs again does not find what it had made before."""

import os
import random

import pytest
import uv

from tests.local.test_going_back import CHECKOUT, access_times, resume  # noqa: F401
from tests.project import USERS, job

pytestmark = pytest.mark.usefixtures("access_times")

UV = uv.find_uv_bin()
SLOW = "- {name: Slow, run: 'echo slow >> \"$TRACE\"; mkdir out ~/own; echo 1 > ~/own/base'}\n"


def steps(*scripts):
    """After a checkout and a slow step. The last fails until `check` is mended."""
    own = "".join(f"- name: Step {n}\n  run: |\n    {one}\n" for n, one in enumerate(scripts, 1))
    return f"{CHECKOUT}{SLOW}{own}- run: sh check\n"


def fail(project, *scripts, user="root"):
    if user:
        project.use_sandbox(user)
    project.write("lib", "old\n")
    project.write("check", "false\n")
    project.run_steps(steps(*scripts), status=1)


def edit(project, check):
    project.write("lib", "new\n")
    project.write("check", f"{check}\n")


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize(
    "place", ["out", "$RUNNER_TEMP", "$RUNNER_TOOL_CACHE", "~/own", "~", "/tmp"]
)
def test_an_install_that_skips_what_is_there_installs_the_edit(project, place, user):
    fail(project, f"mkdir {place}/site; cp -n lib {place}/copy; cp lib {place}/site", user=user)
    for text in ("new", "newer"):
        edit(project, f'cat {place}/copy ~/own/base >> "$TRACE"; false')
        project.write("lib", f"{text}\n")
        again = resume(project, status=1)
        assert again.trace == [text, "1"]
        assert "removed the untracked files" in again.out and "not restored" not in again.out


def test_without_a_sandbox_only_the_job_s_folder_is_cleared_and_the_summary_says_so(project):
    project.env["HOTLAP_ISOLATION"] = "none"
    project.write("lib", "old\n")
    project.run_steps(f"{CHECKOUT}- run: cp -n lib copy\n- run: grep new copy", status=1)
    project.write("lib", "new\n")
    assert "not restored: untracked files" in resume(project).out


@pytest.mark.parametrize(
    "change", ["echo 2 >> ~/own/base", "sed -i s/1/2/ ~/own/base", "rm ~/own/base", "rmdir out"]
)
def test_it_goes_back_to_the_step_whose_files_a_later_one_changed(project, change):
    fail(project, f'cat lib ~/own/base >> "$TRACE"; {change}')
    edit(project, "true")
    again = resume(project)
    assert again.trace == ["slow", "new", "1"]
    assert 'went back to "Slow", as a later step changed files that it had made' in again.out


def test_what_earlier_steps_made_and_removed_takes_it_no_further_back(project):
    fail(project, "mkdir -p a/b; touch a/b/c d", "rm -r a d", "mkdir e; cp lib e", "rm -r e")
    edit(project, "true")
    assert 'went back to "Step 3"' in resume(project).out


def test_what_a_removed_or_changed_step_installed_is_gone(project):
    scripts = ["touch ~/own/a ~/own/b", "touch ~/own/c", 'echo third >> "$TRACE"']
    fail(project, *scripts)
    project.write("check", 'echo $(ls ~/own) >> "$TRACE"; false\n')
    project.workflow(job(steps(*scripts[::2])))
    assert resume(project, status=1).trace == ["third", "a b base"]
    project.workflow(job(steps("touch ~/own/a", scripts[2])))
    assert resume(project, status=1).trace == ["third", "a base"]


def test_the_failed_step_keeps_its_files_unless_one_that_left_some_runs_again(project):
    fail(project, "cat lib")
    build = 'echo x >> out/object; wc -l < out/object >> "$TRACE"; false'
    project.write("check", f"{build}\n")
    assert resume(project, status=1).trace == ["1"]
    edit(project, build)
    again = resume(project, status=1)
    assert again.trace == ["2"] and 'went back to "Step 1"' in again.out


def test_from_goes_on_with_the_files_and_says_so(project):
    fail(project, "cat lib >> out/log")
    edit(project, 'cat out/log >> "$TRACE"; false')
    again = resume(project, "--from", "Step 1", status=1)
    assert again.trace == ["old", "new"] and "may skip its work" in again.out
    project.write("lib", "newer\n")
    assert resume(project, status=1).trace == ["newer"]


def test_a_shell_s_files_stay(project):
    fail(project, "mkdir build; cp lib build")
    assert project.hotlap("shell", "-c", "echo mine | tee notes ~/own/notes").status == 0
    for text in ("new", "newer"):
        edit(project, 'cat notes ~/own/notes build/lib >> "$TRACE"; false')
        project.write("lib", f"{text}\n")
        assert resume(project, status=1).trace == ["mine", "mine", text]


def test_a_path_that_is_shared_now_loses_nothing(project):
    fail(project, "mkdir -p /opt/results/empty; cp lib /opt/results")
    (shared := project.scratch / "results").mkdir()
    (shared / "empty").mkdir()
    (shared / "lib").write_text("yours")
    project.workflow(job(steps("touch other")))
    project.write("check", "true\n")
    resume(project, "--from-step", "--share", f"/opt/results={shared}")
    assert (shared / "lib").read_text() == "yours" and (shared / "empty").exists()


@pytest.mark.parametrize("user", USERS)
def test_a_job_that_changed_a_file_of_the_machine_s_starts_afresh(project, user):
    project.use_sandbox(user)
    (project.user_home / "settings").write_text("machine's\n")
    (project.user_home / "settings").chmod(0o666)
    fail(project, "cat lib >> ~/settings", user=None)
    edit(project, 'cat ~/settings >> "$TRACE"; false')
    again = resume(project, status=1)
    assert again.trace == ["slow", "machine's", "new"]
    assert 'not resumed: "Step 1" must run again' in again.out and "/settings" in again.out

    assert project.hotlap("shell", "-c", "echo true > check").status == 0
    project.write("lib", "newer\n")
    assert "not restored: untracked files" in resume(project).out


def test_a_warm_job_starts_afresh_from_its_layers(project):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    project.use_sandbox()
    project.env["HOTLAP_WARM_THRESHOLD"] = "0s"
    project.write("lib", "old\n")
    scripts = (
        "- {name: Slow, run: touch ~/a}\n- {name: Copy, run: cp -n lib ~}\n- run: grep new ~/lib"
    )
    project.workflow(job(CHECKOUT + scripts))
    assert project.hotlap("run", "--warm").status == 1
    project.write("lib", "new\n")
    again = resume(project).out
    assert 'not resumed: "Copy" must run again' in again and "reused 1 step" in again


def random_script(chance):
    """It does nothing where its output is there already, as installers do."""
    top = chance.choice(["made", "~/made", "$RUNNER_TEMP/made"])
    folder, name = f"{top}/{chance.choice('xy')}", chance.choice("ab")
    text = chance.choice(["cat one", "cat two", f"echo {chance.randrange(100)}"])
    return chance.choice(
        [
            f"mkdir -p {folder}; test -e {folder}/{name} || {text} > {folder}/{name}",
            f"mkdir -p {top}; test -e {folder} || {{ mkdir {folder}; {text} > {folder}/{name}; }}",
            f"mkdir -p {folder}; {text} >> {folder}/{name}",
            f"mkdir -p {folder}; ln -s $({text}) {folder}/link || true",
            f"rm -f {folder}/{name}",
            f"rm -rf {folder}",
            f"test ! -e {folder} || test -e {top}/z || mv {folder} {top}/z",
            f"mkdir -p {folder}",
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_resumed_job_has_the_files_of_a_fresh_one(project, seed):
    project.use_sandbox(USERS[seed % len(USERS)])
    chance = random.Random(seed)
    scripts = [random_script(chance) for _ in range(8)]
    listing = 'for top in made ~/made $RUNNER_TEMP/made; do find $top -printf "%p %l\\n" | sort; grep -r . $top | sort; done >> "$TRACE"; false'
    for name, text in {"one": "1", "two": "2", "check": listing}.items():
        project.write(name, f"{text}\n")
    project.run_steps(steps(*scripts), status=1)
    for number in range(4):
        at = chance.randrange(len(scripts))
        match chance.choice(["one", "two", "change", "remove"]):
            case "change":
                scripts[at] = random_script(chance)
            case "remove":
                del scripts[at]
            case name:
                project.write(name, f"edit-{number}\n")
        project.workflow(job(steps(*scripts)))
        resumed = [
            line for line in resume(project, "1", "--from-step", status=1).trace if line != "slow"
        ]
        assert ["slow", *resumed] == project.run(status=1).trace, scripts


@pytest.fixture
def package(project, package_index):
    project.use_sandbox("plain")
    project.write(
        "pyproject.toml", '[project]\nname = "pkg"\nversion = "1"\n[tool.uv]\npackage = true'
    )
    project.write("src/pkg/__init__.py", "VALUE = 1")


@pytest.mark.parametrize(
    "scripts",
    [
        [f"{UV} sync --no-editable", ".venv/bin/python check.py"],
        [f"{UV} build --wheel", "pip install dist/*.whl", "python check.py"],
        [f"{UV} run --no-editable python check.py"],
    ],
    ids=["uv sync", "a wheel", "uv run"],
)
def test_real_installers_install_the_edit(project, package, scripts):
    project.write("check.py", "assert False")
    python = "- {uses: actions/setup-python@v5, with: {python-version: '3.11'}}\n"
    project.run_steps(CHECKOUT + python + "".join(f"- run: {one}\n" for one in scripts), status=1)
    project.write("check.py", "import pkg; assert pkg.VALUE == 22")
    project.write("src/pkg/__init__.py", "VALUE = 22")
    assert "resumed at" in resume(project).out
