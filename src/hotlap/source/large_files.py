"""Names the large untracked files that a snapshot takes in, and stores each of them only once."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from hotlap.common.formatting import size

LARGE_BYTES = 100 << 20  # GitHub refuses a push with such a file.
_PROGRESS_SECONDS = 2
# Weights do not compress, and only a loose object has a file of its own to link to.
_LOOSE_AND_PLAIN = ("-c", "core.looseCompression=0", "-c", "core.bigFileThreshold=1024g")

Git = Callable[..., str]  # runs it in the tree, with `objects` as the place for new objects


class LargeFiles(Struct, frozen=True):
    folder: Path  # has a folder for each blob, with its object and the versions of files it holds
    tell: Callable[[str], None] = lambda _: None

    def store(
        self, root: Path, untracked: Iterable[str], objects: Path, git: Git
    ) -> dict[str, str]:
        """Puts the large ones in `objects`. Gives the mode and blob of each, by its path."""
        large = {path: facts for path in untracked if (facts := _if_large(root / path))}
        for path, facts in large.items():
            self.tell(
                f"{path} ({size(facts.st_size)}) is untracked, so every checkout copies it; "
                "add it to .gitignore or .git/info/exclude, and use --share if a job needs it"
            )
        entries = {}
        for path, facts in large.items():
            marks = (facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
            known_by = (root, marks, git("check-attr", "--all", "--", path), path)
            version = hashlib.sha256(ascii(known_by).encode()).hexdigest()
            if not (blob := self._reuse(version, objects)):
                blob = self._write(path, facts.st_size, objects, git)
                self._keep(blob, version, objects)
            entries[path] = f"{'100755' if facts.st_mode & stat.S_IXUSR else '100644'},{blob}"
        return entries

    def _reuse(self, version: str, objects: Path) -> str:
        for kept in (mark.parent for mark in self.folder.glob(f"*/{version}")):
            with contextlib.suppress(OSError):  # The size cap may take it at any time.
                _link(kept, objects)
                return kept.name
        return ""

    def _write(self, path: str, total: int, objects: Path, git: Git) -> str:
        from concurrent.futures import ThreadPoolExecutor, wait

        with ThreadPoolExecutor() as pool:
            writing = pool.submit(git, *_LOOSE_AND_PLAIN, "hash-object", "-w", "--", path)
            while not wait([writing], _PROGRESS_SECONDS).done:
                with contextlib.suppress(FileNotFoundError):
                    written = sum(file.stat().st_size for file in objects.glob("*/tmp_obj_*"))
                    progress = f"storing {path}: {size(written)} of {size(total)}"
                    self.tell(progress if written else f"reading {path}")
        return writing.result()

    def _keep(self, blob: str, version: str, objects: Path) -> None:
        """Git writes no object that the user's repository has, and links need one file system."""
        kept = self.folder / blob
        with contextlib.suppress(OSError):
            kept.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.link(objects / blob[:2] / blob[2:], kept / "object")
            _link(kept, objects)  # The same bytes may have been kept under another name or time.
            (kept / version).touch()


def _if_large(file: Path) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        facts = file.lstat()
        return facts if stat.S_ISREG(facts.st_mode) and facts.st_size >= LARGE_BYTES else None
    return None


def _link(kept: Path, objects: Path) -> None:
    target, draft = objects / kept.name[:2] / kept.name[2:], objects / "draft"
    target.parent.mkdir(exist_ok=True)
    os.link(kept / "object", draft)
    draft.replace(target)
    draft.unlink(missing_ok=True)  # Renaming one link of a file to another does nothing.
    os.utime(kept)  # as just used, for the size cap
