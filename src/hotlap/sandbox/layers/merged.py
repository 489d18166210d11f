"""Works out what an overlay shows from its layers, without asking the mount."""

import os
import stat

from hotlap.common.files import link_status

_HIDING = ("overlay.opaque", "overlay.redirect")


class MergedFolder:
    """It remembers folders, so it serves one look. One that was renamed shows only what is new."""

    def __init__(self, uppers: list[str], source: str) -> None:
        """`uppers` are from the top down."""
        self._parts = {"": [*uppers, source]}

    def status(self, path: str) -> os.stat_result | None:
        folder, _, name = path.rpartition("/")
        for part in self._parts_of(folder):
            if found := link_status(f"{part}/{name}"):
                return None if stat.S_ISCHR(found.st_mode) else found  # That marks it as deleted.
        return None

    def covers(self, folder: str) -> bool:
        """Whether a layer would hide or change files that are put in that folder of the source."""
        uppers = self._parts[""][:-1]
        for name in folder.split("/"):
            uppers = [f"{upper}/{name}" for upper in uppers if link_status(f"{upper}/{name}")]
            if not all(map(_shows_lower_layers, uppers)):
                return True
        return any(map(os.listdir, uppers))

    def _parts_of(self, folder: str) -> list[str]:
        if folder not in self._parts:
            above, name = os.path.split(folder)
            self._parts[folder] = parts = []
            for part in (f"{one}/{name}" for one in self._parts_of(above)):
                if found := link_status(part):
                    parts += [part] if stat.S_ISDIR(found.st_mode) else []
                    if not _shows_lower_layers(part):
                        break
        return self._parts[folder]


def _shows_lower_layers(path: str) -> bool:
    is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
    return is_folder and not any(name.endswith(_HIDING) for name in os.listxattr(path))
