"""Copies what an action has put in the tool cache to where the repository's next run finds it."""

import os
import shutil
import sys
import tempfile


def main() -> None:
    tool_cache, kept, *names = sys.argv[1:]
    for name in names:
        if not os.path.exists(target := f"{kept}/{name}"):
            _copy_whole(f"{tool_cache}/{name}", target, os.path.dirname(kept))


def _copy_whole(source: str, target: str, scratch: str) -> None:
    """No job sees half a tool. Of two jobs that bring the same one, the first wins."""
    with tempfile.TemporaryDirectory(dir=scratch) as unfinished:
        shutil.copytree(source, f"{unfinished}/tool", symlinks=True)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        try:
            os.rename(f"{unfinished}/tool", target)
        except OSError:
            if not os.path.exists(target):
                raise
