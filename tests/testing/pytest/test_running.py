import json
import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.docker import uses_docker
from tests.project import processes_with, wait_for
from tests.testing.suite import Suite

CRASHES = """
    def test_before(): assert 1 + 1 == 3
    def test_segfault():
        os.write(2, b"device-side assert\\n")
        ctypes.string_at(0)
    def test_killed(): os.kill(os.getpid(), signal.SIGKILL)
    def test_hang():
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", os.environ["TRACE"]])
        time.sleep(600)
    def test_after(): trace("after")
"""


@pytest.fixture
def suite(project):
    return Suite(project)


def assert_crashes_were_charged(done, project):
    failed = dict.fromkeys(["test_before", "test_segfault", "test_killed", "test_hang"], "failed")
    assert done.outcomes == failed | {"test_after": "passed"}
    assert done.trace == ["after"]
    assert "in test_segfault" in done.last["test_segfault"]["details"]
    assert "device-side assert" in done.last["test_segfault"]["output"]
    assert done.last["test_hang"]["message"] == "timed out after 3 s"
    assert "in test_hang" in done.last["test_hang"]["details"]
    wait_for(lambda: not processes_with(str(project.trace_file)))


def test_a_crash_or_hang_is_charged_to_its_test_and_the_rest_go_on(suite, project):
    suite.write(CRASHES)
    done = suite.test("--timeout", 3, "--", "--junitxml=own.xml", status=1)
    assert_crashes_were_charged(done, project)
    assert "SIGSEGV" in done.last["test_segfault"]["message"]
    assert done.last["test_killed"]["crash"] == "out-of-memory"
    assert "def test_before" in done.err  # pytest did not live to print it.
    assert len(ElementTree.parse(project.root / "own.xml").findall(".//testcase")) == 5


@pytest.mark.usefixtures("package_index")
@pytest.mark.parametrize("options", ["-n2", "--forked", "-n2 --forked", "-n2 --dist=loadfile"])
def test_crashes_are_charged_under_xdist_and_forked(suite, project, options):
    # On pytest 9.2, pytest-forked 1.7.5 fails every test by itself.
    suite.install("pytest==8.4.2", "pytest-xdist", "pytest-forked")
    suite.write(CRASHES)
    done = suite.test("--timeout", 3, "--", *options.split(), status=1)
    assert_crashes_were_charged(done, project)


@pytest.mark.usefixtures("package_index")
def test_an_old_pytest_keeps_its_options_markers_and_outcomes(suite, project):
    suite.install("pytest==6.2.5")
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--size')")
    suite.write("pytest.skip('no GPU', allow_module_level=True)", "test_gpu.py")
    suite.write("""
        def test_option(request): assert request.config.getoption("size") == "3"
        @pytest.mark.serial
        def test_unwanted(): assert False
        @pytest.mark.xfail
        def test_known(): assert False
        @pytest.mark.xfail
        def test_mended(): pass
        def test_exit(): os._exit(0)
        @pytest.fixture
        def untidy():
            yield
            raise OSError("busy")
        def test_teardown(untidy): pass
    """)
    options = ("--size", 3, "--strict-markers", "-m", "not serial", "--assert=plain")
    assert suite.test("--", *options, status=1).outcomes == {
        "test_gpu.py": "skipped",
        "test_option": "passed",
        "test_known": "xfailed",
        "test_mended": "xpassed",
        "test_exit": "failed",
        "test_teardown": "error",
    }


def test_a_retry_starts_a_fresh_process_and_a_poisoned_one_runs_nothing_more(suite):
    suite.write("""
        state = []
        def test_flaky():
            trace("flaky", len(state))
            state.append("poisoned" if is_first_time("a") else "")
            assert "poisoned" not in state
        def test_innocent(): assert "poisoned" not in state
        def test_broken():
            trace("broken", len(state))
            os.abort()
    """)
    done = suite.test("--retries", 2, status=1)
    assert done.outcomes == {
        "test_flaky": "flaky",
        "test_innocent": "passed",
        "test_broken": "failed",
    }
    assert done.trace == ["flaky 0", "flaky 0", "broken 1", "broken 0", "broken 0"]
    assert [len(one["attempts"]) for one in done.tests.values()] == [2, 1, 3]


