"""Notes the functions, files, folders, libraries and processes that this Python uses.

It starts on import. Until pytest's plugin takes the notes over, they go to the pytest above this
process. Tests patch `os`, so its functions are bound here. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from os import O_APPEND, O_CREAT, O_TRUNC, O_WRONLY, close, fsdecode, getcwd, getpid, write
from os import open as open_descriptor
from sys import _getframe
from time import monotonic, process_time

TYPE_CHECKING = False  # Importing `typing` would slow every child's start.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType, FrameType
    from typing import Any

    # A kind, a path, and the line at which a function starts. That is 0 for a whole file, and -1
    # for a lambda or comprehension outside any function, which may share a decorator's line.
    Use = tuple[str, str, int]

PARENT_VARIABLE = "HOTLAP_USAGE_PARENT"
PROCESS = ("process", "", 0)
UNSEEN = ("unseen", "", 0)  # Something ran that could not be watched.
KEPT = ("kept", "", 0)  # the caller of what later tests may use without a trace

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_NOT_THE_PROJECTS = (_STANDARD_LIBRARY, os.path.dirname(os.path.dirname(__file__)) + "/", "/proc/")
_OWN_PACKAGES = frozenset(os.environ.get("HOTLAP_USAGE_PACKAGES", "").split())
_READ_FOR_OTHERS = frozenset(
    ("linecache", "tokenize", "inspect", "pathlib", "codecs", "glob", "os", "pkgutil", "shutil")
)
# These read source to run it or to show it, and running is seen function by function.
_TOOLS = frozenset(
    ("importlib", "_frozen_importlib", "_frozen_importlib_external", "zipimport", "runpy", "site")
) | {"_pytest", "pluggy", "coverage", "hypothesis", "doctest", "traceback", "warnings", ""}
_ONLY_DESCRIBE = frozenset(
    (__name__, "functools", "dataclasses", "typing", "types", "asyncio", "unittest", "_pytest")
)
_IS_NESTED = 0x10  # a flag of code
_MONITORING_TOOLS = (3, 4)  # The others are for debuggers, coverage, profilers and optimisers.
# Watching a function again costs about 15 µs. Of many, that is done only so often as to cost 3%.
_FEW_FUNCTIONS, _SECONDS_PER_FUNCTION = 20, 500e-6
_CALLING_TESTS = ("/_pytest/python.py", "/_pytest/runner.py")  # Above these, all is pytest's.
_identity = object.__hash__  # Code's own hash reads all of it, and `id` calls the audit hook.


class _ProjectPaths(dict):  # type: ignore[type-arg]
    """From a name to its absolute path, or to "" if it is Python's or another package's."""

    def __missing__(self, name: str) -> str:
        if name.startswith("<"):
            return ""
        if not name.startswith("/"):
            return str(self[f"{getcwd()}/{name}"])
        folder, _, rest = name.rpartition("-packages/")
        if folder.endswith(("/site", "/dist")):
            is_own = rest.partition("/")[0] in _OWN_PACKAGES
        else:
            is_own = not name.startswith(_NOT_THE_PROJECTS)
        self[name] = name if is_own else ""
        return name if is_own else ""


class UsageRecorder:
    def __init__(self) -> None:
        self.is_child = True
        self.is_carrying = False
        self.uses: set[Use] = set()
        self.calls: set[tuple[Use, Use]] = set()  # each use's caller, at its first time
        self.programs = 0  # how many were started
        self.lines_that_keep: dict[str, list[tuple[int, int]]] = {}  # in the files that are known
        self._parent = os.environ.get(PARENT_VARIABLE, "")
        self._paths = _ProjectPaths()
        self._called: list[CodeType] = []  # These are not watched until the next `take`.
        self._carried: list[CodeType] = []  # nor these, which an earlier test called
        self._watched_since = 0.0
        self._met: set[Use] = set()
        # By the identities of a caller's code and its callee's, which the value keeps alive.
        self._known_calls: dict[tuple[int, int], tuple[Use, CodeType, CodeType]] = {}
        self._monitoring: Any = getattr(sys, "monitoring", None)

    def start(self) -> None:
        self._tell_parent("started")
        self._watch_calls()
        self._watch_events()
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self.note_libraries)

    def take(self, test_file: str = "") -> tuple[set[Use], set[tuple[Use, Use]], int]:
        """What was noted since the last time. Every function is then noted anew.

        Between two quick tests of one `test_file`, those of other files may instead stay unwatched.
        It then `is_carrying`, and the second test must count as having called them too.
        """
        if _thread._count():  # What other threads are in the middle of is not called again.
            frames = sys._current_frames()
            del frames[_thread.get_ident()]
            for top in frames.values():
                self.uses.update(filter(None, (self._use_of(one.f_code) for one in _stack(top))))
        taken = self.uses, self.calls, self.programs
        self.uses, self.calls, self.programs = set(), set(), 0
        count, seconds = len(self._called) + len(self._carried), _seconds() - self._watched_since
        is_quick = count > _FEW_FUNCTIONS and seconds < count * _SECONDS_PER_FUNCTION
        self._watch_again(only_in=test_file if is_quick else "")
        return taken

    def note_libraries(self) -> None:
        """Those too that other libraries loaded, which no event tells of."""
        try:
            with open("/proc/self/maps", errors="surrogateescape") as maps:
                names = {line.split(None, 5)[-1].rstrip("\n") for line in maps if ".so" in line}
        except OSError:
            return
        for name in names:
            self._note_path("mapped", name, KEPT)

    def _note(self, use: Use, caller: Use | None) -> None:
        if self.is_child and use not in self.uses:
            self._tell_parent(use)
        self.uses.add(use)
        if caller:
            self.calls.add((caller, use))

    def _note_path(self, kind: str, name: Any, caller: Use | None) -> None:
        if path := self._paths[fsdecode(name)]:
            self._note((kind, path, 0), caller)

    def _tell_parent(self, news: object) -> None:
        """At once, since a child may be killed."""
        if self._parent:
            _append(self._parent, f"{(getpid(), news)!a}\n".encode())

    def _after_fork(self) -> None:
        self.is_child, self._parent = True, os.environ.get(PARENT_VARIABLE, self._parent)
        self.uses = set()
        self._watch_again()

    # Functions

    def _watch_calls(self) -> None:
        """One tool watches the project's functions. The other finds those that no module holds."""
        monitoring = self._monitoring
        if not monitoring or any(map(monitoring.get_tool, _MONITORING_TOOLS)):
            self._monitoring = None
            self._watch_again()
            return
        for tool in _MONITORING_TOOLS:
            monitoring.use_tool_id(tool, "hotlap")
            for event in (monitoring.events.PY_START, monitoring.events.PY_RESUME):
                monitoring.register_callback(tool, event, self._on_start)
        self._events = monitoring.events.PY_START | monitoring.events.PY_RESUME
        files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        if any(self._paths[file] for file in files if file):  # A .pth file has imported them.
            self._find_functions()

    def _find_functions(self) -> None:
        """Only if need be, since it slows every function of every package."""
        if self._monitoring:
            self._monitoring.set_events(_MONITORING_TOOLS[0], self._events)

    def _watch_all_in(self, code: CodeType) -> None:
        self._monitoring.set_local_events(_MONITORING_TOOLS[1], code, self._events)
        for constant in code.co_consts:
            if type(constant) is type(code):
                self._watch_all_in(constant)

    def _watch_again(self, only_in: str = "") -> None:
        called, self._called = self._called, []
        self.is_carrying = bool(only_in)
        if not only_in:
            called, self._carried = called + self._carried, []
            self._watched_since = _seconds()
        if self._monitoring:
            set_events, tool = self._monitoring.set_local_events, _MONITORING_TOOLS[1]
            for code in called:
                if only_in and self._paths[code.co_filename] != only_in:
                    self._carried.append(code)
                else:
                    set_events(tool, code, 0)
                    set_events(tool, code, self._events)
        elif sys.getprofile() != self._on_profile:  # Coverage has `settrace`.
            import threading

            threading.setprofile(self._on_profile)
            sys.setprofile(self._on_profile)

    def _on_start(self, code: CodeType, _: int) -> Any:
        """Most of recording's time goes here, and most calls were seen in an earlier test."""
        paths = self._paths
        if not paths[code.co_filename]:
            return self._monitoring.DISABLE
        frame, caller = _getframe(1).f_back, code
        while frame and not paths[(caller := frame.f_code).co_filename]:
            frame = None if caller.co_filename.endswith(_CALLING_TESTS) else frame.f_back
        call = _identity(caller), _identity(code)
        if call in self._known_calls and not self.is_child:
            self.uses.add(self._known_calls[call][0])
        elif use := self._use_of(code):
            self._note(use, self._use_of(caller) if frame else None)
            if frame:
                self._known_calls[call] = use, caller, code
            if frame and self.is_carrying and use not in self._met and self._may_keep(use):
                self._watch_again()  # A first call may fill a cache, so what it calls must be seen.
            self._met.add(use)
        self._called.append(code)
        return self._monitoring.DISABLE

    def _may_keep(self, use: Use) -> bool:
        _, path, line = use
        spans = self.lines_that_keep.get(path)
        return spans is None or not line or any(first <= line <= last for first, last in spans)

    def _on_profile(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and (use := self._use_of(frame.f_code)) and use not in self.uses:
            self._note(use, self._caller(frame.f_back))

    def _use_of(self, code: CodeType) -> Use | None:
        if not (path := self._paths[code.co_filename]):
            return None
        line = code.co_firstlineno
        if code.co_name[:1] == "<" and not code.co_flags & _IS_NESTED:
            line = 0 if code.co_name == "<module>" else -1
        return "code", path, line

    def _caller(self, frame: FrameType | None) -> Use | None:
        while frame:
            if use := self._use_of(frame.f_code):
                return use
            frame = frame.f_back
        return None

    # Everything else

    def _watch_events(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "import": self._on_import,
            **dict.fromkeys(("exec", "function.__new__"), self._on_code),
            "code.__new__": self._on_new_code,
            "ctypes.dlopen": self._on_library,
            "sys.setprofile": self._on_profiler,
            "os.fork": self._on_fork,
            **dict.fromkeys(("os.listdir", "os.scandir"), self._on_listing),
            **dict.fromkeys(
                ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"), self._on_program
            ),
        }

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handler = handlers[event]
            elif event == "object.__getattr__" and arguments[1] == "__code__":
                handler = self._on_inspection
            elif event == "object.__setattr__" and arguments[1] == "__code__":
                handler, arguments = self._on_code, arguments[2:]
            else:
                return
            try:
                handler(_getframe().f_back, *arguments)
            except Exception:  # It would be raised in the test, as when its folder is gone.
                self._note(UNSEEN, None)

        sys.addaudithook(on_event)

    def _on_open(self, frame: FrameType | None, name: Any, _: object, flags: int) -> None:
        if isinstance(name, int) or flags & (O_WRONLY | O_TRUNC):
            return
        path = self._paths[fsdecode(name)]
        if not path or ".pyc" in path:
            return
        if not path.endswith(".py"):
            self._note(("file", path, 0), self._caller(frame))
        elif _reader(frame) not in _TOOLS:
            is_cached = _package(frame) == "tokenize"  # for `linecache`
            self._note(("file", path, 0), KEPT if is_cached else self._caller(frame))

    def _on_listing(self, frame: FrameType | None, name: Any) -> None:
        if not isinstance(name, int) and _reader(frame) not in _TOOLS:
            self._note_path("folder", name or ".", self._caller(frame))

    def _on_code(self, _: FrameType | None, code: CodeType) -> None:
        """It is about to run, or to be a function's."""
        if self._monitoring and self._paths[code.co_filename]:
            self._watch_all_in(code)

    def _on_new_code(self, _: FrameType | None, __: bytes, file: str, *___: object) -> None:
        """As cloudpickle and torch.compile make it. The event does not have the code itself."""
        if self._paths[file]:
            self._find_functions()

    def _on_import(self, frame: FrameType | None, *details: Any) -> None:
        self._on_library(frame, details[1])  # Only an extension's has a file.

    def _on_library(self, _: FrameType | None, name: Any) -> None:
        if name:
            self._note_path("library", name, KEPT)

    def _on_inspection(self, frame: FrameType, function: Any, _: str) -> None:
        """Triton, Numba and torch.compile read a function in place of calling it, and only once."""
        package = _package(frame)
        if package == "inspect":  # Of all that it does, only `getsource` looks at the body.
            is_wanted = frame.f_code.co_name == "getfile" and any(
                one.f_code.co_name == "findsource" for _, one in zip(range(4), _stack(frame))
            )
        else:
            is_wanted = package not in _ONLY_DESCRIBE
        if is_wanted and _reader(frame) not in _TOOLS and (use := self._use_of(function.__code__)):
            self._note(use, KEPT)

    def _on_profiler(self, frame: FrameType | None) -> None:
        if not self._monitoring and _package(frame) not in ("threading", __name__):
            self._note(UNSEEN, None)

    def _on_fork(self, frame: FrameType | None) -> None:
        self._note(PROCESS, self._caller(frame))

    def _on_program(self, frame: FrameType, *_: object) -> None:
        if frame.f_code.co_name != "_posix_spawn":  # `subprocess` has told of it already.
            self._on_fork(frame)
            self.programs += 1
            if self.is_child:
                self._tell_parent("program")


def _append(path: str, data: bytes) -> None:
    """The file is not kept open, since a test may close every descriptor."""
    try:
        file = open_descriptor(path, O_WRONLY | O_APPEND | O_CREAT, 0o600)
    except OSError:
        return  # The run is over, and this process has outlived it.
    try:
        write(file, data)
    finally:
        close(file)


def _seconds() -> float:
    """Waiting counts for little, since on a busy machine even a quick test waits for a core."""
    return process_time() + monotonic() / 20


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _package(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__", "?")).partition(".")[0] if frame else ""


def _reader(frame: FrameType | None) -> str:
    """The package that wanted what is being read."""
    return next((one for one in map(_package, _stack(frame)) if one not in _READ_FOR_OTHERS), "")


recorder = UsageRecorder()
recorder.start()
