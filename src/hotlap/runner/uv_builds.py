"""uv knows the build of a folder only by the change times of the files that describe its package.

A fresh checkout has new ones, so uv builds once in each job. So it must in a warm or resumed one.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from hotlap.sandbox.inside.tasks.uv_records import PROJECT_FILES


def project_files(paths: Iterable[str]) -> set[str]:
    return {one for one in paths if os.path.basename(one) in PROJECT_FILES}


def renew_project_files(workspace: Path, paths: Iterable[str]) -> None:
    """Gives them a new change time, and pyproject.toml the newest."""
    for path in sorted(paths, key=lambda one: one.endswith("pyproject.toml")):
        with contextlib.suppress(OSError):
            (file := workspace / path).chmod(file.stat().st_mode)
