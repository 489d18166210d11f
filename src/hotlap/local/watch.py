"""Tells when the working tree has changed in a way that a run would see."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import watchfiles
from msgspec.structs import replace

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.config import state_home
from hotlap.local.user import User
from hotlap.source.git import git
from hotlap.source.working_tree import WorkingTree
from hotlap.store.database import Database
from hotlap.store.processes import request_cancellation

_FIRST_ANSWER_MS = 200  # The library says that it is watching only by giving some answer.
_NAMES_AT_ONCE = 500


class TreeWatcher:
    """A change cancels the runs that are going, since their result is out of date."""

    def __init__(self, tree: WorkingTree) -> None:
        self._tree = tree
        self._home = state_home().resolve()
        self._changed = threading.Condition()
        self._files: set[str] = set()
        self._runs: list[int] = []
        self._is_ready = False
        self._fault: Exception | None = None

    def following(self, user: User) -> User:
        """The same user, through whom it learns of the runs that start."""

        def show(event: events.RunEvent) -> None:
            user.show(event)
            if isinstance(event, events.RunStarted):
                with self._changed:
                    self._runs.append(event.run)
                    if self._files:
                        self._cancel_runs()

        def why_cancelled() -> str:
            return "a file changed" if self._files else user.why_cancelled()

        return replace(user, show=show, why_cancelled=why_cancelled)

    def next_change(self) -> list[str]:
        """Waits for files to change, unless some have since the last call."""
        with self._changed:
            self._wait(lambda: bool(self._files))
            files, self._files, self._runs = sorted(self._files), set(), []
        return files

    @contextlib.contextmanager
    def started(self) -> Iterator["TreeWatcher"]:
        stop = threading.Event()
        thread = threading.Thread(target=self._listen, args=(stop,))
        thread.start()
        try:
            with self._changed:
                self._wait(lambda: self._is_ready)
            yield self
        finally:
            stop.set()
            thread.join()

    def _wait(self, condition: Callable[[], bool]) -> None:
        self._changed.wait_for(lambda: self._fault or condition())
        if self._fault:
            fix = "if the system's limit on watches is the cause, set WATCHFILES_FORCE_POLLING=1"
            raise HotlapError(f"cannot watch {self._tree.root}: {self._fault}; {fix}")

    def _listen(self, stop: threading.Event) -> None:
        try:
            for changes in watchfiles.watch(
                self._tree.root,
                watch_filter=None,
                stop_event=stop,
                rust_timeout=_FIRST_ANSWER_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                files = self._in_source({Path(path) for _, path in changes})
                with self._changed:
                    self._is_ready = True
                    self._files |= files
                    if files:
                        self._cancel_runs()
                    self._changed.notify()
        except (OSError, RuntimeError, HotlapError) as error:
            with self._changed:
                self._fault = error
                self._changed.notify()

    def _in_source(self, paths: set[Path]) -> set[str]:
        root = self._tree.root
        inside = (path for path in paths if path != root and path.is_relative_to(root))
        names = [
            str(path.relative_to(root))
            for path in inside
            if not path.is_relative_to(self._home) and _is_the_users(path.relative_to(root), path)
        ]
        return {name for name in set(names) - self._ignored(names) if not self._is_hollow(name)}

    def _is_hollow(self, name: str) -> bool:
        """A folder that is empty, or that ignores its own files as tools' caches do."""
        root = self._tree.root
        query = ("--literal-pathspecs", "ls-files", "-co", "--exclude-standard", "--", name)
        is_folder = (root / name).is_dir() and not (root / name).is_symlink()
        return is_folder and not git(root, *query, check=False)

    def _ignored(self, names: list[str]) -> set[str]:
        batches = (names[at : at + _NAMES_AT_ONCE] for at in range(0, len(names), _NAMES_AT_ONCE))
        query = ("-c", "core.quotePath=false", "check-ignore", "--")
        answers = (git(self._tree.root, *query, *batch, check=False) for batch in batches)
        return {name for answer in answers for name in answer.split("\n")}

    def _cancel_runs(self) -> None:
        if self._runs:
            with closing(Database(self._home)) as database:
                while self._runs:
                    request_cancellation(database, self._runs.pop())


def _is_the_users(relative: Path, path: Path) -> bool:
    """Not git's, not an editor's, and not the file that Hotlap's own output goes to."""
    name = relative.name
    if ".git" in relative.parts or name.endswith(("~", ".swp", ".swx")) or name.startswith(".#"):
        return False
    with contextlib.suppress(OSError):
        return not any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return True
