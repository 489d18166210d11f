"""The pytest plugin that divides the recorder's notes among tests and shared fixtures.

Each process logs the lines that `hotlap.testing.affected.logs` reads. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import json
import os
import tempfile
from ast import literal_eval
from collections.abc import Generator, Iterable
from os import kill, write  # Tests patch `os`, but not these names.
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
from hotlap_conditions import conditions
from hotlap_opens import OpenedFiles
from hotlap_recorder import PARENT_VARIABLE, UNSEEN, recorder

if TYPE_CHECKING:
    from hotlap_recorder import Use

    Wrapper = Generator[None, Any, None]

_FOLDER = Path(os.environ["HOTLAP_USAGE"])
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class UseNumbers(dict):  # type: ignore[type-arg]
    """The log spells a use out once, and from then on has its number."""

    def __init__(self) -> None:
        self.new: list[Use] = []

    def __missing__(self, use: Use) -> int:
        self.new.append(use)
        self[use] = number = len(self)
        return number

    def of(self, uses: Iterable[Use]) -> list[int]:
        return list(map(self.__getitem__, uses))


class ChildProcesses:
    """A child counts for every test that it lives through, with all that it has used so far."""

    def __init__(self, path: str) -> None:
        self._news = open(path, "a+b", buffering=0)  # noqa: SIM115
        self._unfinished = b""
        self._living: dict[int, set[Use]] = {}

    def take(self, programs: int) -> set[Use]:
        """`programs` were started. Any that does not report may have used anything."""
        programs += self._read_news()

        ended = [pid for pid in self._living if not _is_alive(pid)]
        programs += self._read_news() if ended else 0
        uses: set[Use] = {UNSEEN} if programs > 0 else set()
        uses.update(*self._living.values())
        for pid in ended:
            del self._living[pid]
        return uses

    def _read_news(self) -> int:
        """Gives how many more programs were started than have reported."""
        *lines, self._unfinished = (self._unfinished + self._news.read()).split(b"\n")
        unreported = 0
        for pid, news in (literal_eval(line.decode()) for line in lines):
            if isinstance(news, tuple):
                self._living.setdefault(pid, set()).add(news)
            else:
                unreported += 1 if news == "program" else -1
        return unreported


def _is_alive(pid: int) -> bool:
    try:
        kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


class UsagePlugin:
    def __init__(self) -> None:
        self._file, self._log = tempfile.mkstemp(".log", dir=_FOLDER)
        os.environ[PARENT_VARIABLE] = f"{self._log}.children"
        recorder.is_child = False
        recorder.lines_that_keep = json.loads((_FOLDER / "keeping.json").read_bytes())
        self._children = ChildProcesses(os.environ[PARENT_VARIABLE])
        self._opened = OpenedFiles(json.loads((_FOLDER / "folders.json").read_bytes()))
        self._numbers = UseNumbers()
        self._calls: set[tuple[Use, Use]] = set()
        self._users = [("session", "")]  # The last is the one that is running.
        self._fixtures: list[str] = []

    def _write(self, is_whole: bool = False, test_file: str = "") -> None:
        """Logs what the running user has used since the last line."""
        if recorder.is_child:  # as under --forked
            return
        uses, calls, programs = recorder.take(test_file)
        of_children = self._children.take(programs)
        natively = {("file", path, 0) for path in self._opened.take()} - uses - of_children
        calls -= self._calls
        self._calls |= calls
        numbers = self._numbers
        line = (
            self._users[-1],
            numbers.of(uses),
            numbers.of(of_children),
            numbers.of(natively),
            list(map(numbers.of, calls)),
            numbers.new,
            test_file if recorder.is_carrying else "",
            self._fixtures if is_whole else None,
            self._opened.is_complete,
        )
        try:
            write(self._file, _encode(line).encode() + b"\n")
        except OSError:  # Later lines would have numbers that the log lacks, so it ends here.
            self._file = -1
        numbers.new = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> Wrapper:
        """Hotlap chooses the tests within this hook."""
        recorder.note_libraries()
        self._write()
        if not (_FOLDER / "conditions.json").exists():
            option = session.config.option
            chosen = [option.file_or_dir, option.keyword, option.markexpr, getattr(option, "lf", 0)]
            unfinished = Path(f"{self._log}.conditions")
            unfinished.write_text(_encode([conditions(session.config), repr(chosen)]))
            unfinished.replace(_FOLDER / "conditions.json")
            recorder.calls = recorder.take()[1]  # Listing the packages was no test's doing.
        yield
        self._opened.take()  # Nor was Hotlap's look at the data files.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Wrapper:
        self._users.append(("test", item.config.pluginmanager.getplugin("hotlap").name_of(item)))
        self._fixtures = list(getattr(item, "fixturenames", ()))
        yield
        file = str(getattr(item, "path", ""))
        is_followed = file == str(getattr(nextitem, "path", ""))
        self._write(is_whole=True, test_file=file if is_followed else "")
        self._users.pop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: Any) -> None:
        """By now they include those of `getfixturevalue`."""
        self._fixtures += getattr(getattr(item, "_request", None), "fixturenames", ())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        if request.scope == "function":
            yield
            return
        self._write()
        self._users.append(("fixture", fixturedef.argname))
        yield
        self._write()
        self._users.pop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        """What xdist's own process has used, and libraries that nothing told of, count for all."""
        if not session.config.pluginmanager.has_plugin("dsession"):
            recorder.take()
        recorder.note_libraries()
        self._write()


def pytest_addoption(pluginmanager: Any) -> None:
    """The earliest hook: children may be started before pytest is configured."""
    pluginmanager.register(UsagePlugin(), "hotlap-usage")
