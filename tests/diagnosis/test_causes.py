import gzip
import re
import subprocess
import sys
import tracemalloc

import pytest

from hotlap import HotlapError
from hotlap.config import CausePattern
from hotlap.diagnosis.causes import find_cause
from hotlap.diagnosis.changes import logged_versions
from hotlap.diagnosis.logs import read_log
from hotlap.testing.publish import closing_lines
from hotlap.testing.results import CaseAttempt, CaseResult, SuiteReport
from tests.project import needs
from tests.shared import SHARED, needs_shared

# Lines that tell as much as the one that PyTorch's classifier marks. Model-labelled.
EQUALLY_TELLING = {
    "docker_manifest_unknown": "manifest unknown: manifest unknown",  # the same words, earlier
    "ninja_build_failed": "SCAN_DEPS-NOTFOUND: not found",  # why the marked target failed
    "pip_wheel_build_failure": "CMake Error at",  # why the marked wheel failed
    "pr_time_benchmarks_regression": "REGRESSION: benchmark",  # the regression itself
    "python_test_keyboardinterrupt": "Got exit code 124",  # the timeout that interrupted it
    "test_file_failed_wrapper": "AttributeError: module 'torch._C'",  # why the file failed
    "test_file_timeout": "Got exit code 124",  # the line after the marked one
}
NOISE = b"[12/900] g++ -Werror -c errors.cpp\ntests/test_error.py::test_timeout PASSED\n" * 3000


def cause_of(text, *patterns):
    return find_cause(lambda: [text.encode() + b"\n"], patterns)


@needs_shared
def test_real_logs_give_the_marked_line_or_an_equally_telling_one():
    files, missed = sorted((SHARED / "samples/ci-logs").glob("*.txt")), []
    for file in files:
        lines = [one for one in file.read_bytes().decode().split("\n") if "#=SOURCE=#" not in one]
        cause = cause_of(re.sub("#=MATCH=# ?|[\u2039\u203a]", "", "\n".join(lines)))
        is_marked = "#=MATCH=#" in lines[cause.number - 1]
        if not is_marked and EQUALLY_TELLING.get(file.stem, "\0") not in cause.line:
            missed.append(file.stem)
    assert len(files) == 21
    assert set(missed) <= {"distributed_test_wrapper"}


@pytest.mark.parametrize(
    ("fails", "fault", "after", "kind", "line"),
    [
        (True, "", "", "test", "FAILED t.py::real[a b] (new): assert 1 == 2"),
        (False, "no tests matched; check the paths", "", "test", "hotlap: no tests matched"),
        (False, "", "fatal: the tree is dirty", "other", "fatal: the tree is dirty"),
    ],
)
def test_a_crash_that_hotlap_test_got_past_is_not_the_cause(fails, fault, after, kind, line):
    crash = CaseAttempt("failed", message="crashed with SIGSEGV (Segmentation fault)")
    results = [
        CaseResult("t.py::muted", (crash,), quarantined=True, mark="new"),
        CaseResult("t.py::flaky", (crash, CaseAttempt("passed")), mark="new"),
        *[CaseResult("t.py::real[a b]", (CaseAttempt("failed", 0, "assert 1 == 2"),), mark="new")]
        * fails,
    ]
    closing = closing_lines(SuiteReport(results, fault=fault))
    cause = cause_of("\n".join(["Fatal Python error: Segmentation fault", *closing, after]))
    assert cause.kind == kind and cause.line.startswith(line)


