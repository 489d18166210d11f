"""Keeps a sweep's results in its folder as they come, so that an interrupted one can go on."""

import contextlib
import fcntl
import os
import platform
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hotlap.bench import dynamo
from hotlap.bench.choice import Choice
from hotlap.bench.history import new_sweep
from hotlap.bench.results import SKIPPED, Result, Sweep
from hotlap.bench.saving import load_sweep, save_sweep, write_file
from hotlap.bench.subject import subject_of
from hotlap.bench.suite import Task
from hotlap.common.errors import HotlapError

_STATE_FILE = ".hotlap-sweep.json"
_LOGS = "logs"


class _State(msgspec.Struct):
    subject: str = ""
    is_unfinished: bool = False


class Journal:
    """The folder also keeps other cells' results, from earlier sweeps of the same subject."""

    def __init__(self, folder: Path, fresh: Sweep, subject: str) -> None:
        self._folder, self._sweep, self._subject = folder, fresh, subject
        self._others: tuple[Result, ...] = ()
        self.results: list[Result] = []
        self.logs = folder / _LOGS

    @property
    def sweep(self) -> Sweep:
        return replace(self._sweep, results=tuple(self.results))

    def begin(
        self, tasks: Sequence[Task], may_resume: bool, tell: Callable[[str], None]
    ) -> list[Task]:
        """The tasks that are still to run."""
        state, earlier = self._state(), load_sweep(self._folder)
        wanted = Counter(task.cell for task in tasks)
        if earlier and state.subject == self._subject:
            self._others = tuple(one for one in earlier.results if one.cell not in wanted)
            if state.is_unfinished and may_resume:
                self.results = [one for one in earlier.results if one.cell in wanted]
                tell(f"resuming, with {len(self.results)} done; --restart would start again")
        elif earlier and state.is_unfinished and may_resume:
            tell("not resuming: the suite, the code or the Python has changed")
        for name in {dynamo.file_name(one.cell) for one in earlier.results} if earlier else ():
            (self._folder / name).unlink(missing_ok=True)
        save_sweep(self._everything(), self._folder)
        self._set_state(is_unfinished=True)
        return list(self._not_done(tasks))

    def add(self, result: Result) -> None:
        self.results.append(result)
        if result.status != SKIPPED:
            save_sweep(self._everything(), self._folder, only=result.cell)

    def finish(self) -> None:
        save_sweep(self._everything(), self._folder)
        self._set_state(is_unfinished=False)

    def _not_done(self, tasks: Sequence[Task]) -> Iterator[Task]:
        done = Counter(result.cell for result in self.results)
        for task in tasks:
            done[task.cell] -= 1
            if done[task.cell] < 0:
                yield task

    def _everything(self) -> Sweep:
        kept = {result.cell for result in self._others}
        left_out = tuple(cell for cell in self._sweep.left_out if cell not in kept)
        return replace(self._sweep, results=(*self._others, *self.results), left_out=left_out)

    def _state(self) -> _State:
        try:
            return msgspec.json.decode((self._folder / _STATE_FILE).read_bytes(), type=_State)
        except (OSError, msgspec.DecodeError):
            return _State()

    def _set_state(self, is_unfinished: bool) -> None:
        state = _State(self._subject, is_unfinished)
        write_file(self._folder / _STATE_FILE, msgspec.json.encode(state))


@contextlib.contextmanager
def open_journal(
    folder: Path, choice: Choice, python: str | None, version: str
) -> Iterator[Journal]:
    environment = {"hotlap": version, "system": platform.platform()}
    fresh = replace(new_sweep((), choice.file, environment), left_out=choice.left_out)
    with _sole_use(folder):
        yield Journal(folder, fresh, subject_of(choice, python, folder))


@contextlib.contextmanager
def _sole_use(folder: Path) -> Iterator[None]:
    try:
        (folder / _LOGS).mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise HotlapError(f"cannot write to {folder}: {error.strerror}; see --output") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HotlapError(f"another sweep is writing to {folder}; see --output") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.
        yield
    finally:
        os.close(lock)
