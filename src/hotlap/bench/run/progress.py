"""Keeps a sweep's results in its folder as they come, so that an interrupted one can go on."""

import contextlib
import fcntl
import glob
import hashlib
import os
import platform
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hotlap.bench.formats import pytorch_csv
from hotlap.bench.formats.sweep_folder import load_sweep, save_sweep, write_file
from hotlap.bench.history.records import new_sweep
from hotlap.bench.results import SKIPPED, CellResult, Sweep
from hotlap.bench.run.cell_runner import python_for
from hotlap.bench.run.selection import CellSelection, git_output
from hotlap.bench.suite.schema import Task
from hotlap.common.errors import HotlapError

_STATE_FILE = ".hotlap-sweep.json"
_LOGS = "logs"


class _State(msgspec.Struct):
    inputs: str = msgspec.field(default="", name="subject")  # their digest
    is_unfinished: bool = False


class SweepProgress:
    """The folder also keeps other cells' results, from earlier sweeps with the same inputs."""

    def __init__(self, folder: Path, fresh: Sweep, inputs: str) -> None:
        self._folder, self._sweep, self._inputs = folder, fresh, inputs
        self._others: tuple[CellResult, ...] = ()
        self.results: list[CellResult] = []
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
        if earlier and state.inputs == self._inputs:
            self._others = tuple(one for one in earlier.results if one.cell not in wanted)
            if state.is_unfinished and may_resume:
                self.results = [one for one in earlier.results if one.cell in wanted]
                tell(f"resuming, with {len(self.results)} done; --restart would start again")
        elif earlier and state.is_unfinished and may_resume:
            tell("not resuming: the suite, the code or the Python has changed")
        for name in {pytorch_csv.file_name(one.cell) for one in earlier.results} if earlier else ():
            (self._folder / name).unlink(missing_ok=True)
        self._save(is_unfinished=True)
        return list(self._not_done(tasks))

    def add(self, result: CellResult) -> None:
        self.results.append(result)
        if result.status != SKIPPED:
            save_sweep(self._everything(), self._folder, only=result.cell)

    def finish(self) -> None:
        self._save(is_unfinished=False)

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

    def _save(self, is_unfinished: bool) -> None:
        save_sweep(self._everything(), self._folder)
        state = _State(self._inputs, is_unfinished)
        write_file(self._folder / _STATE_FILE, msgspec.json.encode(state))


@contextlib.contextmanager
def open_progress(
    folder: Path, selection: CellSelection, python: str | None, version: str
) -> Iterator[SweepProgress]:
    environment = {"hotlap": version, "system": platform.platform()}
    fresh = replace(new_sweep((), selection.file, environment), left_out=selection.left_out)
    try:
        is_new = not folder.exists()
        (folder / _LOGS).mkdir(parents=True, exist_ok=True)
        if (
            is_new
        ):  # Results would count as uncommitted work. A folder of the user's may be tracked.
            (folder / ".gitignore").write_text("*\n")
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
        yield SweepProgress(folder, fresh, _inputs_digest(selection, python, folder))
    finally:
        os.close(lock)


def _inputs_digest(selection: CellSelection, python: str | None, output: Path) -> str:
    """Of all that a sweep measures. It covers the whole suite, whichever cells are chosen."""
    digest = hashlib.sha256(msgspec.json.encode(selection.matrix.tasks))
    results = f":(top,exclude,glob)**/{glob.escape(output.name)}/**"  # They may be committed.
    digest.update(git_output(selection.folder, "rev-parse", "HEAD"))
    digest.update(git_output(selection.folder, "diff", "--binary", "HEAD", "--", ":/", results))
    for part in (*_programs(selection), *_installed(selection, python)):
        digest.update(part)
    return digest.hexdigest()


def _programs(selection: CellSelection) -> Iterator[bytes]:
    """Git may not know them. A command's later words may name files that it writes."""
    for source in dict.fromkeys(task.source for task in selection.matrix.tasks):
        for word in (source.function.rpartition(":")[0], *source.command[:2]):
            with contextlib.suppress(OSError), (selection.folder / word).open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def _installed(selection: CellSelection, python: str | None) -> Iterator[bytes]:
    for task in {task.options.python: task for task in selection.matrix.tasks}.values():
        with contextlib.suppress(HotlapError):
            prefix = Path(python_for(task, selection.folder, python)).parent.parent
            yield from sorted(map(bytes, prefix.glob("lib/*/site-packages/*.dist-info")))
