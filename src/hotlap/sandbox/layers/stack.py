"""The layers beneath one job's sandbox, and the ways in which it shows the job's folder.

The folder on the machine keeps only the source: checkouts and actions. It is the lowest layer.
"""

import json
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

from hotlap.common.errors import HotlapError
from hotlap.common.files import link_status
from hotlap.common.layer_folders import hold_layer
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.host import HostTarget
from hotlap.sandbox.layers.contents import uv_records_in
from hotlap.sandbox.layers.merged import MergedFolder
from hotlap.sandbox.layers.observer import SourceObserver
from hotlap.sandbox.mounts import Mount, written_folders
from hotlap.sandbox.removal import remove_tree

# The source alone, the source under the layers, or that with every access to the source observed.
View = Literal["source", "stacked", "observed"]


class LayerStack:
    def __init__(self, folder: JobFolder) -> None:
        self.view: View | None = None  # None until the first sandbox has been replaced
        self.observer: SourceObserver | None = None
        self._folder = folder
        self._own = folder.own_layers
        self._base: Path | None = None  # what the first sandbox wrote, which no other job gets
        self._layers: list[Path] = []  # from the bottom up
        self._held = ExitStack()
        self._uv_records: dict[Path, list[str]] = {}  # by layer

    @property
    def source(self) -> Path:
        """The folder on the machine that the layers of the job's folder lie on."""
        root = self._folder.root
        return root if self._folder.seen.has_parent else root / "work"

    @property
    def _top(self) -> str:
        """Where the job sees that."""
        seen = self._folder.seen
        return os.path.dirname(seen.work) if seen.has_parent else seen.work

    def can_mount(self, layer: Path) -> bool:
        """Whether this job's sandbox has every mount in which the layer has something."""
        mounts = {self._top, *written_folders(self._base or self._folder.layer)}
        found = written_folders(layer).items()
        return all(path in mounts or not os.listdir(upper) for path, upper in found)

    def push(self, layer: Path, hold: ExitStack) -> None:
        """Adds a stored layer, which shows from the next `restack`."""
        self._held.enter_context(hold)
        self._layers.append(layer)

    def move_top(self, stored: Path) -> None:
        """Hands the top layer over to other jobs. The kernel's mounts of it follow."""
        self._held.enter_context(hold_layer(self._layers[-1]))
        self._layers[-1] = self._layers[-1].rename(stored)

    @property
    def top(self) -> Path:
        return self._layers[-1]

    async def restack(
        self,
        host: HostTarget,
        view: View,
        *,
        keeps_writes: bool,
        shares: list[str],
        stand_in: tuple[str, Path] | None = None,
    ) -> str:
        """Builds the sandbox again. The job must have no process.

        With `keeps_writes`, what it has written becomes the top layer. A `stand_in` puts a file of
        the source at another path. Gives what keeps the source from being observed.
        """
        if not host.request:
            raise HotlapError("its files are in layers, which need a sandbox; run it afresh")
        folder, supervisor = self._folder, await host.supervisor_pid()
        if self.observer is None:
            observer = SourceObserver(self.source, supervisor)
            self.observer = self._held.enter_context(closing(observer))
        written = self._set_aside()
        if self._base is None:
            self._base = written
        elif keeps_writes:
            self._layers.append(written)
        layer, mounts, hidden, _ = host.request
        planned = [self._as_stacked(Mount(*one), view) for one in mounts]
        if stand_in and view == "observed":
            name = str(stand_in[1].relative_to(self.source))
            planned.append(Mount("observe_file", stand_in[0], name))
        arguments = (shares, layer, [*map(tuple, planned)], hidden, self._lowers(view))
        obstacle: str = await host.ask("restack", *arguments, file=self.observer.channel.fileno())
        self.view = "stacked" if obstacle else view
        inside = Path(f"/proc/{supervisor}/root{folder.seen.work}")
        folder.reach_through(folder.root / "work" if view == "source" else inside)
        host.use_paths(folder)
        return obstacle

    def covers(self, path: Path) -> bool:
        """Whether a layer, or a write since, would hide or change files put there in the source."""
        return self._merged().covers(str(path.relative_to(self.source)))

    def quiet_status(self, folder: Path) -> Callable[[str], os.stat_result | None]:
        """As the job would get it for a path from that folder of the source, but unobserved."""
        merged, start = self._merged(), folder.relative_to(self.source)
        return lambda path: merged.status(f"{start}/{path}")

    def written_in(self, path: Path) -> bool:
        """Whether that path of the source has been written since the last `restack`."""
        uppers = self._uppers([self._folder.layer])
        return any(os.path.lexists(upper / path.relative_to(self.source)) for upper in uppers)

    def has_in_layer(self, path: Path) -> bool:
        """Whether a layer has a file at that path of the source."""
        name = path.relative_to(self.source)
        found = (link_status(f"{upper}/{name}") for upper in self._uppers(self._layers))
        return any(one and stat.S_ISREG(one.st_mode) for one in found)

    def uv_records(self) -> set[str]:
        """Those that steps have written. A later one may have removed some."""
        for layer in {*self._layers, *filter(None, [self._base])} - self._uv_records.keys():
            self._uv_records[layer] = [*uv_records_in(layer)]
        return set(uv_records_in(self._folder.layer)).union(*self._uv_records.values())

    def refuse_docker(self, then: str = "run it with --cold") -> None:
        """A container that mounts the job's folder gets only the source, so no result counts."""
        if self.view and self._folder.docker_marker.exists():
            raise HotlapError(f"it used Docker, which cannot see the files in layers; {then}")

    # A job that is kept, and taken up again

    def save(self) -> list[Path]:
        """After the job's last process. Gives the parts of its `work` folder that are its own."""
        if self._base is None:
            return []
        self._layers.append(self._set_aside())
        remove_tree(*(one for one in self._own.iterdir() if one not in self._layers))
        names = [one.name if one.parent == self._own else str(one) for one in self._layers]
        self._folder.stack_file.write_text(json.dumps(names))
        own = self._uppers([one for one in self._layers if one.parent == self._own])
        return [upper / (self._folder.root / "work").relative_to(self.source) for upper in own]

    def load(self) -> bool:
        """Before the first sandbox. If a layer has been dropped, so is the rest: then False."""
        self._layers = [
            self._own / name for name in json.loads(self._folder.stack_file.read_text())
        ]
        try:
            for layer in self._layers:
                self._held.enter_context(hold_layer(layer))
        except FileNotFoundError:
            self._layers = []
            remove_tree(self._folder.slot)
            self._folder.make()
            return False
        return True

    def close(self) -> None:
        self._folder.reach_through(self._folder.root / "work")
        self._held.close()

    def _merged(self) -> MergedFolder:
        uppers = self._uppers([self._folder.layer, *reversed(self._layers)])
        return MergedFolder([*map(str, uppers)], str(self.source))

    def _set_aside(self) -> Path:
        self._own.mkdir(exist_ok=True)
        written = self._folder.layer.rename(self._own / os.urandom(4).hex())
        self._folder.layer.mkdir()
        return written

    def _as_stacked(self, mount: Mount, view: View) -> Mount:
        folder = self._folder
        if mount.kind != "share":
            return mount
        if Path(mount.source).parent == folder.layer:  # /tmp and its like
            return Mount("stack", mount.path)
        if view != "source" and mount.path == self._top:
            return Mount("observe" if view == "observed" else "stack", mount.path, mount.source)
        if view != "source" and mount.path == str(folder.root):
            return Mount("share", str(folder.job_dir), str(folder.job_dir))
        return mount

    def _lowers(self, view: View) -> dict[str, list[str]]:
        lowers: dict[str, list[str]] = {}
        for layer in filter(None, [*reversed(self._layers), self._base]):
            for path, upper in written_folders(layer).items():
                if view != "source" or path != self._top:
                    lowers.setdefault(path, []).append(upper)
        return lowers

    def _uppers(self, layers: list[Path]) -> list[Path]:
        """What each of them has of the job's folder."""
        found = (written_folders(layer).get(self._top) for layer in layers)
        return [Path(upper) for upper in found if upper]
