"""Lists a job's folder and what its sandbox has written, less tracked files and Hotlap's own."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from hotlap.runner.checkpoints.tracked_files import checked_out
from hotlap.runner.steps.running_job import RunningJob
from hotlap.sandbox.downloads import KEPT_TOOLS, TOOLS_VIEW
from hotlap.sandbox.folder import SCRIPT_NAME, JobFolder
from hotlap.sandbox.inside.paths import is_within, translate
from hotlap.sandbox.mounts import written_folders

_OWN_FILE = re.compile(rf"work/_temp/{SCRIPT_NAME}|/tmp/hotlap-\w+\.sock")


class UntrackedPath(NamedTuple):
    name: str  # from the job's folder, or else the absolute path at which the job sees it
    path: str  # on the machine
    is_folder: bool
    original: str = ""  # the machine's own, if this is the sandbox's version of one

    def reached_from(self, sandbox_root: str) -> str:
        """The path by which to change it, as an overlay must not be changed from beneath."""
        return sandbox_root + self.name if os.path.isabs(self.name) else self.path

    @property
    def hides_original(self) -> bool:
        """A folder does so once it has been removed and made again."""
        for namespace in ("trusted", "user") if self.original and self.is_folder else ():
            with contextlib.suppress(OSError):
                return os.getxattr(self.path, f"{namespace}.overlay.opaque") == b"y"
        return bool(self.original) and not self.is_folder


class UntrackedTree:
    def __init__(self, job: RunningJob) -> None:
        folder, sandbox = job.folder, job.environment.machine.sandbox
        own = (folder.job_dir, folder.actions, folder.command_files, folder.event_file.parent)
        paths = [*map(str, own), *(f"{folder.workspace}/{one}" for one in checked_out(job))]
        self.left_out = {os.path.normpath(one).removeprefix(f"{folder.root}/") for one in paths}
        self._workspace = f"{folder.workspace}/".removeprefix(f"{folder.root}/")
        self._seen_work = folder.seen.work
        self.tops = [UntrackedPath("", str(folder.root), is_folder=True)]
        if not sandbox:
            return
        # What a step once wrote at such a path must not be taken for the real files there now.
        real = [one.path for one in sandbox.mounts if one.kind == "share"] + [*sandbox.shares]
        originals = dict.fromkeys(sandbox.real_paths(folder), "")  # /tmp starts empty.
        originals[TOOLS_VIEW] = f"{sandbox.downloads}/{KEPT_TOOLS}"
        for name, path in written_folders(folder.layer).items():
            if name == TOOLS_VIEW or not any(is_within(name, one) for one in real):
                self.tops.append(UntrackedPath(name, path, True, originals.get(name, name)))
        others = (one.path for one in sandbox.mounts if one.kind in ("link", "show"))
        self.left_out |= {*real, *others, folder.seen.tools, *(one.name for one in self.tops)}

    def inside(self, folder: UntrackedPath) -> Iterator[UntrackedPath]:
        """A folder that is locked counts as a file."""
        try:
            found = list(os.scandir(f"{folder.path}/."))
        except OSError:
            yield folder._replace(is_folder=False)
            return
        for one in found:
            name = os.path.join(folder.name, one.name)
            if name not in self.left_out and not _OWN_FILE.fullmatch(name):
                original = folder.original and os.path.join(folder.original, one.name)
                original = original if original and os.path.lexists(original) else ""
                is_folder = one.is_dir(follow_symlinks=False)
                yield UntrackedPath(name, f"{folder.path}/{one.name}", is_folder, original)

    def everything(self) -> list[UntrackedPath]:
        """Each folder comes before what is in it."""
        found = list(self.tops)
        for one in found:
            found += self.inside(one) if one.is_folder else ()
        return found

    def as_seen(self, name: str) -> str:
        """From the workspace, or else as the job has it."""
        if name.startswith(self._workspace):
            return name.removeprefix(self._workspace)
        return self._seen_work + name.removeprefix("work") if name.startswith("work/") else name


def in_own_layers(folder: JobFolder) -> Iterator[tuple[str, str]]:
    """The name and path of each file that a warm job has written on top of the stored layers."""
    for layer in folder.own_layers.glob("*"):
        for seen, upper in written_folders(layer).items():
            for parent, _, files in os.walk(upper):
                name = seen + parent.removeprefix(upper)
                name = translate(name, {folder.seen.work: "work"}) or name
                yield from ((f"{name}/{file}", f"{parent}/{file}") for file in files)
