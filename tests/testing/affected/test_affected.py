"""`hotlap test --affected` runs every test that an edit can reach, and no other."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.own_source import own_action
from tests.project import Project, job, needs
from tests.testing.suite import Suite

LIBRARY = """
    import functools, inspect, pathlib

    HERE = pathlib.Path(__file__).parent
    SCALE = 1

    def at_import():
        return "at import"

    STARTED = at_import()
    _table = None

    def add(a, b):
        return a + b

    def unused():
        return "unused"

    def in_child():
        return "in child"

    def in_fork():
        return "in fork"

    def in_thread():
        return "in thread"

    def for_fixture():
        return "for fixture"

    def kernel():
        return "kernel"

    def compiled(function):
        return inspect.getsource(function)

    def weights():
        return "weights"

    @functools.cache
    def model():
        return weights()

    def rows():
        return "rows"

    class Loader:
        cached = None

        def load(self):
            if self.cached is None:
                self.cached = rows()
            return self.cached

    LOADER = Loader()
"""
TESTS = """
    import multiprocessing, threading
    import lib

    @pytest.fixture(scope="session")
    def shared():
        return lib.for_fixture()

    @pytest.mark.parametrize("n", [1, 2])
    def test_add(n): assert lib.add(n, 0) == n
    def test_fixture(shared): pass
    def test_fixture_by_name(request): request.getfixturevalue("shared")
    def test_lazy_first(): lib.LOADER.load()
    def test_lazy_again(): lib.LOADER.load()
    def test_data(): (lib.HERE / "data.json").read_text()
    def test_native_read(): ctypes.CDLL(None).open(b"lib/tensor.bin", 0)
    def test_python_read(): (lib.HERE / "tensor.bin").read_bytes()
    def test_listing(): os.listdir("examples")
    def test_child(): subprocess.run([sys.executable, "-c", "import lib; lib.in_child()"], check=True)

    def test_fork():
        child = multiprocessing.get_context("fork").Process(target=lib.in_fork)
        child.start(), child.join()

    def test_thread():
        thread = threading.Thread(target=lib.in_thread)
        thread.start(), thread.join()
"""
LATER_TESTS = """
    import lib

    @pytest.mark.skipif(any(False for _ in "a"), reason="")
    def test_cached_first(): lib.model()
    def test_cached_again(): lib.model()
    def test_import_first(): import lib.late
    def test_import_again(): import lib.late
    def test_source(): import lib.late; lib.compiled(lib.late.kernel)
"""
LATE = 'VALUE = "late"\n\ndef kernel():\n    return "kernel"\n'
FIRST_FILE = {"add[1]", "add[2]", "fixture", "fixture_by_name", "lazy_first", "lazy_again", "data"}
FIRST_FILE |= {"native_read", "python_read", "listing", "child", "fork", "thread"}
IMPORTERS = {"import_first", "import_again", "source"}
SECOND_FILE = {"cached_first", "cached_again", *IMPORTERS}
ALL = FIRST_FILE | SECOND_FILE


def python_312():
    """It has `sys.monitoring`, so functions are watched in another way."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob("versions/3.12*/bin/python"), shutil.which("python3.12")]
    return found[0] or pytest.skip("needs Python 3.12")


def ran(outcome):
    return {name.removeprefix("test_") for name in outcome.outcomes}


def edit(project, name, old, new):
    path = project.root / name
    text = path.read_text() if path.exists() else ""
    assert old in text
    project.write(name, text.replace(old, new, 1))


def on_a_branch(project):
    project.write(".gitignore", "__pycache__\n*.so\n")
    project.commit()
    project.git("switch", "-qc", "topic")


@pytest.fixture
def suite(project):
    return Suite(project)


@pytest.fixture(scope="module")
def learn(tmp_path_factory):
    """Gives the sample project as it was just after its first run on this Python."""
    learnt = {}

    def restore(python):
        if python not in learnt:
            project = Project(tmp_path_factory.mktemp("learnt"))
            suite = Suite(project)
            if python != sys.executable:
                suite.install("pytest", python=python_312())
            suite.write(TESTS), suite.write(LATER_TESTS, "test_b.py")
            project.write("lib/__init__.py", LIBRARY), project.write("lib/late.py", LATE)
            for name in ("lib/data.json", "lib/tensor.bin", "examples/a.md", "op.cu", "build.cfg"):
                project.write(name, "1")
            on_a_branch(project)
            first = suite.test("--affected")
            assert ran(first) == ALL and "nothing has been learnt yet" in first.err
            shutil.copytree(project.home, project.scratch / "first")
            learnt[python] = suite
        project = learnt[python].project
        project.git("checkout", "-q", "."), project.git("clean", "-qfdx")
        shutil.rmtree(project.home)
        shutil.copytree(project.scratch / "first", project.home)
        return learnt[python]

    return restore


