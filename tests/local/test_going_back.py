"""A resumed job gives the verdict that a fresh one would."""

import os

import pytest

from tests.project import USERS, job

CHECKOUT = "- uses: actions/checkout@v4\n"
INSTALL = '- {name: Install, run: \'echo install >> "$TRACE"; cp lib "$RUNNER_TEMP"\'}\n'
TEST = '- {name: Test, run: \'echo test >> "$TRACE"; sh "$RUNNER_TEMP/lib" && sh check\'}\n'
FORMAT = "! grep -q ugly code || { sed -i s/ugly/neat/ code; rm -f junk; exit 1; }"


def resume(project, *arguments, status=0):
    project.trace_file.write_text("")
    outcome = project.hotlap("rerun", *(arguments or ["--from-step"]))
    assert outcome.status == status, outcome.text
    return outcome


@pytest.fixture
def access_times(tmp_path):
    if os.statvfs(tmp_path).f_flag & os.ST_NOATIME:
        pytest.skip("needs a file system that keeps access times")


@pytest.mark.parametrize("user", USERS)
def test_a_formatter_that_fixed_files_and_failed_fails_again(project, user):
    project.use_sandbox(user)
    for name in ("code", "junk", "version"):
        project.write(name, "ugly\n")
    steps = f"""
        - uses: actions/checkout@v4
        - run: echo 1.0 > version
        - run: cat version junk >> "$TRACE"; {FORMAT}
        - {{if: always(), run: echo later >> junk}}
        """
    project.run_steps(steps, status=1)
    for _ in range(2):
        again = resume(project, status=1)
        assert again.trace == ["1.0", "ugly"]
        assert "had changed in code, junk" in again.out

    assert project.hotlap("shell", "-c", "echo by hand > code").status == 0
    assert "left them: code, version" in resume(project).out


@pytest.mark.parametrize(
    "steps",
    [
        f"{CHECKOUT}- {{id: format, background: true, run: '{FORMAT}'}}\n"
        "- run: until grep -q neat code; do sleep 0.02; done\n- wait: format\n",
        f"- run: git clone -q https://github.com/example/widgets .\n- run: '{FORMAT}'\n",
    ],
    ids=["in the background", "in a script's clone"],
)
def test_so_does_one(project, steps):
    project.write("code", "ugly\n")
    project.run_steps(steps, status=1)
    assert "had changed in code" in resume(project, status=1).out


def test_a_file_that_two_steps_wrote_takes_both_to_write_again(project):
    project.write("code", "a\n")
    steps = '- {name: First, run: echo b >> code}\n- run: echo c >> code; echo $(cat code) >> "$TRACE"; exit 1'
    project.run_steps(CHECKOUT + steps, status=1)
    again = resume(project, status=1)
    assert again.trace == ["a b c"]
    assert 'went back to "First", as it wrote code, as a later step did' in again.out


def test_a_resume_goes_back_to_the_step_that_first_read_an_edited_file(project, access_times):
    project.write("lib", "exit 1")
    project.write("check", "exit 1")
    project.run_steps(CHECKOUT + INSTALL + TEST, status=1)
    project.write("check", "exit 2")
    assert resume(project, status=1).trace == ["test"]
    project.write("lib", "exit 0")
    again = resume(project, status=1)
    assert again.trace == ["install", "test"]
    assert 'went back to "Install", as it read lib, which you have edited' in again.out

    project.write("check", "exit 0")
    project.write("lib", "exit 3")  # With the copy that is installed, the job would pass.
    assert resume(project, status=1).trace == ["install", "test"]


def test_a_resume_that_fails_before_its_first_step_still_has_to_go_back(project, access_times):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    project.run_steps(CHECKOUT + INSTALL + TEST, status=1)
    project.write("lib", "exit 1")
    project.write("check", "exit 0")
    project.workflow(job(CHECKOUT + INSTALL + TEST + "- uses: example/missing@v1\n"))
    assert resume(project, status=1).trace == []
    project.workflow(job(CHECKOUT + INSTALL + TEST))
    assert resume(project, status=1).trace == ["install", "test"]


def test_the_user_can_choose_the_step_but_not_skip_one_that_failed(project, access_times):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    install = INSTALL.replace("Install", '"Install ${{ matrix.n }}"')
    steps = CHECKOUT + install + TEST + "- {id: last, run: exit 0}\n"
    project.run_steps(steps, status=1, strategy="{matrix: {n: [1]}}")
    assert "hotlap rerun 2 --from 'Install 1'" in resume(project, status=1).out
    assert resume(project, "--from", "Install 1", status=1).trace == ["install", "test"]
    assert 'did you mean "Test"' in resume(project, "--from", "Tets", status=2).err
    late = resume(project, "--from", "last", status=1)
    assert late.trace == ["test"] and "has not passed" in late.out

    project.write("lib", "exit 1")
    project.write("check", "exit 0")
    chosen = resume(project, "--from", "test")
    assert chosen.trace == ["test"]
    assert '--from passed over "Install 1", though it read lib' in chosen.out


def test_a_step_that_was_added_may_have_read_what_only_a_later_one_had(project, access_times):
    project.write("lib", "exit 0")
    project.write("check", "exit 1")
    test = TEST.replace('sh "$RUNNER_TEMP/lib"', 'cat lib && sh "$RUNNER_TEMP/lib"')
    project.run_steps(CHECKOUT + test, status=1)
    project.workflow(job(CHECKOUT + INSTALL + test))
    assert resume(project, status=1).trace == ["install", "test"]
    project.write("lib", "exit 1")
    project.write("check", "exit 0")
    assert 'went back to "Install", as it may have read' in resume(project, status=1).out
