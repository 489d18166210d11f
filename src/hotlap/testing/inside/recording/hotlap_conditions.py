"""What pytest runs under, apart from the project's files: Python, packages and options."""

from __future__ import annotations

import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# These choose tests, spread them or report on them, and change no test's result.
_IDLE_OPTIONS = re.compile(
    "file_or_dir|keyword|markexpr|deselect|ignore(_glob)?|maxfail|lf|failedfirst|newfirst|stepwise.*"
    "|collectonly|continue_on_collection_errors|cache(clear|show)|basetemp|plugins|rootdir"
    "|verbose|quiet|no_header|no_summary|reportchars|disable_warnings|showlocals|tbstyle|xfail_tb"
    "|(show)?capture|fulltrace|color|code_highlight|durations.*|xmlpath|junitprefix|fold_skipped"
    "|numprocesses|maxprocesses|maxworkerrestart|dist|distload|tx|loadgroup|testrunuid|usepdb"
    "|(no_)?cov(_.*)?|benchmark_json|htmlpath|report_log|randomly_seed|random_order_seed"
)


def conditions(config: Any) -> dict[str, str]:
    """By what a message is to call each."""
    python = {"Python": f"{sys.version} {sys.prefix} {os.uname().machine}"}
    options = {
        f"pytest's option {name}": repr(value)
        for name, value in vars(config.option).items()
        if not _IDLE_OPTIONS.fullmatch(name)
    }
    return {**python, **dict(_packages()), **options, "pytest's rootdir": str(config.rootdir)}


def _packages() -> Iterator[tuple[str, str]]:
    """The first of a name is the one that is imported, so it comes last."""
    own = tuple(f"{name}/" for name in os.environ["HOTLAP_USAGE_PACKAGES"].split())
    for folder in filter(os.path.isdir, reversed(sys.path)):
        for entry in Path(folder).glob("*.*-info"):
            yield f"the package {entry.stem.partition('-')[0]}", _contents(entry, own)
    for entry in Path(sys.prefix).glob("conda-meta/*.json"):
        yield f"the conda package {entry.name.rsplit('-', 2)[0]}", entry.name


def _contents(entry: Path, own: tuple[str, ...]) -> str:
    """Two builds may have one version. The project's own files are followed one by one."""
    try:
        lines = (entry / "RECORD").read_text(errors="replace").splitlines()
    except OSError:
        return entry.name
    passing = (*own, "../", "__editable__", entry.name)
    kept = sorted(one for one in lines if not one.startswith(passing) and ".pyc," not in one)
    entry_points = entry / "entry_points.txt"
    registered = entry_points.read_bytes() if entry_points.exists() else b""
    return str(zlib.crc32("\n".join(kept).encode() + registered))  # hashlib is slow to import.
