"""Plants faults in real projects, and runs `hotlap test --affected` and pytest-testmon on each.

`faults` counts what each misses, and `cost` times their recording. It needs the package index, gcc
and Python 3.12. It fails if Hotlap passes a fault that the whole suite catches.
"""

import argparse
import ast
import json
import os
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import uv

HOTLAP = [sys.executable, "-m", "hotlap", "test"]
PYTEST = ["python", "-m", "pytest"]
TESTMON = [*PYTEST, "-p", "testmon.pytest_testmon", "--testmon"]
CPU_LIMIT = 15  # seconds for one process, which end a fault that loops
SWAPS = {"==": "!=", "!=": "==", "<": ">=", ">": "<=", "<=": ">", ">=": "<", "+": "-", "-": "+"}
# It comes last, and so sees the tests that testmon has kept.
LISTING_PLUGIN = """
import json, os
def pytest_collection_finish(session):
    with open(os.environ["SELECTED"], "w") as file:
        json.dump([item.nodeid for item in session.items], file)
"""


class Subject(NamedTuple):
    name: str
    version: str
    tests: str
    needs: Sequence[str] = ()
    data: str = ""  # a pattern for files that get a tenth of the faults
    extension: str = ""  # a C file that gets a fifth of them


SUBJECTS = [
    Subject("toolz", "1.2.0", "toolz"),
    Subject("sqlparse", "0.5.3", "tests", data="tests/files/*.sql"),
    Subject("simplejson", "3.20.2", "simplejson/tests", extension="simplejson/_speedups.c"),
]
LONGER = Subject("autograd", "1.9.1", "tests", needs=["scipy"])


class Fault(NamedTuple):
    file: Path
    start: int
    end: int
    text: bytes


class Verdict(NamedTuple):
    fails: bool
    share: float  # of the suite's time, that of the tests which it chose


class Checkout:
    def __init__(self, subject: Subject, folder: Path, python: str) -> None:
        self.subject, self.folder = subject, folder
        self.root = folder / f"{subject.name}-{subject.version}"
        self.arguments = ["-q", "-o", "addopts=", "-o", "required_plugins=", subject.tests]
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("HOTLAP_", "PYTHON"))}
        self.env |= {
            "HOTLAP_HOME": f"{folder}/state/hotlap",
            "TESTMON_DATAFILE": f"{folder}/state/testmon",
            "SELECTED": f"{folder}/selected.json",
            "PYTHONPATH": f"{folder}/plugins",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "PATH": f"{folder}/venv/bin:{os.environ['PATH']}",
        }
        self._edits = 0
        self._install(python)

    def _install(self, python: str) -> None:
        name, version = self.subject.name, self.subject.version
        for one in ("state", "plugins", self.root.name):
            (self.folder / one).mkdir()
        (self.folder / "plugins/listing.py").write_text(LISTING_PLUGIN)
        download = ["download", "--no-deps", f"--no-binary={name}", f"{name}=={version}", "-d.."]
        self.run([sys.executable, "-m", "pip", *download])
        self.run(["tar", "-xof", f"../{self.root.name}.tar.gz", "--strip-components=1"])
        self.run([uv.find_uv_bin(), "venv", "--python", python, "../venv"])
        packages = ["pytest==8.4.2", "pytest-testmon==2.4.2", *self.subject.needs, "-e", "."]
        install = ["pip", "install", "--compile-bytecode", "--python", "../venv"]
        self.run([uv.find_uv_bin(), *install, *packages])
        self.build()
        (self.root / ".gitignore").write_text("__pycache__\n*.so\n*.egg-info\nbuild\n")
        author = ["-c", "user.name=Hotlap", "-c", "user.email=hotlap@localhost"]
        for step in (["init", "-b", "main"], ["add", "-A"], [*author, "commit", "-m", version]):
            self.run(["git", *step])

    def run(self, command: Sequence[str], check: bool = True) -> subprocess.CompletedProcess[str]:
        limits = [] if check else ["prlimit", f"--cpu={CPU_LIMIT}", f"--as={4 << 30}", "--core=0"]
        done = subprocess.run(
            [*limits, *command],
            cwd=self.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )
        if check and done.returncode:
            sys.exit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done

    def build(self) -> None:
        if source := self.subject.extension:
            ask = "import sysconfig; print(sysconfig.get_path('include'))"
            headers = self.run(["python", "-c", ask]).stdout.strip()
            [library] = self.root.glob(source.replace(".c", ".*.so"))
            self.run(["gcc", "-w", "-shared", "-fPIC", f"-I{headers}", source, "-o", str(library)])

    def write(self, file: Path, content: bytes) -> None:
        """Python knows its bytecode to be stale by the second in which the source was written."""
        file.write_bytes(content)
        self._edits += 1
        os.utime(file, (self._edits, self._edits))
        if file.suffix == ".c":
            self.build()

    def forget(self, since: str = "") -> None:
        """Both tools go back to a copy of their state, or to none."""
        for folder in (self.folder / "state", self.root / ".pytest_cache"):
            shutil.rmtree(folder, ignore_errors=True)
        if since:
            shutil.copytree(self.folder / since, self.folder / "state")
        (self.folder / "state").mkdir(exist_ok=True)


