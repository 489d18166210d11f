"""Calls one function of this package, so that it sees the files as the job's steps do."""

from __future__ import annotations

import importlib
import json
import sys
import tarfile
from zipfile import BadZipFile


def main() -> None:
    """The argument is a JSON file with the call. The answer replaces it."""
    with open(sys.argv[1]) as file:
        module, function, arguments = json.load(file)
    try:
        result = getattr(importlib.import_module(f".{module}", __package__), function)(*arguments)
        answer = {"result": result}
    except (OSError, ValueError, EOFError, RecursionError, tarfile.TarError, BadZipFile) as error:
        answer = {"error": str(error)}
    with open(sys.argv[1], "w") as file:
        json.dump(answer, file)
