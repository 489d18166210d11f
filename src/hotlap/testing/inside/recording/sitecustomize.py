"""Starts recording in every Python that has this folder on its path, so in tests' children too."""

import os
import sys

if sys.version_info >= (3, 8) and "HOTLAP_USAGE" in os.environ:
    import hotlap_recorder  # noqa: F401


def _import_the_one_this_hides() -> None:
    here, path, own = os.path.dirname(__file__), sys.path[:], sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in path if folder != here]
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
        if here in path:
            sys.path.insert(path.index(here), here)


_import_the_one_this_hides()