def python_faults(file: Path) -> Iterator[Fault]:
    """Anywhere in the file, so in code that runs on import too."""
    source = file.read_bytes()
    starts = [0, *(found.end() for found in re.finditer(b"\n", source))]

    def span(node: ast.expr | ast.stmt) -> tuple[int, int]:
        end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return starts[node.lineno - 1] + node.col_offset, end

    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare(left, _, [right]) | ast.BinOp(left, _, right):
                start, end = span(left)[1], span(right)[0]
                if swapped := SWAPS.get(source[start:end].decode().strip()):
                    yield Fault(file, start, end, f" {swapped} ".encode())
            case ast.If(test) | ast.IfExp(test):
                start, end = span(test)
                yield Fault(file, start, end, b"not (%s)" % source[start:end])
            case ast.Constant(int(value)):
                changed = not value if isinstance(value, bool) else value + 1
                yield Fault(file, *span(node), str(changed).encode())
            case ast.Return(ast.expr() as result):
                yield Fault(file, *span(result), b"None")
            case ast.Expr(ast.Call()) | ast.AugAssign() | ast.Raise():
                yield Fault(file, *span(node), b"pass")


def text_faults(file: Path, pattern: bytes, text: bytes) -> Iterator[Fault]:
    return (Fault(file, *found.span(1), text) for found in re.finditer(pattern, file.read_bytes()))


