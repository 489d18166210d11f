"""Makes a digest of what a sweep measures. Results with different ones are never put together."""

import contextlib
import glob
import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hotlap.bench.choice import Choice
from hotlap.bench.preflight import git_output, python_for
from hotlap.common.errors import HotlapError


def subject_of(choice: Choice, python: str | None, output: Path) -> str:
    """It covers the whole suite, so that every choice of its cells has the same."""
    digest = hashlib.sha256(msgspec.json.encode(choice.matrix.tasks))
    results = f":(top,exclude,glob)**/{glob.escape(output.name)}/**"  # They may be committed.
    digest.update(git_output(choice.folder, "rev-parse", "HEAD"))
    digest.update(git_output(choice.folder, "diff", "--binary", "HEAD", "--", ":/", results))
    for part in (*_programs(choice), *_installed(choice, python)):
        digest.update(part)
    return digest.hexdigest()


def _programs(choice: Choice) -> Iterator[bytes]:
    """Git may not know them. A command's later words may name files that it writes."""
    for source in dict.fromkeys(task.source for task in choice.matrix.tasks):
        for word in (source.function.rpartition(":")[0], *source.command[:2]):
            with contextlib.suppress(OSError), (choice.folder / word).open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def _installed(choice: Choice, python: str | None) -> Iterator[bytes]:
    for task in {task.options.python: task for task in choice.matrix.tasks}.values():
        with contextlib.suppress(HotlapError):
            prefix = Path(python_for(task, choice.folder, python)).parent.parent
            yield from sorted(map(bytes, prefix.glob("lib/*/site-packages/*.dist-info")))