@pytest.mark.usefixtures("package_index")
def test_under_xdist_retries_and_serial_tests_run_alone_and_coverage_adds_up(suite, project):
    suite.install("pytest-xdist", "pytest-cov")
    project.write("lib.py", "def one():\n    return 1\ndef two():\n    return 2\n")
    suite.write("""
        import lib
        @pytest.mark.serial
        def test_serial(worker_id): trace("serial", worker_id, lib.two())
        def test_flaky(worker_id):
            trace("flaky", worker_id[:2])
            assert not is_first_time("a") or not lib.one()
    """)
    done = suite.test("--retries", 1, "--", "-n2", "--cov=lib", "--cov-report=json")
    assert done.outcomes == {"test_flaky": "flaky", "test_serial": "passed"}
    assert done.trace == ["flaky gw", "flaky ma", "serial master 2"]
    assert json.loads((project.root / "coverage.json").read_text())["totals"]["missing_lines"] == 0

    suite.write("""
        import lib
        def test_early(): lib.one()
        def test_flaky(): assert not is_first_time("b")
        def test_late(): lib.two()
        def test_muted(): assert False
    """)
    project.write(".hotlap-quarantine", "*::test_muted")
    gate = ("--cov=lib", "--cov-fail-under=100")
    suite.test("--retries", 1, "--keep-order", "--", *gate, "-k", "not muted")
    assert "low coverage" in suite.test("--", *gate, "-k", "muted", status=1).json["fault"]


def test_a_poisoned_worker_of_xdist_runs_nothing_more(suite):
    suite.write("""
        state = []
        def test_flaky():
            state.extend(["poisoned"] * is_first_time("a"))
            assert not state
        @pytest.mark.parametrize("n", range(3))
        def test_innocent(n):
            trace(n)
            assert not state
    """)
    done = suite.test("--retries", 1, "--", "-p", "xdist.plugin", "-n1")
    assert list(done.outcomes.values()) == ["flaky", "passed", "passed", "passed"]
    assert done.trace == ["0", "1", "2"]


def test_neither_a_fork_nor_a_skipped_retry_passes_a_failed_test(suite, project):
    suite.write("""
        trace(hash("Sets have one order in all processes."))
        def test_fork():
            if os.fork():
                os.wait()
                assert False
        def test_device():
            if not is_first_time("a"): pytest.skip("no GPU")
            raise OSError("fell off the bus")
    """)
    done = suite.test("--retries", 1, "--junitxml=a.xml", "--", "--junitxml=b.xml", status=1)
    assert done.outcomes == {"test_fork": "failed", "test_device": "failed"}
    assert "fell off the bus; its retry was skipped" in done.last["test_device"]["message"]
    assert len(done.trace) == 4 and len(set(done.trace)) == 1
    assert (project.root / "a.xml").read_text() == (project.root / "b.xml").read_text()


def test_last_failed_selects_within_a_shard_and_leaves_the_split_alone(suite, project):
    for name in "ab":
        suite.write(
            f"def test_{name}1(): assert False\ndef test_{name}2(): assert False\ndef test_ok(): pass",
            f"test_{name}.py",
        )
    project.write(".test_durations", '{"tests/test_a.py::test_ok": 1}')
    first = suite.test("--shard", "1/2", status=1)
    assert "no test here has a time" in first.err
    again = suite.test("--shard", "1/2", "--", "--lf", status=1)
    assert again.outcomes == {"test_a1": "failed", "test_a2": "failed"}


def test_a_muted_failure_does_not_excuse_an_internal_error(suite, project):
    project.write(".hotlap-quarantine", "*::test_muted")
    project.write("conftest.py", "def pytest_runtest_protocol(nextitem): assert nextitem")
    suite.write("def test_muted(): assert False\ndef test_last(): pass")
    assert "internal error" in suite.test(status=1).json["fault"]


def test_exit_first_waits_for_the_retry_and_says_what_did_not_run(suite):
    suite.write("""
        def test_flaky(): assert not is_first_time("a")
        def test_broken(): assert False
        def test_never(): pass
    """)
    done = suite.test("--retries", 1, "--", "-x", status=1)
    assert done.outcomes == {"test_flaky": "flaky", "test_broken": "failed"}
    assert "1 of 3 tests did not run" in done.err