def chosen_faults(checkout: Checkout, count: int) -> list[Fault]:
    subject, root, chance = checkout.subject, checkout.root, random.Random(1)
    faults = []
    if subject.extension:
        in_c = list(text_faults(root / subject.extension, rb"\n +if \(.*?( == )", b" != "))
        faults += chance.sample(in_c, count // 5)
    if subject.data:
        files = sorted(root.glob(subject.data))
        in_data = [one for file in files for one in list(text_faults(file, b"(;)", b""))[:3]]
        faults += chance.sample(in_data, count // 10)
    files = sorted(one for one in (root / subject.name).rglob("*.py") if "tests" not in one.parts)
    in_python = [fault for file in files for fault in python_faults(file)]
    faults += chance.sample(in_python, count - len(faults))
    return chance.sample(faults, count)


def verdicts(checkout: Checkout, times: dict[str, float]) -> tuple[Verdict, Verdict]:
    """Hotlap's and testmon's. Each stops at its first failure."""
    arguments, whole = [*checkout.arguments, "-x"], sum(times.values())
    own = checkout.run([*HOTLAP, "--affected", "--json", "--", *arguments], check=False)
    left_out = json.loads(own.stdout)["left_out"]
    listing = Path(checkout.env["SELECTED"])
    listing.write_text(json.dumps(list(times)))  # for when pytest does not get that far
    peer = checkout.run([*TESTMON, "-p", "listing", *arguments], check=False)
    selected = json.loads(listing.read_text())
    return (
        Verdict(own.returncode != 0, 1 - sum(times.get(test, 0) for test in left_out) / whole),
        Verdict(peer.returncode not in (0, 5), sum(times.get(t, 0) for t in selected) / whole),
    )


def count_misses(checkout: Checkout, count: int) -> int:
    """Gives Hotlap's. The whole suite is run unless both tools have failed."""
    learnt = checkout.run([*HOTLAP, "--affected", "--json", "--", *checkout.arguments])
    times = {
        t["id"]: t["attempts"][0].get("duration", 0) for t in json.loads(learnt.stdout)["tests"]
    }
    checkout.run([*TESTMON, *checkout.arguments])
    shutil.copytree(checkout.folder / "state", checkout.folder / "learnt")
    trials = []
    for fault in chosen_faults(checkout, count):
        checkout.forget("learnt")
        source = fault.file.read_bytes()
        checkout.write(fault.file, source[: fault.start] + fault.text + source[fault.end :])
        own, peer = verdicts(checkout, times)
        whole = [*PYTEST, *checkout.arguments, "-x"]
        is_caught = (own.fails and peer.fails) or checkout.run(whole, check=False).returncode != 0
        checkout.write(fault.file, source)
        trials.append((is_caught, own, peer))
        line = source.count(b"\n", 0, fault.start) + 1
        place = f"{fault.file.relative_to(checkout.root)}:{line}"
        print(f"  {place}: caught={is_caught} Hotlap {own} testmon {peer}", file=sys.stderr)
    caught = [trial for trial in trials if trial[0]]
    print(f"{checkout.subject.name}: {len(times)} tests catch {len(caught)} of {count} faults")
    for name, its in (("Hotlap", [t[1] for t in trials]), ("testmon", [t[2] for t in trials])):
        missed = sum(trial[0] and not one.fails for trial, one in zip(trials, its, strict=True))
        shares = [one.share for one in its]
        share = f"{statistics.fmean(shares):.0%} (median {statistics.median(shares):.0%})"
        print(f"  {name} missed {missed}, and chose {share} of the test time", flush=True)
    return sum(not own.fails for _, own, _ in caught)


def time_recording(checkout: Checkout, rounds: int) -> None:
    """In CPU seconds, of whole suites. Hotlap parses a file only the first time that it sees it.

    A round's runs share one core at one time, so that a change in its speed is the same for all.
    """

    def start(command: list[str], since: str = "") -> subprocess.Popen[bytes]:
        state = tempfile.mkdtemp(dir=checkout.folder)
        if since:
            shutil.copytree(checkout.folder / since, state, dirs_exist_ok=True)
        env = checkout.env | {"HOTLAP_HOME": f"{state}/hotlap", "TESTMON_DATAFILE": f"{state}/data"}
        argv = ["taskset", "-c", core, *command, *arguments]
        return subprocess.Popen(argv, cwd=checkout.root, env=env, stdout=subprocess.DEVNULL)

    def cpu(process: subprocess.Popen[bytes]) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        if process.wait():
            sys.exit(f"{process.args!r} failed")
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

    core, recording = str(max(os.sched_getaffinity(0))), [*HOTLAP, "--affected", "--"]
    arguments = [*checkout.arguments, "-o", "cache_dir=$HOTLAP_HOME/../pytest"]
    checkout.run([*recording, *arguments])
    runs = [(PYTEST, ""), (TESTMON, ""), ([*HOTLAP, "--"], "state"), (recording, "state")]
    together = ([start(*run) for run in [*runs, (recording, "")]] for _ in range(rounds))
    measured = [list(map(cpu, processes)) for processes in together]
    plain, testmon, hotlap, again, first = zip(*measured, strict=True)

    def added(base: Sequence[float], times: Sequence[float]) -> str:
        return f"{statistics.median(b / a for a, b in zip(base, times, strict=True)) - 1:+.0%}"

    print(f"{checkout.subject.name}: pytest {statistics.median(plain):.2f} s", end=", ")
    print(f"with testmon {added(plain, testmon)}")
    costs = f"{added(hotlap, again)}, and {added(hotlap, first)} the first time"
    print(f"  hotlap test {statistics.median(hotlap):.2f} s, with --affected {costs}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["faults", "cost"])
    parser.add_argument("projects", nargs="*", help="only these")
    parser.add_argument("--python", default="3.12")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    options, missed = parser.parse_args(), 0
    for subject in SUBJECTS if options.part == "faults" else [*SUBJECTS, LONGER]:
        if options.projects and subject.name not in options.projects:
            continue
        with tempfile.TemporaryDirectory() as folder:
            checkout = Checkout(subject, Path(folder), options.python)
            if options.part == "cost":
                time_recording(checkout, options.rounds)
            else:
                missed += count_misses(checkout, options.faults)
    sys.exit(f"--affected missed {missed} faults" if missed else 0)


if __name__ == "__main__":
    main()