def in_library(*results):
    return [("lib/__init__.py", f'return "{one}"', f'return "{one}!"') for one in results]


@pytest.mark.parametrize("python", [sys.executable, "3.12"], ids=["own", "3.12"])
@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([("lib/__init__.py", "a + b", "b + a")], {"add[1]", "add[2]"}),
        (in_library("in child", "in fork", "in thread"), {"child", "fork", "thread"}),
        (in_library("for fixture", "rows"), {"fixture", "fixture_by_name", "lazy_first", "lazy_again"}),
        (in_library("weights"), SECOND_FILE),
        ([("lib/late.py", '"late"', '"later"')], IMPORTERS),
        ([("lib/late.py", '"kernel"', '"faster"'), ("lib/data.json", "1", "2")], {"source", "data"}),
        ([("lib/tensor.bin", "1", "2"), ("examples/b.md", "", "2")], {"native_read", "python_read", "listing"}),
    ],
    ids=["function", "processes", "fixture", "cache", "late import", "source", "data"],
)  # fmt: skip
def test_an_edit_runs_the_tests_that_use_it(learn, python, edits, expected):
    suite = learn(python)
    for one in edits:
        edit(suite.project, *one)
    outcome = suite.test("--affected")
    assert ran(outcome) == expected
    assert len(outcome.json["left_out"]) == len(ALL - expected)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (("lib/__init__.py", "SCALE = 1", "SCALE = 2"), "import-time code in lib/__init__.py changed"),
        (in_library("at import")[0], "at_import in lib/__init__.py changed, and is used before any test"),
        (("op.cu", "1", "2"), "the native source op.cu changed"),
        (("build.cfg", "1", "2"), "build.cfg changed, and no test was seen to read it"),
        (("conftest.py", "", "pass"), "conftest.py is new"),
        (("test_b.py", "import lib", "import lib; lib.SCALE = 2"), "import-time code in test_b.py changed"),
        (("extra-1.dist-info/METADATA", "", "Name: extra"), "the package extra changed"),
    ],
)  # fmt: skip
def test_what_cannot_be_judged_runs_everything(learn, change, reason):
    suite = learn(sys.executable)
    edit(suite.project, *change)
    outcome = suite.test("--affected")
    assert ran(outcome) == ALL and reason in outcome.err


def test_other_variables_and_options_run_everything_unless_ignored(learn):
    suite, jax = learn(sys.executable), {"BACKEND": "jax", "GITHUB_RUN_ID": "2"}
    edit(suite.project, "op.cu", "1", "2")
    ignoring = ("--ignore-changes", "BACKEND", "--ignore-changes", "*.cu")
    assert ran(suite.test("--affected", *ignoring, "--", "-v", env=jax)) == set()
    assert "18  the variable BACKEND changed" in suite.test("--affected", env=jax).err
    assert "18  pytest's option runxfail" in suite.test("--affected", "--", "--runxfail").err


def test_what_no_test_uses_runs_none_and_the_others_are_named(learn):
    suite = learn(sys.executable)
    edit(suite.project, *in_library("unused")[0])
    edit(suite.project, "lib/__init__.py", "SCALE = 1", "# A comment.\n\nSCALE = 1")
    suite.project.write("README.md", "New")
    outcome = suite.project.hotlap("test", "--affected")
    assert outcome.status == 0 and "running 0 of 18 tests" in outcome.out
    assert "  test_a.py (13)\n  test_b.py (5)\n18 unaffected in" in outcome.out


def test_new_and_failing_tests_run_until_they_pass(learn):
    suite = learn(sys.executable)
    suite.write("def test_new(): assert not is_first_time('new')", "test_c.py")
    edit(suite.project, "test_b.py", "def test_source", "def test_more(): pass\ndef test_source")
    assert ran(suite.test("--affected", status=1)) == {"new", "more", *SECOND_FILE}
    again = suite.test("--affected")
    assert ran(again) == {"new"} and "1  failed last time" in again.err
    edit(suite.project, "lib/__init__.py", "a + b", "a - b")
    assert ran(suite.test("--affected")) == {"add[1]", "add[2]"}


def test_the_default_branch_runs_everything_and_teaches_the_others(suite):
    suite.write("def test_a(): pass\ndef test_b(): pass")
    suite.project.write(".gitignore", "__pycache__")
    suite.project.commit()
    suite.test("--affected")
    again = suite.test("--affected", "--budget", "0.001s")
    assert ran(again) == {"a", "b"} and "the default branch runs every test" in again.err
    suite.project.git("switch", "-qc", "topic")
    assert ran(suite.test("--affected")) == set()