@pytest.mark.parametrize(
    ("name", "code", "options", "cause"),
    [
        ("test_b.py", "import absent", "", "No module named 'absent'"),
        ("test_b.py", "ctypes.string_at(0)", "", "test_b.py could not be collected: crashed"),
        ("test_b.py", "ctypes.string_at(0)", "-p xdist.plugin -n1", "test_b.py could not be"),
        ("test_b.py", "os._exit(0)", "", "exited with status 0"),
        ("conftest.py", "import absent", "", "No module named 'absent'"),
        ("conftest.py", "os.abort()", "", "conftest.py could not be collected: crashed"),
        ("test_b.py", "", "-k nothing", "no tests matched"),
    ],
)
def test_a_suite_that_cannot_start_fails_once_with_the_cause(suite, name, code, options, cause):
    suite.write("def test_one(): trace('ran')")
    suite.write(f"trace('imported')\n{code}", name)
    workers = 1 if "-n1" in options else 2
    done = suite.test("--retries", 3, "--workers", workers, "--", *options.split(), status=1)
    assert cause in done.json["fault"]
    assert done.trace == ["imported"]


@pytest.mark.parametrize("code", ["os.abort()", "raise OSError('no server')"])
def test_a_broken_session_fixture_runs_once_and_other_tests_still_run(suite, code):
    suite.write(f"""
        @pytest.fixture(scope="session")
        def server():
            trace("fixture")
            {code}
        @pytest.mark.parametrize("n", range(20))
        def test_client(server, n): pass
        def test_alone(): trace("alone")
    """)
    done = suite.test("--retries", 3, status=1)
    assert done.trace == ["fixture", "alone"]
    assert (done.json["counts"]["error"], done.json["counts"]["passed"]) == (20, 1)
    assert all(len(one["attempts"]) == 1 for one in done.tests.values())


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import atexit; atexit.register(os.abort)", "no test failed, but pytest crashed"),
        ("pytest.exit('enough', 0)", "pytest was interrupted: enough"),
    ],
)
def test_a_run_without_a_failed_test_can_still_fail(suite, code, cause):
    suite.write(f"def test_one(): {code}")
    assert cause in suite.test(status=1).json["fault"]


def test_a_test_whose_id_changes_between_processes_is_an_error_and_no_loop(suite):
    suite.write("""
        def test_crash(): os.abort()
        @pytest.mark.parametrize("n", [os.getpid()])
        def test_random(n): pass
    """)
    assert list(suite.test(status=1).outcomes.values()) == ["failed", "error"]


def test_workers_share_the_devices_of_the_lease_and_serial_tests_run_alone(suite, project):
    project.declare_devices(4)
    suite.write("""
        @pytest.fixture(scope="session", autouse=True)
        def session():
            trace("open", os.environ["CUDA_VISIBLE_DEVICES"])
            yield
            trace("close")
        @pytest.mark.serial
        def test_serial(): trace("serial")
        @pytest.mark.parametrize("n", range(40))
        def test_many(n): trace("test", n)
    """)
    inner = [*project.command, "test", "--json", "--workers", 3]
    done = project.hotlap("lease", "--devices", 2, "--", *inner)
    assert done.status == 0, done.text
    assert done.json["configuration"] == "cuda"
    opened = [line.split()[1] for line in done.trace if line.startswith("open")]
    assert sorted(opened[:3]) == ["GPU-0", "GPU-0", "GPU-1"]
    assert done.trace[-4:] == ["close", "open GPU-0,GPU-1", "serial", "close"]
    assert sorted(int(line[5:]) for line in done.trace if line[:4] == "test") == list(range(40))


def write_files_to_order(suite):
    for name in "abcd":
        body = f"def test_{name}():\n    trace('{name}')\n    assert not os.getenv('BREAK_{name}') or os.abort()"
        suite.write("import kernels\n" * (name == "c") + body, f"test_{name}.py")
    suite.project.write("kernels.py", "")
    suite.project.write(".gitignore", "__pycache__")
    suite.project.commit()


def test_last_failures_and_then_touched_tests_run_first(suite, project):
    write_files_to_order(suite)
    assert suite.test(env={"BREAK_d": "1"}, status=1).trace == list("abcd")
    project.write("kernels.py", "changed = True")
    assert suite.test().trace == list("dcab")
    assert suite.test("--keep-order").trace == list("abcd")


def test_a_jobs_shallow_checkout_still_runs_touched_tests_first(suite, project):
    write_files_to_order(suite)
    project.git("checkout", "-qb", "topic")
    project.write("kernels.py", "changed = True")
    steps = "- uses: actions/checkout@v4\n- run: hotlap test"
    assert project.run_steps(steps).trace == list("cabd")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_test_process_outlives_hotlap(suite, project, number):
    suite.write("def test_done(): pass\ndef test_long(): trace('began'); time.sleep(600)")
    process = project.start("test", "--", project.root / "test_a.py")
    wait_for(lambda: project.trace)
    process.send_signal(number)
    done = project.finish(process)
    wait_for(lambda: not processes_with(str(project.root)))
    if number == signal.SIGINT:
        assert done.status == 130 and "1 of 2 tests did not run" in done.out


