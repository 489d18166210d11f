"""The plugin through which Hotlap controls one pytest process. It decides nothing itself.

It speaks the lines of JSON that `hotlap.testing.pytest.messages` describes. Wrappers are of the old
style, which every pytest knows. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import array
import faulthandler
import json
import os
import signal
import socket
import tempfile
from collections import deque
from os import _exit, getpid  # Tests patch `os`, but not these names.
from types import ModuleType
from typing import Any, Generator  # noqa: UP035 (Python 3.8 is still in many images.)

import pytest

Wrapper = Generator[None, Any, None]
_MAX_TEXT = 30_000
_MAX_PARTS = 1000
_ORDERING_MARKERS = frozenset({"order", "run", "dependency", "depends", "first", "last"})
_ONLY_LISTING = ("collectonly", "showfixtures", "show_fixtures_per_test", "setuponly", "setupplan")


class HotlapSocket:
    """The socket to Hotlap. The files that it hands over outlive a crash of this process."""

    def __init__(self, address: str, files: list[int]) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)
        self._socket.connect(address)
        self._answers = self._socket.makefile("rb")
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", files))
        self._socket.sendmsg([b"\n"], [rights])
        # Tests patch modules, `json` among them.
        self._encode, self._decode = json.JSONEncoder(ensure_ascii=False).encode, json.loads

    def send(self, event: str, **facts: Any) -> None:
        self._socket.sendall(
            self._encode({"event": event, **facts}).encode(errors="replace") + b"\n"
        )

    def ask(self, event: str, **facts: Any) -> Any:
        self.send(event, **facts)
        return self._decode(self._answers.readline())


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_load_initial_conftests(early_config: Any) -> Wrapper:
    """Here, output is being captured already, and none of the project's code has run."""
    settings = json.loads(os.environ["HOTLAP_PYTEST"])
    plugin = HotlapPlugin(early_config, settings)
    early_config.pluginmanager.register(plugin, "hotlap")
    early_config.pluginmanager.register(_property_fixtures(plugin.hotlap), "hotlap-properties")
    if settings["is_worker"] or settings["ranks"] > 1:
        early_config.pluginmanager.register(_worker_fixtures(), "hotlap-worker")
    early_config.addinivalue_line("markers", "serial: runs while no other test does")
    early_config.addinivalue_line("markers", "devices(count): needs so many devices to itself")
    if not _has_pytest_timeout(early_config):
        early_config.addinivalue_line("markers", "timeout(seconds): in place of --timeout")
    plugin.hotlap.send("Importing", file="conftest.py")
    if error := (yield).excinfo:
        failure = {"outcome": "error", "message": _clipped(str(error[1]))}
        plugin.hotlap.send("Uncollected", id="conftest.py", attempt=failure)


def _property_fixtures(hotlap: HotlapSocket) -> ModuleType:
    @pytest.fixture(scope="session")
    def record_testsuite_property(record_testsuite_property: Any) -> Any:
        """Records a property of the suite, in pytest's JUnit report and in Hotlap's."""

        def record(name: str, value: object) -> None:
            record_testsuite_property(name, value)
            hotlap.send("SuiteProperties", properties=[(name, str(value))])

        return record

    return _plugin_with(record_testsuite_property=record_testsuite_property)


def _worker_fixtures() -> ModuleType:
    """xdist's, for the processes of `--workers` and `--ranks`."""
    variables = dict(os.environ)

    @pytest.fixture(scope="session")
    def worker_id() -> str:
        """The name of this worker: gw0, gw1 and so on."""
        return variables["PYTEST_XDIST_WORKER"]

    @pytest.fixture(scope="session")
    def testrun_uid() -> str:
        """The same in all workers of one run."""
        return variables["PYTEST_XDIST_TESTRUNUID"]

    return _plugin_with(worker_id=worker_id, testrun_uid=testrun_uid)


def _plugin_with(**fixtures: object) -> ModuleType:
    """A module, since pytest warns of a session's fixture that is a method."""
    plugin = ModuleType("hotlap_fixtures")
    vars(plugin).update(fixtures)
    return plugin


class RunLoopPlugin:
    """Lies closest around pytest's loop over the tests, within pytest-cov's wrapper."""

    def __init__(self) -> None:
        self.stop = ""  # why this process is to run no more tests
        self.failures: int | None = None  # as pytest counted them when the loop ended

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        outcome = yield
        self.failures = session.testsfailed
        is_cut_short = outcome.excinfo and isinstance(outcome.excinfo[1], session.Failed)
        if is_cut_short and (self.failures or self.stop):
            outcome.force_result(True)  # After an exception, pytest-cov would save nothing.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> bool | None:
        """A worker of xdist cannot leave early, so it passes its tests over. Hotlap keeps them."""
        return True if self.stop else None


