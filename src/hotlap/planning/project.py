"""What a request's jobs run with, whichever they are: the tree, the settings and the values."""

import os
from collections.abc import Callable
from pathlib import Path

from hotlap.common.errors import HotlapError, Problems
from hotlap.config import Settings, load_settings, state_home
from hotlap.planning.overrides import Overrides
from hotlap.planning.request import RunRequest
from hotlap.source.large_files import LargeFiles
from hotlap.source.snapshot import Snapshot, take_snapshot
from hotlap.source.working_tree import WorkingTree


class Project:
    """Gathers the mistakes in what it reads in `problems`."""

    def __init__(self, request: RunRequest) -> None:
        self.request = request
        self.problems = Problems()
        self.tree = WorkingTree.find(Path(request.directory))
        self.settings = Settings(state_home())
        with self.problems:
            self.settings = load_settings(self.tree.root)
        self.values = request.read_values(self.problems)

    @property
    def isolation(self) -> str:
        return self.request.isolation or self.settings.isolation

    @property
    def serves_github_api(self) -> bool:
        """A token of the user's is for the real one."""
        return self.request.github_api != "none" and not self.values.secrets.get("GITHUB_TOKEN")

    def take_snapshot(self, origin: Path, tell: Callable[[str], None] = lambda _: None) -> Snapshot:
        private = [file.resolve() for file in self.request.all_secret_files]
        large = LargeFiles(self.settings.home / "large-files", tell)
        return take_snapshot(self.tree, origin, private, large)

    def overrides(self) -> Overrides:
        request, settings, root = self.request, self.settings, self.tree.root
        replacements = {name: request.path(path) for name, path in request.replace_actions.items()}
        for name, path in settings.replace_actions.items():
            replacements.setdefault(name, root / os.path.expanduser(path))
        for name, folder in replacements.items():
            if not folder.is_dir():
                problem = f"{folder} is not a folder, and so cannot replace the action {name}"
                raise HotlapError(problem)
        return Overrides(
            tuple(request.skip_steps),
            (*request.skip_actions, *settings.skip_actions),
            {name: folder.resolve() for name, folder in replacements.items()},
        )