def test_quick_tests_that_share_many_functions_each_depend_on_them(suite):
    suite.install("pytest", python=python_312())
    many = "".join(f"def f{n}():\n    return 'of {n}'\n" for n in range(2000))
    uses = "def every():\n    [globals()[f'f{n}']() for n in range(2000)]\n"
    cached = "@functools.cache\ndef once():\n    return globals()['f' + '7']()\n"
    suite.project.write("lib.py", f"import functools\n{many}{uses}{cached}")
    suite.write("""
        import lib
        def test_first(): lib.every()
        def test_again(): lib.every()
        def test_fills_cache(): lib.once()
        def test_last(): lib.every()
    """)
    suite.write("import lib\ndef test_reads_cache(): lib.once()", "test_b.py")
    on_a_branch(suite.project)
    suite.test("--affected")
    edit(suite.project, "lib.py", "'of 8'", "'of eight'")
    assert {"first", "again", "last"} == ran(suite.test("--affected")) - {"fills_cache"}
    every_test = {"first", "again", "fills_cache", "last", "reads_cache"}
    edit(suite.project, "lib.py", "'of 7'", "'of seven'")
    assert ran(suite.test("--affected")) == every_test
    # Now the recorder knows beforehand which functions of the file may keep a result.
    assert ran(suite.test("--affected", env={"SEED": "1"})) == every_test
    edit(suite.project, "lib.py", "'of seven'", "'of VII'")
    assert ran(suite.test("--affected", env={"SEED": "1"})) == every_test


@pytest.mark.parametrize(
    "function",
    [
        "types.FunctionType(CODE, {})",
        "lambda: None; function.__code__ = CODE",
        "lambda: eval(CODE)",
    ],
)
def test_a_function_that_came_with_no_import_is_followed(suite, function):
    suite.install("pytest", python=python_312())
    suite.project.write("lib.py", "def answer():\n    return 1\n")
    suite.write(f"""
        import importlib.machinery, types
        CODE = importlib.machinery.SourceFileLoader("lib", os.path.abspath("lib.py")).get_code("lib").co_consts[0]
        function = {function}
        def test_calls(): assert function() == 1
        def test_other(): pass
    """)
    on_a_branch(suite.project)
    suite.test("--affected")
    edit(suite.project, "lib.py", "1", "22")
    assert ran(suite.test("--affected", status=1)) == {"calls"}


def test_a_function_that_is_rewritten_and_run_by_native_code_is_followed(suite):
    """As torch.compile runs one."""
    suite.install("pytest", python=python_312())
    suite.project.write("lib.py", "def answer():\n    return 1\n")
    suite.project.write("plain.py", "def early(): return 'a'\ndef late(): return 'b'\n")
    suite.write("""
        import importlib.machinery, plain
        CODE = importlib.machinery.SourceFileLoader("lib", os.path.abspath("lib.py")).get_code("lib").co_consts[0]
        run = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)(("PyEval_EvalCode", ctypes.pythonapi))
        def test_before(): plain.early()
        def test_calls(): assert run(CODE.replace(co_stacksize=9), {}, {}) == 1
        def test_after(): plain.early(), plain.late()
        def test_last(): plain.early(), plain.late()
    """)
    on_a_branch(suite.project)
    suite.test("--affected")
    edit(suite.project, "plain.py", "'a'", "'aa'")
    assert ran(suite.test("--affected")) == {"before", "after", "last"}
    edit(suite.project, "plain.py", "'b'", "'bb'")
    assert ran(suite.test("--affected")) == {"after", "last"}
    edit(suite.project, "lib.py", "1", "22")
    assert ran(suite.test("--affected", status=1)) == {"calls"}


def test_skipped_tests_and_unwatched_programs_always_run(suite):
    suite.write("""
        def test_plain(): pass
        def test_skip(): pytest.skip("no GPU")
        def test_isolated(): subprocess.run([sys.executable, "-I", "-c", ""])
        def test_shell(): os.system("true")
    """)
    on_a_branch(suite.project)
    suite.test("--affected")
    assert ran(suite.test("--affected")) == {"skip", "isolated", "shell"}


def test_a_file_that_is_saved_while_the_tests_run_is_not_taken_as_tested(suite):
    suite.project.write("lib.py", "def one(): return 1")
    suite.write("""
        import lib
        def test_one():
            assert lib.one() == 1
            open("lib.py", "w").write("def one(): return 22")
    """)
    on_a_branch(suite.project)
    suite.test("--affected")
    suite.test("--affected", status=1)


@needs("gcc")
def test_a_rebuilt_library_runs_the_tests_from_its_loading_on(suite):
    def build(result):
        source = suite.project.write("../op.c", f"int op(void) {{ return {result}; }}")
        subprocess.run(["gcc", "-shared", source, "-o", suite.project.root / "op.so"], check=True)

    suite.write("def test_before(): pass\ndef test_op(): assert ctypes.CDLL('./op.so').op() == 1")
    on_a_branch(suite.project)
    build(1)
    suite.test("--affected")
    build(2)
    outcome = suite.test("--affected", status=1)
    assert ran(outcome) == {"op"} and "the native library op.so changed" in outcome.err