PYTEST = f"{sys.executable} -m pytest -p no:cacheprovider -s"
FAILURES = {
    "compiler": ("echo 'int f(){return x+y;}' >a.c; gcc -c a.c", "compile", "a.c:1:16: error"),
    "linker": ("echo 'int f();int main(){f();}' >a.c; make a", "compile", "undefined reference"),
    "cmake": (
        "echo 'project(a NONE)\nfind_package(Nope REQUIRED)' >CMakeLists.txt; cmake .",
        "compile",
        "FindNope.cmake",
    ),
    "uv": (
        f"{sys.executable} -m uv pip install --no-index --target x a==9",
        "dependency",
        "a was not found",
    ),
    "pytest": (
        f"echo 'def test_a(): print(\"OSError: fine\")\ndef test_b(): assert 1 == 3' >t.py; {PYTEST} t.py",
        "test",
        "t.py::test_b",
    ),
    "collection": (f"echo 'import nope' >t.py; {PYTEST} t.py", "import", "No module named 'nope'"),
    "node": ("node -e 'require(\"nope\")'", "import", "Cannot find module 'nope'"),
    "npm": ("echo {} >package.json; npm run build", "other", 'Missing script: "build"'),
    "segfault": ("sh -c 'kill -SEGV $$'; exit $?", "crash", "Segmentation fault"),
    "memory": (f"{sys.executable} -c 'bytearray(1 << 60)'", "out of memory", "MemoryError"),
    "disk": ("echo a >/dev/full", "infrastructure", "No space left"),
}


@needs("gcc", "make", "cmake", "npm")
@pytest.mark.parametrize(("script", "kind", "words"), FAILURES.values(), ids=FAILURES)
def test_real_tools_failures_are_named(script, kind, words, project):
    quiet = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "npm_config_update_notifier": "false"}
    with (log := project.scratch / "log").open("wb") as output:
        command, env = ["bash", "-c", script], project.env | quiet | {"LC_ALL": "C"}
        subprocess.run(
            command, cwd=project.root, env=env, stdout=output, stderr=output, check=False
        )
    cause = find_cause(lambda: read_log(log))
    assert (cause.kind, words in cause.line + cause.detail) == (kind, True), cause


@pytest.mark.parametrize(
    ("log", "number", "kind"),
    [
        ("a.c:1:1: error: probe\nSuccessfully installed a-1\nOverflowError: bad", 3, "other"),
        ("WARNING: Retrying after ConnectionError: reset\nKeyError: 'a'", 2, "other"),
        (
            "##[group]Run a\nMemoryError\n##[group]Run b\nfatal: Could not resolve host",
            4,
            "network",
        ),
        ("OSError: a\n##[error]Process completed with exit code 1.\nMemoryError", 1, "other"),
        ("\x1b[36;1mecho Segmentation fault\x1b[0m\n[rank1]: ImportError: a", 2, "import"),
        ("E   torch.OutOfMemoryError: CUDA\nFAILED a.py::b - torch.OutOf...", 1, "out of memory"),
        (" 10%\r 20%\rRuntimeError: NCCL operation timed out", 1, "timeout"),
    ],
)
def test_what_was_survived_or_only_quoted_is_not_the_cause(log, number, kind):
    assert (cause_of(log).number, cause_of(log).kind) == (number, kind)


@needs_shared
def test_under_torchrun_the_cause_is_the_rank_that_failed_first():
    cause = find_cause(lambda: read_log(SHARED / "faults/logs/torchrun.log"))
    assert (cause.number, cause.line) == (5, "ValueError: bad batch on rank 1")


LOST_PEER = "[rank0]: RuntimeError: Connection closed by peer [127.0.0.1]:1"


@pytest.mark.parametrize(
    ("lines", "number"),
    [
        ([LOST_PEER, "[rank1]: KeyError: 'a'", LOST_PEER], 2),
        (["KeyError: 'survived'", "FAILED t.py::a - DistNetworkError: address in use"], 2),
        (["[rank1]: KeyError: 'a'", "[rank1]: OSError: from it", "[rank2]: TypeError: later"], 2),
        (["[rank0]: ImportError: survived", "[rank1]: KeyError: 'a'", LOST_PEER], 2),
        (["[default1]:KeyError: 'a'", "traceback : Signal 6 (SIGABRT) received by PID 7"], 1),
        (["[1,1]<stderr>:KeyError: 'a'", "[1,0]<stderr>:MemoryError"], 1),
        (
            ["(Worker_TP1 pid=7) KeyError: 'a'", "RuntimeError: Engine core initialization failed"],
            1,
        ),
        ([LOST_PEER, "E0101 api.py:1] failed (exitcode: -9) local_rank: 1 (pid: 7)"], 2),
        ([LOST_PEER, "E0101 api.py:1] failed (exitcode: 1) local_rank: 0 (pid: 7)"], 1),
    ],
)
def test_the_echo_of_a_peer_or_a_launcher_is_not_the_cause(lines, number):
    assert cause_of("\n".join(lines)).number == number