def test_an_interrupt_under_xdist_is_no_error_of_the_plugin(suite, project):
    suite.write("def test_long(): trace('began'); time.sleep(600)")
    process = project.start("test", "--", "-p", "xdist.plugin", "-n1")
    wait_for(lambda: project.trace)
    process.send_signal(signal.SIGINT)
    done = project.finish(process)
    assert done.status == 130 and "hotlap_pytest.py" not in done.err


def test_a_command_gets_retries_a_timeout_and_a_report(suite, project):
    flaky = "test -e seen || { touch seen; echo cold; kill -SEGV $$; }"
    done = suite.test("--command", flaky, "--name", "native", "--retries", 1)
    assert done.outcomes == {"native": "flaky"}
    first = done.tests["native"]["attempts"][0]
    assert "SIGSEGV" in first["message"] and "cold" in first["details"]
    project.write("slow.py", "import time\ndef stuck(): time.sleep(600)\nstuck()")
    done = suite.test("--command", "python slow.py; true", "--timeout", 2, status=1)
    (last,) = done.last.values()
    assert last["crash"] == "timeout" and "in stuck" in last["details"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shard 0/4", "shards count from 1/4 to 4/4"),
        ("--shard 5/4", "no such shard"),
        ("--shard half", "as in 2/4"),
        ("--shard env", "needs SHARD_NUMBER and NUM_TEST_SHARDS"),
        ("--durations absent.json", "absent.json:1:1: cannot read"),
        ("--command true --workers 2", "leave out --workers"),
        ("-k fast", "go after --"),
        ("--shard 1/2 -- --stepwise", "--stepwise would change the shards"),
        ("-- --no-such-option", "pytest refused its arguments"),
    ],
)
def test_bad_arguments_are_refused(suite, arguments, message):
    assert message in suite.test(*arguments.split(), status=2).err


def test_a_python_without_pytest_is_named(suite, project):
    project.write("bin/python", f'#!/bin/sh\nexec {Path(sys.executable).resolve()} -S "$@"')
    suite.use(project.root / "bin")
    assert f"pytest did not start in {project.root}/bin/python" in suite.test(status=2).err


@pytest.mark.parametrize("question", ["--collect-only", "--setup-only"])
def test_questions_to_pytest_run_nothing_and_pass_nothing(suite, question):
    suite.write("def test_one(): trace('ran')")
    done = suite.test("--workers", 2, "--", question, "-q")
    assert "test_a.py::test_one" in done.err and not done.trace and not done.out


@uses_docker
def test_it_works_in_an_image_with_a_python_of_its_own_or_none(suite, project, docker):
    """This machine's Python, mounted with its libraries, stands in for an image's."""
    suite.write("def test_crash(): os.abort()\ndef test_where(): trace(os.environ['FROM_IMAGE'])")
    folders = {sys.prefix, sys.base_prefix, "/lib", "/lib64", "/usr/lib"}
    volumes = [f"{one}:{one}:ro" for one in folders if Path(one).exists()]
    volumes.append(f"{project.shared}:{project.shared}")
    steps = f"""
        - uses: actions/checkout@v4
        - run: hotlap test --timeout 1 --command 'sleep 600' || hotlap test || echo "$?" >> "$TRACE"
        - run: PATH="$PATH:{sys.prefix}/bin" hotlap test -- --disable-plugin-autoload
    """
    container = f"{{image: busybox, volumes: {volumes}}}"
    # Shared, since it may lie in /tmp, of which a job has its own.
    done = project.run_steps(steps, "--share", sys.prefix, container=container, status=1)
    assert done.trace == ["2", "yes"]
    assert "timed out after 1 s" in done.out and "there is no python on PATH" in done.out
    assert "1 failed, 1 passed" in done.out


def test_tests_run_in_a_worktree_whose_repository_is_out_of_reach(suite, project):
    suite.write("def test_one(): pass")
    (project.root / ".git").rename(project.scratch / "moved")
    project.write(".git", "gitdir: /not/mounted/.git/worktrees/a\n")
    assert suite.test().outcomes == {"test_one": "passed"}