def test_code_that_was_imported_before_recording_began_is_followed(suite):
    suite.install("pytest", python=python_312())
    project = suite.project
    [packages] = project.scratch.glob("venv/lib/*/site-packages")
    (packages / "early.pth").write_text(f"{project.root}\nimport lib\n")
    (packages / "plugin.py").write_text("import lib\nSEED = lib.seed()")
    project.write("lib.py", "def seed(): return 1")
    suite.write("import plugin\ndef test_seed(): assert plugin.SEED == 1")
    on_a_branch(project)
    suite.test("--affected", "--", "-p", "plugin")
    edit(project, "lib.py", "1", "22")
    suite.test("--affected", "--", "-p", "plugin", status=1)


def test_an_installed_copy_of_the_project_is_followed(suite):
    project, source = suite.project, "def one(): return 1\ndef two(): return 2"
    suite.write("import lib\ndef test_one(): assert lib.one() == 1\ndef test_two(): lib.two()")
    project.env["PYTHONPATH"] = str(project.scratch / "site-packages")
    for version, expected in ((source, {"one", "two"}), (source.replace("2", "22"), {"two"})):
        for folder in ("src", "../site-packages"):
            project.write(f"{folder}/lib/__init__.py", version)
        if version == source:
            on_a_branch(project)
        assert ran(suite.test("--affected")) == expected


@pytest.mark.parametrize(
    "options", [("--workers", "2"), ("--ranks", "2"), ("--", "-p", "xdist.plugin", "-n2")]
)
def test_parallel_processes_all_teach(suite, options):
    suite.project.write("lib.py", "def one(): return 1\ndef two(): return 2")
    for name in ("one", "two"):
        suite.write(f"import lib\ndef test_{name}(): lib.{name}()", f"test_{name}.py")
    on_a_branch(suite.project)
    suite.test("--affected", *options)
    edit(suite.project, "lib.py", "2", "22")
    assert ran(suite.test("--affected", *options)) == {"two"}


def test_shards_in_jobs_learn_from_the_default_branch_and_merge_with_proof(suite):
    project = suite.project
    project.write("lib.py", "def one(): return 1\ndef two(): return 2")
    for name in ("one", "two"):
        suite.write(f"import lib\ndef test_{name}(): trace(lib.{name}())", f"test_{name}.py")
    project.write(".test_durations", '{"test_one.py::test_one": 1, "test_two.py::test_two": 1}')
    steps = """
        - uses: actions/checkout@v4
        - run: |
            for n in 1 2; do hotlap test --affected --shard $n/2 --junitxml $n.xml; done
            hotlap tests merge 1.xml 2.xml
    """
    project.workflow(job(steps, env="{PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1}"))
    project.commit()
    assert sorted(project.run().trace) == ["1", "2"]
    edit(project, "lib.py", "2", "22")
    outcome = project.run("-v")
    assert outcome.trace == ["22"] and "2 reports: 1 passed, 1 unaffected" in outcome.text
    assert "Every test ran exactly once, or is named as left out." in outcome.text


@pytest.mark.slow
def test_the_action_carries_what_was_learnt_to_a_pull_request(suite):
    project = suite.project
    project.write("lib.py", "def one(): return 1\ndef two(): return 2")
    suite.write("import lib\ndef test_one(): trace(lib.one())\ndef test_two(): trace(lib.two())")
    project.workflow("""
        on: [push, pull_request]
        env: {PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1}
        jobs:
          test:
            runs-on: ubuntu-latest
            steps:
              - uses: actions/checkout@v5
              - uses: OWNER/hotlap@main
              - run: hotlap test --affected --shard 1/1
              - {uses: OWNER/hotlap@main, with: {stage: upload}}
          report:
            needs: test
            runs-on: ubuntu-latest
            steps:
              - {uses: OWNER/hotlap@main, with: {stage: report, needs: "${{ toJSON(needs) }}"}}
    """)
    project.commit()
    action = own_action(project)
    assert project.run(*action).trace == ["1", "2"]
    project.git("switch", "-qc", "topic")
    edit(project, "lib.py", "2", "22")
    project.commit()
    outcome = project.run("pull_request", "-v", *action)
    assert outcome.trace == ["22"] and "Passed: 1 passed, 1 unaffected" in outcome.text


def test_the_sitecustomize_that_recording_hides_still_runs(suite):
    suite.project.write("../site/sitecustomize.py", "MARK = 1")
    suite.write("def test_a(): assert sys.modules['sitecustomize'].MARK")
    suite.test("--affected", env={"PYTHONPATH": str(suite.project.scratch / "site")})
