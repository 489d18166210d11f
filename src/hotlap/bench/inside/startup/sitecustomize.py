"""Lets any Python that a cell's command starts import from the repository's root.

`PYTHONPATH` would put the root first, where unbuilt sources hide an installed build.
"""

import os
import runpy
import sys
from importlib.machinery import PathFinder

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if (hidden := PathFinder.find_spec("sitecustomize")) and hidden.origin:  # Debian has its own.
    runpy.run_path(hidden.origin, run_name="sitecustomize")
sys.path += filter(None, [os.environ.get("HOTLAP_REPOSITORY_ROOT")])