@pytest.mark.parametrize("option", ["-q", "-v"])
def test_of_many_failed_tests_the_first_is_named_with_their_count(project, option):
    project.write("t.py", "".join(f"def test_{n}(): raise KeyError({n})\n" for n in range(12)))
    command = [*PYTEST.split(), option, "--disable-plugin-autoload", "t.py"]
    ran = subprocess.run(command, cwd=project.root, capture_output=True, check=False)
    said = project.hotlap("why", "--log", project.write("log", ran.stdout)).out
    assert "t.py::test_0 - KeyError: 0" in said and "the first of 12 failed tests" in said


def test_a_green_log_has_no_cause():
    assert find_cause(lambda: [NOISE, b"=== 3000 passed in 2s ===\n"]) is None


def test_a_projects_earliest_pattern_goes_before_all_rules():
    patterns = CausePattern(r"^loss=nan$", "divergence", "Lower it."), CausePattern("loss")
    cause = cause_of("loss=1\n2026-01-01T00:00:00.0Z loss=nan\r\nMemoryError", *patterns)
    assert (cause.kind, cause.number, cause.hint) == ("divergence", 2, "Lower it.")


def test_a_cause_far_from_the_end_is_found_without_holding_the_log():
    def log():
        yield from [NOISE, b"a.cu(7): error: no such member\n"]
        yield from (NOISE + b"%d\n" % number for number in range(60))
        yield b"make: *** [all] Error 2\n"

    tracemalloc.start()
    cause, peak = find_cause(log), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (cause.kind, cause.number) == ("compile", 6001)
    assert peak < 60 * len(NOISE) / 2


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("latin-1"),
    ],
)
def test_a_log_is_read_however_it_was_saved(save, tmp_path):
    (tmp_path / "log").write_bytes(save("café\nKeyError: 'a'\ndone"))
    cause = find_cause(lambda: read_log(tmp_path / "log"))
    assert (cause.number, cause.line) == (2, "KeyError: 'a'")


@pytest.mark.parametrize("data", [b"PK\x03\x04", gzip.compress(NOISE)[:100]], ids=["zip", "cut"])
def test_an_archive_or_a_cut_file_is_refused(data, tmp_path):
    (tmp_path / "log").write_bytes(data)
    with pytest.raises(HotlapError, match=r"zip"):
        find_cause(lambda: read_log(tmp_path / "log"))


def test_versions_are_read_from_what_installers_print():
    log = b"""Successfully installed typing_extensions-4.1 nvidia-nccl-cu12-2.2 torch-2.1+cu121
Requirement already satisfied: six>=1 in /env (from a) (1.16.0)
 \x1b[32m+\x1b[39m \x1b[1mJinja2\x1b[0m==3.1
+ pip install numpy==1
| NVIDIA-SMI 535.1   Driver Version: 535.104.05   CUDA Version: 12.2 |
"""
    assert dict(logged_versions([log])) == {
        "typing-extensions": "4.1",
        "nvidia-nccl-cu12": "2.2",
        "torch": "2.1+cu121",
        "six": "1.16.0",
        "jinja2": "3.1",
        "driver": "535.104.05",
    }


@pytest.mark.parametrize(
    "line",
    [
        '  "message": "Bad credentials",',
        "##[error]Unhandled error: HttpError: Bad credentials",
        "requests.exceptions.HTTPError: 401 Client Error: Unauthorized for url: https://api.github.com/repos/a/b",
    ],
)
def test_githubs_refusal_of_the_jobs_token_is_the_cause_of_what_follows(line):
    cause = cause_of(f"{line}\nKeyError: 'tag_name'\n##[error]Process completed with exit code 1.")
    assert (cause.kind, cause.number) == ("token", 1)
    assert "$GITHUB_API_URL" in cause.hint
