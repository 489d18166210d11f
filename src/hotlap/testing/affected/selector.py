"""One run with `--affected`: sets the recording up, says which tests must run, and learns."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.source.working_tree import WorkingTree
from hotlap.store.tests.usage import UsageReport
from hotlap.testing.affected.changes import ChangesSinceRun
from hotlap.testing.affected.files import ProjectFiles
from hotlap.testing.affected.logs import Dependencies
from hotlap.testing.affected.outline import digest
from hotlap.testing.affected.usage import (
    CONTENT,
    FilePart,
    FileState,
    PartNumbers,
    Usage,
    numbers_in,
    to_bytes,
    unpack,
)
from hotlap.testing.affected.variables import variable_conditions
from hotlap.testing.results import Priority, RunReason, SuiteReport

_RECORDING = Path(__file__).parents[1] / "inside/recording"
_UNKNOWN = RunReason(Priority.NEW, "new, skipped, or not yet seen to pass")
_NOTHING_LEARNT = RunReason(Priority.OTHER, "nothing has been learnt yet")


class AffectedTests:
    arguments = ("-p", "hotlap_usage")  # for pytest

    def __init__(
        self, folder: Path, tree: WorkingTree, learnt: Iterable[bytes], ignored: Sequence[str]
    ) -> None:
        """`learnt` has the latest first."""
        self.tree, files = tree, ProjectFiles(tree)
        self._folder, self._files, self._ignored = folder, files, ignored
        self._learnt = [one for one in map(unpack, learnt) if one and one.ignored <= set(ignored)]
        for usage in self._learnt:
            for path, state in usage.files.items():
                files.reuse(path, state.digest, state.outline)
        self._conditions: dict[str, str] = {}
        self._choice = self._root = ""
        self._unaffected: dict[str, Usage] = {}  # each with the run that shows it
        (folder / "folders.json").write_bytes(msgspec.json.encode(_valid(files.data_folders)))
        (folder / "keeping.json").write_text(json.dumps(files.lines_that_keep()))

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """What pytest's processes need beside `env`."""
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_RECORDING), env.get("PYTHONPATH")])),
            "HOTLAP_USAGE": str(self._folder),
            "HOTLAP_USAGE_PACKAGES": " ".join(self._files.packages),
            "HOTLAP_USAGE_PARENT": "",
        }

    def read_conditions(self, root: str, options: Mapping[str, str]) -> None:
        """For when pytest has collected."""
        content = (self._folder / "conditions.json").read_bytes()
        of_pytest, self._choice = msgspec.json.decode(content, type=tuple[dict[str, str], str])
        conditions = of_pytest | variable_conditions(os.environ) | dict(options)
        self._conditions = {name: digest(value) for name, value in conditions.items()}
        self._root = root

    def reasons_to_run(self, tests: Iterable[str]) -> dict[str, RunReason]:
        """A test that passed in any run just like this has none."""
        read = {path for usage in self._learnt for path in usage.files}
        runs = [
            ChangesSinceRun(u, self._files, self._conditions, read, self._ignored)
            for u in self._learnt
        ]
        runs.sort(key=lambda run: len(run.of_conditions))
        found = {test: self._reason_to_run(test, runs) for test in tests}
        return {test: reason for test, reason in found.items() if reason}

    def _reason_to_run(self, test: str, runs: Sequence[ChangesSinceRun]) -> RunReason | None:
        key, first = digest(test), None
        for run in runs:
            if key not in run.usage.tests or (first and run.of_conditions):
                continue
            if not (reason := run.reason_to_run(run.usage.tests[key])):
                self._unaffected[test] = run.usage
                return None
            first = first or reason
        return first or (_UNKNOWN if runs else _NOTHING_LEARNT)

    def learn(self, report: SuiteReport) -> UsageReport | None:
        """What this run knows of all its tests, with a key that only a run like it has."""
        passed = [one.id for one in report.results if not one.failure and one.outcome != "skipped"]
        if not self._conditions or (report.fault and not passed):
            return None
        carried = {test: run for test, run in self._unaffected.items() if test in report.left_out}
        # With the same numbers as the first run's parts, its tests need no translating.
        first = next(iter(carried.values()), None)
        numbers = PartNumbers({part: n for n, part in enumerate(first.parts if first else ())})
        seen = Dependencies(self._files, numbers)
        for log in self._folder.glob("*.log"):
            seen.read(log)
        tests = {test: seen.of_test(test, self._root) for test in passed if test in seen.tests}
        for test, run in carried.items():
            bits = int.from_bytes(run.tests[digest(test)])
            tests[test] = (
                bits if run is first else seen.bits(run.parts[n] for n in numbers_in(bits))
            )
        usage = self._usage(tests, seen, list(numbers), list(carried.values()))
        shard = report.shard and (report.shard.number, report.shard.count)
        key = digest(repr((sorted(self._conditions.items()), self._choice, shard)))
        return UsageReport(digest(report.configuration), key, usage.pack())

    def _usage(
        self,
        tests: Mapping[str, int],
        seen: Dependencies,
        parts: list[FilePart],
        earlier: list[Usage],
    ) -> Usage:
        used = at_start = seen.at_start
        for bits in tests.values():
            used |= bits
        paths = {parts[number].path for number in numbers_in(used)} - {""}
        return Usage(
            self._conditions,
            {path: self._files.versions[path] for path in _valid(self._files.versions)},
            {path: self._state(path) for path in _valid(paths)},
            [part if _valid([part.path]) else FilePart("", CONTENT) for part in parts],
            to_bytes(at_start),
            {digest(test): to_bytes(bits | at_start) for test, bits in tests.items()},
            seen.sees_native_reads and all(one.sees_native_reads for one in earlier),
            frozenset(self._ignored if earlier else ()),
        )

    def _state(self, path: str) -> FileState:
        """A file that was saved while the tests ran may not be the one that they passed with."""
        place = self._files.root / path
        is_expected = place.exists() or path in self._files.versions
        if is_expected and not place.is_dir() and self._files.was_written(path):
            return FileState("", None)
        return FileState(self._files.digest(path), self._files.outline(path))


def _valid(paths: Iterable[str]) -> list[str]:
    """A name that is not UTF-8 cannot be stored. Its file then counts as changed."""
    return [path for path in paths if path.encode(errors="ignore").decode() == path]


@contextmanager
def affected_tests(
    tree: WorkingTree, configuration: str, reports: Iterable[UsageReport], ignored: Sequence[str]
) -> Iterator[AffectedTests]:
    learnt = [one.content for one in reports if one.configuration == digest(configuration)]
    if not tree.git_dir:
        fix = "run it in a checkout, with git installed"
        raise HotlapError(f"--affected needs a git repository, and {tree.root} is none; {fix}")
    with tempfile.TemporaryDirectory(prefix="hotlap-", ignore_cleanup_errors=True) as folder:
        yield AffectedTests(Path(folder), tree, learnt, ignored)
