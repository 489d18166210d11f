"""`--ranks` and `--dist each`: every test runs on every rank, and the ranks stay in step."""

import json
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from hotlap.testing.pytest.rank_attempts import combine_lost
from hotlap.testing.pytest.ranks import rank_envs
from hotlap.testing.results import CaseAttempt
from tests.project import wait_for
from tests.testing.suite import Suite

RANKS = ["--ranks", 2, "--"]
EACH = ["--", "-p", "xdist.plugin", "--dist", "each", "--tx", "2*popen"]
both_ways = pytest.mark.parametrize("way", [RANKS, EACH], ids=["ranks", "each"])


@pytest.fixture
def suite(project):
    project.write(
        "conftest.py",
        """
        import os, pytest
        @pytest.fixture
        def rank(worker_id): return int(worker_id[2:])
        """,
    )
    return Suite(project)


@both_ways
def test_a_test_passes_only_if_it_does_on_every_rank(suite, project, way):
    suite.write("""
        def test_all(rank): trace(rank)
        def test_common(): assert False, "everywhere"
        def test_skip(rank): rank and pytest.skip("not here")
        def test_one(rank): assert rank == 0, "wrong sum"
        def test_after(): trace("after")
    """)
    done = suite.test(*way, "--junitxml=report.xml", status=1)
    assert list(done.outcomes.values()) == ["passed", "failed", "skipped", "failed", "passed"]
    assert sorted(done.trace) == ["0", "1", "after", "after"]
    assert done.last["test_one"]["message"].startswith("rank 1: AssertionError: wrong sum")
    assert done.last["test_common"]["message"].startswith("AssertionError: everywhere")
    assert done.last["test_skip"]["message"] == "rank 1: Skipped: not here"
    report = ElementTree.parse(project.root / "report.xml")
    assert [len(report.findall(f".//{tag}")) for tag in ("testcase", "failure")] == [5, 2]


@both_ways
def test_a_retry_runs_on_every_rank_and_a_failure_on_any_of_them_counts(suite, way):
    suite.write("""
        def test_flaky(rank):
            trace(rank)
            assert not (rank and is_first_time("flaky"))
        def test_one_after_the_other(rank): assert is_first_time(f"r{rank}") == bool(rank)
    """)
    done = suite.test("--retries", 1, *way, status=1)
    assert list(done.outcomes.values()) == ["flaky", "failed"]
    assert sorted(done.trace) == ["0", "0", "1", "1"]


@both_ways
def test_a_rank_that_dies_ends_the_others_and_each_gives_its_stack(suite, way):
    suite.write("""
        def wait_for_peer():
            trace("waiting")
            time.sleep(600)
        def test_crash(rank):
            rank or wait_for_peer()
            while not os.path.getsize(os.environ["TRACE"]): time.sleep(0.01)
            ctypes.string_at(0)
        def test_after(): pass
    """)
    done = suite.test(*way, status=1)
    assert done.outcomes == {"test_crash": "failed", "test_after": "passed"}
    crash = done.last["test_crash"]
    assert crash["message"].startswith("rank 1: crashed")
    dead, waiting = crash["details"].split("-- rank 0: was still running")
    assert "in string_at" in dead
    assert "in wait_for_peer" in waiting


@both_ways
def test_a_hang_names_the_rank_that_has_not_finished(suite, way):
    suite.write("""
        @pytest.mark.timeout(2)
        def test_hang(rank): time.sleep(600 * rank)
        def test_after(): pass
    """)
    done = suite.test("--timeout", 100, *way, status=1)
    assert done.outcomes == {"test_hang": "failed", "test_after": "passed"}
    assert done.last["test_hang"]["message"] == "timed out after 2 s on rank 1"


