"""What a request's jobs run with, whichever they are: the tree, the settings and the values."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from hotlap.common.errors import HotlapError, Problems
from hotlap.config import Settings, load_settings, state_home
from hotlap.planning.overrides import Overrides, read_replacement
from hotlap.planning.request import RunRequest
from hotlap.source.large_files import LargeFiles
from hotlap.source.snapshot import Snapshot, take_snapshot
from hotlap.source.working_tree import WorkingTree

if TYPE_CHECKING:
    from hotlap.planning.local_changes import LocalChanges


class Project:
    """Gathers the mistakes in what it reads in `problems`."""

    def __init__(self, request: RunRequest) -> None:
        self.request = request
        self.problems = Problems()
        self.tree = WorkingTree.find(Path(request.directory))
        self.settings_root = self.tree.root  # also when a pull request stands in for the tree
        self.settings = Settings(state_home())
        with self.problems:
            self.settings = load_settings(self.settings_root)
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
        request, settings, root = self.request, self.settings, self.settings_root
        start = Path(request.directory)
        replacements = {k: read_replacement(v, start) for k, v in request.replace_actions.items()}
        for name, written in settings.replace_actions.items():
            replacements.setdefault(name, read_replacement(written, root))
        for name, one in replacements.items():
            if isinstance(one, Path) and not one.is_dir():
                problem = f"{one} is not a folder, and so cannot replace the action {name}"
                raise HotlapError(f"{problem}; give a folder, or OWNER/REPO@REF")
        return Overrides(
            tuple(request.skip_steps),
            (*request.skip_actions, *settings.skip_actions),
            {k: v.resolve() if isinstance(v, Path) else v for k, v in replacements.items()},
        )

    def local_changes(self, *, with_vars: bool = True) -> "LocalChanges | None":
        if self.request.no_changes or not self.settings.changes:
            return None
        from hotlap.planning.local_changes import LocalChanges

        changes = [
            one if with_vars else structs.replace(one, vars={}) for one in self.settings.changes
        ]
        return LocalChanges(changes, self.tree, self.problems)
