"""A step that a resumed job runs again does not find what it had made before."""

import os
import random
import signal
import tempfile

import pytest
import uv

from tests.local.test_going_back import CHECKOUT, resume
from tests.project import USERS, job, wait_for
from tests.runner.actions.test_python import HERE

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
    assert 'went back to "Slow", as files that it had made have changed since' in again.out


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


@pytest.mark.parametrize("user", USERS)
def test_the_summary_names_what_the_failed_step_and_a_shell_have_left(project, user):
    fail(project, "true", user=user)
    litter = "mkdir -p __pycache__ .pytest_cache; touch __pycache__/a .pytest_cache/b .coverage"
    project.write("check", f"{litter}; false")
    assert "kept" not in resume(project, status=1).out
    project.write("check", "mkdir -p build/deep empty; touch build/deep/a out/b out/c; false")
    assert "kept" not in resume(project, status=1).out
    script = "mkdir -p site/deep; touch site/a site/deep/b"
    assert project.hotlap("shell", "-c", script).status == 0
    project.write("check", "true")
    summary = resume(project).out
    assert "kept the earlier attempt's build, empty, out, so a build" in summary
    assert "kept a shell's site, which a fresh job" in summary


@pytest.mark.parametrize("flag", ["--cold", "--warm"])
def test_a_failed_step_that_had_installed_a_wheel_installs_the_edit(project, package_index, flag):
    project.use_sandbox()
    project.env["HOTLAP_WARM_THRESHOLD"] = "0s"
    project.write("pyproject.toml", '[project]\nname = "own"\nversion = "1"')
    project.write("own.py", "print('old')")
    script = (
        f"""{UV} build --wheel; pip install dist/*.whl; cd /; python -m own >> "$TRACE"; false"""
    )
    python = f"- {{uses: actions/setup-python@v5, with: {{python-version: '{HERE}'}}}}\n"
    project.run_steps(f"{CHECKOUT}{python}- run: {script}", flag, status=1)
    assert "removed the untracked" not in resume(project, status=1).out
    project.write("own.py", "print('new')")
    assert resume(project, status=1).trace == ["new"]


def record(folder, url):
    info = f"{folder}/own-1.dist-info"
    return f"""mkdir -p {info}; echo "{{\\"url\\": \\"{url}\\"}}" > {info}/direct_url.json"""


OBJECT = "mkdir -p build/temp.linux; touch build/temp.linux/a.o"


@pytest.mark.parametrize(
    ("script", "edited", "is_cleared"),
    [
        ("mkdir dist; touch dist/own.whl", "other", True),
        ("touch $RUNNER_TEMP/own.whl", "other", True),
        ("touch /tmp/own.whl; mkdir .cache; touch .cache/other.whl", "other", False),
        (record(".venv", "file://$RUNNER_TEMP/own.whl"), "other", True),
        (record(".venv", "file://$PWD"), "other", False),
        (record(".tox", "file://$PWD/.tox/own.whl"), "other", False),
        (record("env", "file:///data/torch.whl"), "other", False),
        (OBJECT, "kernel.h", True),
        (OBJECT, "kernel.ipp", True),
        (OBJECT, "kernel.c", False),
        (f"{OBJECT} build/temp.linux/.ninja_deps", "kernel.h", False),
    ],
)
def test_the_failed_step_loses_its_files_only_if_they_would_hide_an_edit(
    project, script, edited, is_cleared
):
    project.use_sandbox()
    project.write("check", f"test -e left && exit; {script}; touch left; false")
    project.run_steps(steps(), status=1)
    project.write(edited, "")
    resume(project, status=int(is_cleared))


@pytest.mark.parametrize("flag", ["--cold", "--warm"])
def test_from_warns_of_the_failed_steps_wheel(project, flag):
    project.use_sandbox()
    project.write("check", "touch own.whl; false")
    project.run_steps(steps(), flag, status=1)
    project.write("check", "true")
    assert "may skip its work" in resume(project, "--from", "Run sh check").out


def test_a_wheel_that_a_shell_built_again_in_the_steps_folder_is_removed(project):
    project.use_sandbox()
    project.write("check", "mkdir -p dist; cp -n lib dist/own.whl; touch dist/*; grep new dist/*")
    project.write("lib", "old")
    project.run_steps(steps(), status=1)
    assert project.hotlap("shell", "-c", "$HOTLAP_STEP").status == 1
    project.write("lib", "new")
    assert "kept" not in resume(project).out


@pytest.mark.parametrize("flag", ["--cold", "--warm"])
def test_the_wheels_of_a_shell_and_of_a_passed_step_are_not_the_failed_steps(project, flag):
    project.use_sandbox()
    project.write("check", "touch built; false")
    project.run_steps(steps("touch passed.whl"), flag, status=1)
    assert project.hotlap("shell", "-c", "touch mine.whl").status == 0
    project.write("check", "test -e built")
    resume(project)


def test_a_shells_file_that_the_checkout_removes_is_not_said_to_be_kept(project):
    fail(project, "true")
    assert project.hotlap("shell", "-c", "touch notes").status == 0
    (project.root / "lib").unlink()
    project.write("check", "test ! -e notes")
    assert "kept a shell's" not in resume(project).out


def test_a_plain_users_read_only_folder_is_removed(project):
    fail(project, "mkdir ~/image; cp lib ~/image; chmod a-w ~/image", user="plain")
    edit(project, "grep new ~/image/lib")
    assert 'resumed at "Step 1"' in resume(project).out


def test_no_file_is_removed_if_one_cannot_be(project):
    fail(project, "mkdir -p build; touch build/a; cp lib out || true; chmod a-w out", user="plain")
    assert project.hotlap("shell", "-c", "echo 'test -e ~/mine' > check; touch ~/mine").status == 0
    project.write("lib", "new\n")
    project.workflow(job(steps("test -e build/a")))
    assert "not restored: untracked files" in resume(project).out


