"""Hotlap's repository without its virtual environment, which would take minutes to copy."""

import shutil

from tests.project import Repository
from tests.shared import ROOT


def copy_of_hotlap(project):
    copy = Repository(project.scratch / "hotlap", project.env)
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__")
    shutil.copytree(ROOT, copy.root, ignore=ignored, dirs_exist_ok=True)
    copy.commit()
    return copy.root


def own_action(project):
    """The flag by which a run finds Hotlap's action."""
    folder = project.scratch / "hotlap"
    return "--action", f"OWNER/hotlap={folder if folder.exists() else copy_of_hotlap(project)}"