class HotlapPlugin:
    def __init__(self, config: Any, settings: dict[str, Any]) -> None:
        self._config, self._settings = config, settings
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        is_captured = getattr(config.known_args_namespace, "capture", "") == "fd"
        captured = [1, 2] if is_captured else []
        self.hotlap = HotlapSocket(settings["socket"], [self._stacks.fileno(), *captured])
        self._pid = self._test_pid = getpid()
        self.hotlap.send("Process", pid=self._pid)
        self._collected: list[Any] = []  # before any plugin has dropped or moved one
        self._items: dict[str, Any] = {}
        self._names: dict[Any, str] = {}
        self._instructions: dict[str, Any] = {"more": False, "broken": {}}
        self._reports: list[Any] | None = None  # of the test that is running here
        self._fixtures: list[dict[str, str] | None] = [None]
        self._fixture_errors: list[tuple[BaseException, dict[str, str]]] = []
        self._interruption = ""
        self._only_failed = self._only_lists = self._is_vetoed = self._is_rank = False
        self._loop = RunLoopPlugin()
        self.pytest_sessionstart()

    def join_ranks(self, rank: int) -> None:
        self._is_rank = True
        self.pytest_sessionstart()
        self.hotlap.send("RankJoined", rank=rank)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Wrapper:
        option = config.option
        if not self._settings["xdist"] and hasattr(option, "numprocesses"):
            option.numprocesses, option.dist, option.tx = 0, "no", []
        if self._settings["is_shard"]:  # Every shard must collect the whole suite.
            if getattr(option, "stepwise", False):
                raise pytest.UsageError("--stepwise would change the shards; use --lf -x")
            self._only_failed, option.lf = getattr(option, "lf", False), False
        if self._settings["is_repeat"]:
            option.lf = option.stepwise = False  # What these select has changed since.
            if getattr(option, "benchmark_json", None):
                option.benchmark_json = _like(
                    option.benchmark_json, self._settings["benchmark_json"]
                )
        if getattr(option, "dist", "") in ("loadscope", "loadfile", "loadgroup"):
            option.maxworkerrestart = "0"  # These would give the new worker the same test.
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        self._only_lists = any(getattr(config.option, name, False) for name in _ONLY_LISTING)
        config.pluginmanager.register(self._loop, "hotlap-loop")

    def pytest_sessionstart(self) -> None:
        faulthandler.enable(self._stacks)
        faulthandler.register(signal.SIGUSR2, self._stacks, chain=not self._is_rank)

    def pytest_collectstart(self, collector: Any) -> None:
        if isinstance(collector, pytest.File):
            self.hotlap.send("Importing", file=collector.nodeid)

    def pytest_itemcollected(self, item: Any) -> None:
        self._collected.append(item)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.hotlap.send("Uncollected", id=report.nodeid or ".", attempt=_attempt([report]))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> None:
        """By now, every plugin has had its say in which tests there are."""
        config, option = self._config, self._config.option
        for item in session.items:
            name = first = _name(item, getattr(option, "loadgroup", False))
            while name in self._items:
                name = f"{first} #{sum(one.nodeid == item.nodeid for one in self._names) + 1}"
            self._items[name], self._names[item] = item, name
        self._instructions = self.hotlap.ask(
            "Collected",
            ids=list(self._items),
            serial=[
                name for name, item in self._items.items() if item.get_closest_marker("serial")
            ],
            root=str(getattr(config, "rootpath", None) or config.rootdir),
            cache=str(getattr(getattr(config, "cache", None), "_cachedir", "")),
            junitxml=getattr(option, "xmlpath", None) or "",
            max_failures=option.maxfail or 0,
            only_lists=self._only_lists,
            only_failed=self._only_failed,
            has_xdist=hasattr(config, "workerinput"),
            xdist_workers=getattr(config, "workerinput", {}).get("workercount", 0),
            has_coverage=bool(getattr(option, "cov_source", None)),
            forks=getattr(option, "forked", False),
            deselected=[item.nodeid for item in self._collected if item not in self._names],
            is_narrowed=getattr(option, "lf", False)
            or any("::" in str(one) for one in config.args),
            is_ordered=_is_ordered(session.items, self._collected),
            benchmark_json=_file_name(getattr(option, "benchmark_json", None)),
            named_files=_named_files(option),
            devices=_devices_needed(self._items),
        )
        kept = self._assigned_items()
        if not self._instructions["more"] and (others := list(set(session.items).difference(kept))):
            config.hook.pytest_deselected(items=others)
        session.items[:] = kept

    def name_of(self, item: Any) -> str:
        return self._names.get(item, item.nodeid)

    def _assigned_items(self) -> list[Any]:
        return [self._items[name] for name in self._instructions["tests"] if name in self._items]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool | None:
        """Workers share a queue. A process that has all its tests stays with pytest's own loop."""
        if not self._instructions["more"]:
            return None
        queue = deque(session.items)
        while queue:
            item = queue.popleft()
            if not queue:  # Only the next test tells which fixtures to keep.
                self._instructions = self.hotlap.ask("Idle")
                queue += self._assigned_items()
                session.items += queue
                session.testscollected = len(session.items)
            item.config.hook.pytest_runtest_protocol(
                item=item, nextitem=queue[0] if queue else None
            )
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Wrapper:
        if self._only_lists or self._loop.stop:
            yield
            return
        file, line, _ = item.location
        name = self.name_of(item)
        limit = {"timeout": _own_timeout(item), "times_itself": _has_pytest_timeout(self._config)}
        self.hotlap.send(
            "Started", id=name, file=file, line=0 if line is None else line + 1, **limit
        )
        reports: list[Any] = []
        self._reports = reports
        error = (yield).excinfo
        self._reports = None
        if error:
            return
        attempts = [_attempt(some) for some in _by_attempt(reports)]
        recorded = getattr(reports[-1], "user_properties", ()) if reports else ()
        attempts[-1]["properties"] = [(str(one[0]), str(one[1])) for one in recorded]
        may_have_to_stop = self._is_rank or self._settings["has_budget"]
        if attempts[-1]["outcome"] not in ("failed", "error") and not may_have_to_stop:
            self.hotlap.send("Finished", attempts=attempts)
            return
        self._instructions = self.hotlap.ask("Finished", attempts=attempts)
        self._loop.stop = self._instructions["stop"]
        is_worker = hasattr(self._config, "workerinput")
        if self._loop.stop and not is_worker and not item.session.shouldstop:
            item.session.shouldfail = self._loop.stop

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._test_pid = getpid()
        if self._test_pid != self._pid:  # --forked
            self.hotlap.send("Process", pid=self._test_pid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if getpid() != self._test_pid and not hasattr(report, "context"):
            # A test's own fork came back to pytest. It would answer for it, and run the rest too.
            _exit(int(report.failed))
        if self._reports is not None:
            self._reports.append(report)
            if self._is_rank and report.failed:
                self.hotlap.send("Failing", attempt=_attempt([report]))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        """A fixture that tests share takes the blame for its own failure or crash."""
        if request.scope == "function":
            yield
            return
        place = (request.node.nodeid, fixturedef.baseid, getattr(request, "param_index", 0))
        fixture = {"name": fixturedef.argname, "scope": request.scope, "place": repr(place)}
        function = fixturedef.func
        if cause := self._instructions["broken"].get(fixture["name"] + fixture["place"]):
            fixturedef.func = lambda *_, **__: pytest.fail(cause, pytrace=False)
        self._fixtures.append(fixture)
        self.hotlap.send("InFixture", fixture=fixture)
        if error := (yield).excinfo:
            self._fixture_errors.append((error[1], fixture))
        fixturedef.func = function
        self._fixtures.pop()
        self.hotlap.send("InFixture", fixture=self._fixtures[-1])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> None:
        """pytest raises the very same error for each test that needs a broken fixture."""
        for error, fixture in self._fixture_errors if call.excinfo else ():
            if error is call.excinfo.value:
                self.hotlap.send("InFixture", fixture=fixture)
                break

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        self._interruption = str(excinfo.value) or excinfo.typename
        distribution = self._config.pluginmanager.getplugin("dsession")
        if distribution and 0 < (distribution.maxfail or 0) <= distribution.countfailures:
            self._interruption = ""  # Only xdist calls that an interruption.

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self.hotlap.send("Ended", interruption=self._interruption, is_vetoed=self._is_vetoed)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        self._is_vetoed = self._loop.failures not in (None, session.testsfailed)
        self.pytest_unconfigure()  # xdist does not wait for its workers to get that far.


def _name(item: Any, is_grouped: bool) -> str:
    """The same in every process: under `--dist loadgroup`, xdist may add a group's name."""
    name: str = item.nodeid
    if is_grouped and item.get_closest_marker("xdist_group") and name.rfind("@") > name.rfind("]"):
        name = name.rpartition("@")[0]
    return name.encode(errors="replace").decode()


def _is_ordered(items: list[Any], collected: list[Any]) -> bool:
    """Markers count even where pytest's order happens to satisfy them."""
    places = {item: place for place, item in enumerate(collected)}
    order = [places[item] for item in items if item in places]
    markers = (marker.name for item in items for marker in item.iter_markers())
    return order != sorted(order) or not _ORDERING_MARKERS.isdisjoint(markers)


def _has_pytest_timeout(config: Any) -> bool:
    return any(map(config.pluginmanager.has_plugin, ("timeout", "pytest_timeout")))


def _own_timeout(item: Any) -> float | None:
    marker = item.get_closest_marker("timeout")
    try:
        return min(float(marker.args[0] if marker.args else marker.kwargs["timeout"]), 1e9)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _devices_needed(items: dict[str, Any]) -> dict[str, int]:
    """A marker with anything but one count is the project's own, as in `devices("cuda")`."""
    needed = {}
    for name, item in items.items():
        marker = item.get_closest_marker("devices")
        count = marker and (marker.args[0] if len(marker.args) == 1 else marker.kwargs.get("count"))
        if isinstance(count, int) and count >= 0:
            needed[name] = int(count)
    return needed


def _file_name(value: Any) -> str:
    """Of an option that holds a path or an open file."""
    path = value if isinstance(value, (str, os.PathLike)) else getattr(value, "name", "")
    return str(path)


def _like(value: Any, path: str) -> Any:
    """Older versions of pytest-benchmark keep an open file, and newer ones a path."""
    return open(path, "wb") if hasattr(value, "write") else type(value)(path)


def _named_files(option: Any) -> list[str]:
    others = (
        one for name, one in vars(option).items() if name not in ("xmlpath", "benchmark_json")
    )
    return sorted(set(filter(None, map(_file_name, others))))


def _by_attempt(reports: list[Any]) -> list[list[Any]]:
    """pytest-rerunfailures makes attempts of its own."""
    attempts: list[list[Any]] = [[]]
    for report in reports:
        attempts[-1].append(report)
        if report.outcome == "rerun":
            attempts.append([])
    return attempts


def _attempt(reports: list[Any]) -> dict[str, Any]:
    duration = sum(max(getattr(report, "duration", 0), 0) for report in reports)
    if failures := [report for report in reports if report.outcome in ("failed", "rerun")]:
        first, parts = failures[0], [_failure(report) for report in failures[:_MAX_PARTS]]
        return {
            "outcome": "error" if first.when in ("collect", "setup", "teardown") else "failed",
            "duration": duration,
            "message": parts[0]["message"],
            "parts": parts if len(parts) > 1 else [],
            "details": _clipped("\n\n".join(report.longreprtext for report in failures)),
            "output": _clipped("".join(f"-- {a} --\n{b}\n" for a, b in reports[-1].sections)),
            "crash": "signal" if first.when == "???" else None,  # pytest-forked's word for it
        }
    for report in reports:
        if hasattr(report, "wasxfail"):
            outcome = "xfailed" if report.skipped else "xpassed"
            return {"outcome": outcome, "duration": duration, "message": str(report.wasxfail)}
        if report.skipped and not hasattr(report, "context"):  # A subtest's skip is not its test's.
            is_located = isinstance(report.longrepr, (tuple, list))
            reason = str(report.longrepr[2] if is_located else report.longrepr)
            return {"outcome": "skipped", "duration": duration, "message": reason}
    return {"outcome": "passed" if reports else "skipped", "duration": duration}


def _failure(report: Any) -> dict[str, str]:
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else _error_line(report.longreprtext)
    if subtest := getattr(report, "context", None):
        named = [f"{name}={value}" for name, value in getattr(subtest, "kwargs", {}).items()]
        label = ", ".join(map(str, filter(None, [getattr(subtest, "msg", ""), *named])))
        message = f"subtest ({label}): {message}" if label else message
    return {"message": message[:_MAX_TEXT], "details": _clipped(report.longreprtext)}


def _error_line(text: str) -> str:
    """The last line that pytest marked as the error, or else the last of all."""
    lines = text.strip().split("\n")
    return ([line[1:] for line in lines if line.startswith("E  ")] or lines)[-1].strip()


def _clipped(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"
