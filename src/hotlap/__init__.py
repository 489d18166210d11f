"""Hotlap runs GitHub Actions workflows on your own machines. These names are its whole API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hotlap.common.errors import HotlapError
    from hotlap.expressions import evaluate
    from hotlap.local.preview import plan
    from hotlap.local.run import run
    from hotlap.source.workflow_files import load_workflow

__all__ = ["HotlapError", "evaluate", "load_workflow", "plan", "run"]
__version__ = "0.1.0"

_MODULES = {
    "HotlapError": "hotlap.common.errors",
    "evaluate": "hotlap.expressions",
    "load_workflow": "hotlap.source.workflow_files",
    "plan": "hotlap.local.preview",
    "run": "hotlap.local.run",
}


def __getattr__(name: str) -> Any:
    """Each command pays only for the imports that it uses."""
    if name not in _MODULES:
        raise AttributeError(f"module 'hotlap' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)
