"""Compares paths as text. pathlib would take longer to import than a supervisor takes to start."""


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