def test_gloo_ranks_that_fail_or_hang_are_named_and_not_their_waiting_peers(suite, frameworks):
    suite.use(frameworks)
    suite.write("""
        import torch, torch.distributed as dist
        @pytest.fixture(autouse=True, scope="session")
        def group():
            dist.init_process_group("gloo")
            yield
            dist.destroy_process_group()
        def total():
            dist.all_reduce(value := torch.ones(1) + dist.get_rank())
            return value.item()
        def test_sum(): assert total() == 3
        def test_fails_before_a_collective(rank):
            assert rank == 0, "bad shape"
            total()
        def test_sum_again(): assert total() == 3
        @pytest.mark.timeout(3)
        def test_hang(rank):
            time.sleep(600 * rank)
            total()
    """)
    done = suite.test("--timeout", 300, *RANKS, status=1)
    assert list(done.outcomes.values()) == ["passed", "failed", "passed", "failed"]
    failure, hang = done.last["test_fails_before_a_collective"], done.last["test_hang"]
    assert failure["message"].startswith("rank 1: AssertionError: bad shape")
    assert hang["message"] == "timed out after 3 s on rank 1, with rank 0 waiting"
    assert "in all_reduce" in failure["details"]
    assert "in all_reduce" in hang["details"].split("-- rank 0")[1]


def test_a_rank_has_the_variables_that_torchrun_gives_it(frameworks, tmp_path):
    shown = ["--no-python", "sh", "-c", f'env -0 > "{tmp_path}/$RANK"']
    torchrun = [frameworks / "python", "-m", "torch.distributed.run", "--standalone"]
    subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", *shown], env={}, check=True
    )
    real = dict(one.split("=", 1) for one in (tmp_path / "1").read_text().split("\0") if one)
    ours = rank_envs({}, 2)[1]
    assert {name for name in real if real[name] != ours.get(name)} - {"PWD", "LC_CTYPE"} == {
        "MASTER_PORT",
        "TORCHELASTIC_RUN_ID",
        "TORCHELASTIC_USE_AGENT_STORE",
        "TORCHELASTIC_ERROR_FILE",
        "TORCHELASTIC_SIGNALS_TO_HANDLE",
    }


def test_among_ranks_that_wait_in_their_own_code_the_odd_one_has_hung():
    def at(line):
        stack = f'Thread 1 (most recent call first):\n  File "train.py", line {line} in step'
        return CaseAttempt("failed", details=stack)

    message = combine_lost({}, {0: at(9), 1: at(9), 2: at(4)}, 3, 5).message
    assert message == "timed out after 5 s on rank 2, with ranks 0, 1 waiting"
    assert combine_lost({}, {0: at(9), 1: at(9)}, 2, 5).message.endswith("on ranks 0, 1")


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("os._exit(3) if RANK else time.sleep(600)", 1, "rank 1: exited with status 3"),
        ("@pytest.mark.parametrize('n', [RANK])\ndef test_it(n): pass", 1, "and rank 1 did not"),
        ("assert not RANK\ndef test_it(): pass", 1, "test_a.py could not be collected"),
        ("def test_it(): RANK and os._exit(0)", 1, "rank 1: exited with status 0"),
        ("import atexit\nRANK and atexit.register(os.abort)\ndef test_it(): pass", 1, "SIGABRT"),
    ],
)
def test_what_goes_wrong_on_one_rank_fails_the_run(suite, source, status, said):
    suite.write(f"RANK = int(os.environ['RANK'])\n{source}")
    assert said in suite.test(*RANKS, status=status).text


@pytest.mark.parametrize("flag", ["--ranks", "--workers"])
def test_dist_each_is_never_silently_replaced(suite, flag):
    suite.write("def test_it(): pass")
    assert "--dist each starts its own ranks" in suite.test(flag, 2, *EACH, status=2).text


def test_coverage_adds_up_over_ranks(suite, project):
    suite.install("pytest-cov")
    project.write("lib.py", "def work(rank):\n    if rank:\n        return 1\n    return 0")
    suite.write("import lib\ndef test_it(rank): lib.work(rank)")
    suite.test("--ranks", 3, "--", "--cov=lib", "--cov-report=json", "--cov-fail-under=100")
    report = json.loads((project.root / "coverage.json").read_text())
    assert report["totals"]["percent_covered"] == 100


def test_an_interrupt_reaches_every_rank(suite, project):
    suite.write("""
        @pytest.fixture
        def resource(rank):
            yield
            trace("closed", rank)
        def test_it(resource, rank):
            trace("started", rank)
            time.sleep(600)
    """)
    process = project.start("test", *RANKS)
    wait_for(lambda: len(project.trace) == 2)
    process.send_signal(signal.SIGINT)
    assert project.finish(process).status == 130
    assert sorted(project.trace)[:2] == ["closed 0", "closed 1"]
