"""The runner's job-started hook, which tells Hotlap what the job is and waits for its answer.

The runner runs it before any of the job's code and without the workflow's variables. So what it
says is believed, and nothing is read after it.
"""

import asyncio
import contextlib
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hotlap.common.files import write_file
from hotlap.sandbox.folder import JobFolder
from hotlap.worker.github_runner.job import CONTEXT_KEYS

_SCRIPT = """\
printf '%s\\0' {values} > {context}
echo > {asked}
read -r status message < {answered}
printf '%s\\n' "$message"
exit "$status"
"""


class JobStartedHook:
    def __init__(self, folder: JobFolder, asked: int, answered: int) -> None:
        self.script = folder.job_dir / "job-started.sh"
        self._folder = folder
        self._asked = asked
        self._answered = answered

    async def context(self) -> dict[str, Any]:
        """The job's `github` context, once the hook runs."""
        loop, has_asked = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._asked, has_asked.set)
        try:
            await has_asked.wait()
        finally:
            loop.remove_reader(self._asked)
        values = _context_file(self._folder).read_text(errors="replace").split("\0")
        event = json.loads(self._folder.event_file.read_bytes())
        return dict(zip(CONTEXT_KEYS, values, strict=False)) | {"event": event or {}}

    def answer(self, message: str, *, fails: bool = False) -> None:
        """The message goes into the job's log on GitHub."""
        line = " ".join(message.split())[:1000]
        os.write(self._answered, f"{int(fails)} {line}\n".encode(errors="replace"))


@contextlib.contextmanager
def open_hook(folder: JobFolder) -> Iterator[JobStartedHook]:
    asked, answered = (folder.job_dir / f"job-started.{end}" for end in ("asked", "answered"))
    paths = {"context": _context_file(folder), "asked": asked, "answered": answered}
    quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
    values = " ".join(f'"$GITHUB_{key.upper()}"' for key in CONTEXT_KEYS)
    with _fifo(asked) as asked_file, _fifo(answered) as answered_file:
        hook = JobStartedHook(folder, asked_file, answered_file)
        write_file(hook.script, os.fsencode(_SCRIPT.format(values=values, **quoted)))
        yield hook


def _context_file(folder: JobFolder) -> Path:
    return folder.job_dir / "job-started.context"


@contextlib.contextmanager
def _fifo(path: Path) -> Iterator[int]:
    """Open at both ends, so that neither side waits for the other to open it."""
    os.mkfifo(path, 0o600)
    with open(path, "r+b", buffering=0) as fifo:
        yield fifo.fileno()