def test_from_goes_on_with_the_files_and_says_so(project):
    fail(project, "cat lib >> out/log")
    edit(project, 'cat out/log >> "$TRACE"; false')
    again = resume(project, "--from", "Step 1", status=1)
    assert again.trace == ["old", "new"] and "may skip its work" in again.out
    project.write("lib", "newer\n")
    assert resume(project, status=1).trace == ["newer"]


def test_a_from_without_effect_clears_the_files_and_gives_no_warning(project):
    fail(project, "cp -n lib out/copy")
    edit(project, "grep new out/copy")
    project.workflow(job(steps("cp -n lib out/copy") + "- {name: Later, run: 'true'}\n"))
    again = resume(project, "--from", "Later")
    assert "--from had no effect" in again.out and "not restored" not in again.out


def same_as_fresh(project):
    resumed = project.hotlap("rerun", "--from-step")
    assert resumed.status == project.finish(project.start_run()).status, resumed.text
    return resumed.out


@pytest.mark.parametrize(
    ("first", "second", "check"),
    [
        ("echo 1 > out/a", "mv out previous; mkdir out", "test -d previous/out"),
        ("touch /opt/hotlap-flag", "rm /opt/hotlap-flag", "true"),
        ("mkdir -p locked/a; chmod 444 locked", "mkdir new", "true"),
    ],
    ids=["a folder made again", "in a top folder", "beside a locked folder"],
)
def test_a_plain_user_s_job_finds_its_files_as_they_were(project, first, second, check):
    fail(project, first, f"cat lib; {second}", user="plain")
    edit(project, check)
    same_as_fresh(project)


def test_a_folder_in_tmp_is_the_job_s_though_the_machine_has_one_of_that_name(project):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        fail(project, f"test -d {name} || {{ mkdir {name}; cp lib {name}; }}")
        edit(project, f"grep new {name}/lib")
        assert "resumed at" in resume(project).out


def test_a_folder_of_the_machine_s_that_was_emptied_comes_back(project):
    project.use_sandbox()
    (project.user_home / "settings").mkdir()
    (project.user_home / "settings/own").touch()
    fail(project, "rm -r ~/settings; mkdir ~/settings", user=None)
    project.workflow(job(steps("true")))
    project.write("check", "test -e ~/settings/own\n")
    resume(project)


def test_a_background_step_that_was_running_runs_again(project):
    def write(copy):
        waits = "until test -e copy; do sleep 0.02; done; touch data"
        own = f"- {{id: a, background: true, run: '{waits}'}}\n- run: {copy}\n- wait: a\n"
        project.workflow(job(f"{CHECKOUT}{own}- run: test -e data && test -s copy"))

    write("touch copy")
    project.run(status=1)
    write("echo 1 > copy")
    resume(project)


def test_a_job_that_must_repeat_the_script_that_cloned_it_starts_afresh(project):
    clone = "git clone -q https://github.com/example/widgets . && echo 1 > made"
    project.write("lib", "old\n")
    project.run_steps(f"- run: {clone}\n- run: cat lib >> made\n- run: grep new made", status=1)
    project.write("lib", "new\n")
    assert "not resumed" in resume(project).out


def test_a_resume_that_was_cut_off_while_it_removed_files_is_not_trusted(project):
    many = "mkdir ~/site/many; cd ~/site/many; seq 20000 | xargs touch"
    fail(project, f"test -e ~/site || {{ mkdir ~/site; cp lib ~/site; {many}; }}")
    edit(project, "grep new ~/site/lib")
    process = project.start("rerun", "--from-step")

    def has_begun():
        tops = project.home.glob("work/*/layer/upper-*/site")
        return process.poll() is not None or any(not (one / "lib").exists() for one in tops)

    wait_for(has_begun)
    process.send_signal(signal.SIGINT)
    if project.finish(process).status:
        resume(project)


def test_what_a_shell_did_in_a_step_s_folder_goes_with_it(project):
    fail(project, "test -e site || { mkdir site; cp lib site; }")
    assert project.hotlap("shell", "-c", "rm -r site; mkdir site; cp lib site").status == 0
    edit(project, "grep new site/lib")
    resume(project)


def test_a_shell_s_other_files_stay(project):
    fail(project, "mkdir build; cp lib build")
    assert project.hotlap("shell", "-c", "echo mine | tee notes ~/own/notes").status == 0
    for text in ("new", "newer"):
        edit(project, 'cat notes ~/own/notes build/lib >> "$TRACE"; false')
        project.write("lib", f"{text}\n")
        again = resume(project, status=1)
        assert again.trace == ["mine", "mine", text]
        assert "kept a shell's" in again.out and "notes, which a fresh" in again.out


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("path", ["/opt/results", "/mnt"])
def test_a_path_that_is_shared_now_loses_nothing(project, path, user):
    fail(project, f"mkdir -p {path}/empty; cp lib {path}", user=user)
    (shared := project.scratch / "results").mkdir()
    (shared / "empty").mkdir()
    (shared / "lib").write_text("yours")
    project.workflow(job(steps("touch other")))
    project.write("check", "true\n")
    resume(project, "--from-step", "--share", f"{path}={shared}")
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
    python = f"- {{uses: actions/setup-python@v5, with: {{python-version: '{HERE}'}}}}\n"
    project.run_steps(CHECKOUT + python + "".join(f"- run: {one}\n" for one in scripts), status=1)
    project.write("check.py", "import pkg; assert pkg.VALUE == 22")
    project.write("src/pkg/__init__.py", "VALUE = 22")
    assert "resumed at" in resume(project).out
