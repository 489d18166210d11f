"""Builds a sandbox's file system, a copy-on-write view of the machine, and enters it.

Every mount here is made in a new mount namespace, and nothing here deletes a user's file.
"""

from __future__ import annotations

import contextlib
import os
import stat

from .. import linux
from ..paths import is_within, translate
from . import device_nodes
from .messages import TYPE_CHECKING
from .skeleton import Skeleton, own_store

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

# Kernel interfaces, and mounts that an overlay cannot or need not stand on.
_BOUND_AS_THEY_ARE = {"autofs", "devpts", "hugetlbfs", "mqueue", "cgroup", "cgroup2"}
_LEFT_OUT = {"nsfs", "proc", "rpc_pipefs", "fuse.gvfsd-fuse", "fuse.portal"}
_ELSEWHERE = (
    "/proc",
    "/sys",
    "/var/lib/docker",
    "/var/lib/kubelet",
    "/run/docker",
    "/run/containerd",
)
_MAX_COPIED_BYTES = 1 << 20
# What a plain user's job may change, and in how many folders of each: some hold data without end.
_SYSTEM = dict.fromkeys(("/etc", "/var", "/opt", "/bin", "/sbin", "/lib", "/lib64"), 5_000)
_SYSTEM |= {"/usr": 100_000, "/mnt": 1, "/srv": 1}
_REMOTE = ("autofs", "nfs", "cifs", "smb", "fuse", "lustre", "gpfs", "beegfs", "ceph", "wekafs")
_MAX_FRAME_ENTRIES = 400  # Each costs a mount or a copy.
# These are no mounts where that can be helped, since a job cannot remove or rename a mount point.
STAND_INS = ("link", "text", "file", "alias")

_skeletons: list[Skeleton] = []  # those under the present sandbox, held until the next is built


def enter(
    layer: str,
    mounts: list[tuple[str, str, str]],
    hidden: list[str],
    earlier: dict[str, str],
    in_memory: bool = False,
) -> None:
    """`mounts` holds (kind, path, source), parents first. The kinds are methods of SandboxBuilder.

    `earlier` holds, by path, the upper folders that a resumed job's overlays start from.
    """
    new_mounts()
    if in_memory:
        linux.mount("tmpfs", layer, "tmpfs")
    SandboxBuilder(layer, mounts, hidden, earlier).build(is_trial=in_memory)


def new_mounts() -> None:
    """Gives this process a copy of its mounts, in which to build a sandbox."""
    linux.unshare(linux.NEW_MOUNTS)
    linux.mount("none", "/", flags=linux.SLAVE_ALL)
    while _skeletons:
        _skeletons.pop().close()


class SandboxBuilder:
    def __init__(
        self,
        layer: str,
        mounts: list[tuple[str, str, str]],
        hidden: list[str],
        earlier: dict[str, str],
    ) -> None:
        self._layer = layer
        self._earlier = earlier
        self._root = f"{layer}/root"
        self._uppers = layer
        self._mounts = mounts
        self._hidden = hidden
        stood_in_for = [path for kind, path, _ in mounts if kind in STAND_INS]
        self._deleted = [*hidden, *filter(_is_there, stood_in_for)]
        self._is_root = os.geteuid() == 0
        self._table = linux.mount_table()
        self._replaced = {*_ELSEWHERE, *(path for _, path, _ in mounts)}
        self._remade: dict[str, int] = {}  # their devices; made read-only when they are complete
        self._taken_over: dict[str, str] = {}  # like `earlier`, where they are now
        self._count = 0

    def build(self, *, is_trial: bool) -> None:
        os.mkdir(self._root)
        if self._is_root:
            self.copy("/", "/")
            self.show("/sys", "/sys")
        else:
            if is_trial:
                self._remake_read_only("/")
            else:
                self._copy_system()
            linux.mount("/dev", f"{self._root}/dev", flags=linux.BIND_ALL)
        linux.mount("proc", f"{self._root}/proc", "proc", linux.NO_SUID_DEV_EXEC)
        if self._is_root:
            self.show("/proc/sys", f"{self._root}/proc/sys")
        for kind, path, source in self._mounts:
            if kind not in STAND_INS:
                self._make_mount_point(path, is_folder=not source or os.path.isdir(source))
            getattr(self, kind)(path, source)
        if nodes := [path for path in self._hidden if device_nodes.is_node(path)]:
            device_nodes.remove(self._root, nodes, is_copy=self._is_root)
        for path in self._hidden:
            self._mask(path)
        for frame, device in self._remade.items():
            if os.path.exists(self._root + frame) and os.stat(self._root + frame).st_dev == device:
                linux.make_read_only(self._root + frame, recursive=False)
        linux.mount("none", self._root, flags=linux.PRIVATE)
        linux.change_root(self._root)

    # The kinds of mount

    def share(self, path: str, source: str) -> None:
        linux.mount(source, self._root + path, flags=linux.BIND_ALL)

    def show(self, path: str, source: str) -> None:
        self.share(path, source)
        linux.make_read_only(self._root + path)

    def memory(self, path: str, _: str = "") -> None:
        linux.mount("tmpfs", self._root + path, "tmpfs", options="mode=1777")

    def copy(self, path: str, source: str) -> None:
        """An overlay shows nothing of the mounts beneath it, so each gets its own."""
        beneath = self._mounts_beneath(source)
        if not os.path.isdir(source):
            self.show(path, source)
        elif beneath and not self._is_root:  # For a plain user, the kernel refuses such an overlay.
            self._copy_entry_by_entry(path, source)
        else:
            try:
                self._overlay(path, source)
            except OSError:
                if path == "/":
                    raise
                self.show(path, source)
                return
            replaced = [one for one in self._replaced if not is_within(source, one)]
            for point in beneath:
                if not any(is_within(point, other) for other in replaced):
                    with contextlib.suppress(OSError):  # such as a network disk that has gone away
                        self._copy_mount(point)

    def require_copy(self, path: str, _: str) -> None:
        """Like `copy`, but with nothing to fall back on: it tells whether overlays work here."""
        self._overlay(path, self._new_folder("lower"))

    def link(self, path: str, source: str) -> None:
        """`source` is a folder in a shared one, as the job sees it."""
        try:
            _with_parents(_write_link, self._root + path, source)
        except OSError:
            shared = {seen: real for kind, seen, real in self._mounts if kind == "share"}
            real = translate(source, shared) or source
            self._make_mount_point(path, is_folder=os.path.isdir(real))
            self.share(path, real)

    def text(self, path: str, content: str) -> None:
        if self._is_own(path):  # A resumed job has its copy already, and may have changed it.
            return
        try:
            _with_parents(_write_new, self._root + path, content)
        except OSError:
            if os.path.exists(self._root + path):
                _write_new(file := f"{self._new_folder('text')}/file", content)
                self.show(path, file)

    def file(self, path: str, source: str) -> None:
        """One in a covered folder. Git, for one, changes a file by renaming another over it."""
        if not os.path.lexists(self._root + path):  # A resumed job may have changed it.
            self._make_mount_point(path, is_folder=False)
            self._copy_file(path, source)

    def alias(self, path: str, name: str) -> None:
        """Another name for a program, where the job's system can take one."""
        with contextlib.suppress(OSError):
            os.symlink(name, self._root + path)

    # A plain user's system

    def _copy_system(self) -> None:
        for path in self._frame("/"):
            with contextlib.suppress(OSError):
                if path in _SYSTEM and not self._table.get(path, ("",))[0].startswith(_REMOTE):
                    self._copy_top_folder(path)
                elif path not in ("/proc", "/dev"):
                    self.show(path, path)
        if os.path.isdir(f"{self._root}/run/lock"):
            self.memory("/run/lock")

    def _copy_top_folder(self, top: str) -> None:
        # Among these is the state folder, whose changes would outdate the skeleton at every job.
        covered = (path for kind, path, _ in self._mounts if kind == "memory")
        try:
            skeleton = Skeleton(
                own_store(), top, _SYSTEM[top], {*self._table, *covered, "/var/tmp"}
            )
        except OSError:  # such as a full /tmp
            self.show(top, top)
            return
        _skeletons.append(skeleton)
        self._copy_with_skeleton(top, skeleton)
        for socket in skeleton.sockets:  # such as SSSD's, without which users have no names
            with contextlib.suppress(OSError):
                self.show(socket, socket)

    def _copy_with_skeleton(self, folder: str, skeleton: Skeleton) -> None:
        """What cannot be copied is read-only, and so are the disks that are mounted beneath."""
        try:
            if not self._mounts_beneath(folder):
                self._overlay(folder, folder, skeleton.layers(folder))
                return
            paths = self._frame(folder)
        except OSError:
            self.show(folder, folder)
            return
        for path in paths:
            with contextlib.suppress(OSError):
                if os.path.isfile(path) and os.path.getsize(path) < _MAX_COPIED_BYTES:
                    self._copy_file_once(path)
                elif path in self._table or not os.path.isdir(path):
                    self.show(path, path)
                elif path not in self._replaced and os.access(path, os.X_OK):
                    self._copy_with_skeleton(path, skeleton)

    def _frame(self, folder: str) -> list[str]:
        """Puts a folder of the job's own in its place, and gives the entries that are to be filled.

        That is for one with mounts beneath it, over which a plain user can have no overlay.
        """
        entries = [one for one in os.scandir(folder) if one.path not in self._deleted]
        if len(entries) > _MAX_FRAME_ENTRIES and folder != "/":
            raise OSError(f"{folder} has too many entries")
        frame = self._new_folder("frame")
        os.symlink(folder, f"{frame}.path")
        self._take_over(folder, frame)
        self.share(folder, frame)
        self._keep_out_of_binds(folder)
        for entry in entries:
            if not os.path.lexists(self._root + entry.path):  # A resumed job has it already.
                self._add_entry(entry.path, entry)
        return [entry.path for entry in entries if not os.path.islink(self._root + entry.path)]

    def _copy_file_once(self, path: str) -> None:
        """A resumed job has its copy already, and may have changed it."""
        if not os.path.getsize(self._root + path):
            self._copy_file(path, path)

    # Their parts

    def _take_over(self, path: str, upper: str) -> None:
        if path in self._earlier and self._uppers == self._layer:
            os.rename(self._earlier.pop(path), upper)
            self._taken_over[path] = upper

    def _copy_file(self, path: str, source: str) -> None:
        with open(source, "rb") as old, open(self._root + path, "wb") as new:
            new.write(old.read())
        self._copy_permissions(source, self._root + path)

    def _is_own(self, path: str) -> bool:
        """Whether it is a plain file that comes from an upper folder, and not from the machine."""
        tops = [top for top in self._taken_over if is_within(path, top)]
        files = (os.path.join(self._taken_over[top], os.path.relpath(path, top)) for top in tops)
        return any(os.path.isfile(file) and not os.path.islink(file) for file in files)

    def _mounts_beneath(self, folder: str) -> list[str]:
        found: list[str] = []
        for point in sorted(self._table):
            is_inside = point != folder and is_within(point, folder)
            if is_inside and not any(is_within(point, other) for other in found):
                found.append(point)
        return found

    def _copy_mount(self, point: str) -> None:
        kind, is_writable = self._table[point]
        if kind in _LEFT_OUT:
            return
        if kind in _BOUND_AS_THEY_ARE:
            self.share(point, point)
        else:
            (self.copy if is_writable else self.show)(point, point)

    def _overlay(self, path: str, source: str, above: Sequence[str] = ()) -> None:
        try:
            self._mount_overlay(path, source, above)
        except OSError:
            if self._uppers != self._layer:
                raise
            # Some file systems, such as NFS and overlay itself, cannot hold an overlay's changes.
            self._uppers = self._new_folder("memory")
            linux.mount("tmpfs", self._uppers, "tmpfs")
            try:
                self._mount_overlay(path, source, above)
            except OSError:
                self._uppers = self._layer
                raise
        self._keep_out_of_binds(path)

    def _mount_overlay(self, path: str, source: str, above: Sequence[str]) -> None:
        upper, work = self._new_folder("upper"), self._new_folder("work")
        os.symlink(path, f"{upper}.path")
        self._copy_permissions(source, upper)
        self._take_over(path, upper)
        for hidden in (one for one in self._deleted if is_within(one, source)):
            self._white_out(os.path.relpath(hidden, source), source, upper)
        lower = ":".join(map(_escaped, (*above, source)))
        upper, work = _escaped(upper), _escaped(work)
        # volatile: nothing here has to outlast a power cut, so nothing is synced to disk.
        extra = "redirect_dir=on" if self._is_root else "userxattr"
        options = f"lowerdir={lower},upperdir={upper},workdir={work},index=off,volatile,{extra}"
        linux.mount("overlay", self._root + path, "overlay", options=options)

    def _white_out(self, relative: str, lower: str, upper: str) -> None:
        """Marks a path as deleted in an overlay that is not mounted yet."""
        *folders, name = relative.split("/")
        with contextlib.suppress(OSError):  # What cannot be marked is masked afterwards.
            for folder in folders:
                lower, upper = f"{lower}/{folder}", f"{upper}/{folder}"
                if not _is_there(upper):
                    os.mkdir(upper)
                    self._copy_permissions(lower, upper)
            os.mknod(f"{upper}/{name}", stat.S_IFCHR, 0)

    def _copy_permissions(self, original: str, folder: str) -> None:
        facts = os.stat(original)
        os.chmod(folder, stat.S_IMODE(facts.st_mode))
        if self._is_root:
            os.chown(folder, facts.st_uid, facts.st_gid)

    def _mask(self, path: str) -> None:
        if os.path.isdir(self._root + path):
            self.memory(path)
        elif os.path.exists(self._root + path):
            self.show(path, os.devnull)

    def _copy_entry_by_entry(self, path: str, source: str) -> None:
        self.share(path, self._new_folder("entries"))
        for entry in os.scandir(source):
            inner = os.path.join(path, entry.name)
            with contextlib.suppress(OSError):
                if entry.path in self._deleted or self._add_entry(inner, entry):
                    continue
                if entry.is_file() and entry.stat().st_size < _MAX_COPIED_BYTES:
                    self._copy_file(inner, entry.path)
                else:
                    self.copy(inner, entry.path)

    def _remake_read_only(self, path: str) -> None:
        """Remakes a read-only folder from its entries, so that mount points can be added to it."""
        linux.mount("tmpfs", self._root + path, "tmpfs", options="mode=755")
        self._keep_out_of_binds(path)
        self._remade[path] = os.stat(self._root + path).st_dev
        for entry in os.scandir(path):
            inner = entry.path
            with contextlib.suppress(OSError):
                if not self._add_entry(inner, entry) and inner not in ("/proc", "/dev"):
                    self.show(inner, inner)

    def _add_entry(self, path: str, entry: os.DirEntry[str]) -> bool:
        """Makes a mount point like the entry. True for a link, which needs no mount."""
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), self._root + path)
        else:
            _create(self._root + path, is_folder=entry.is_dir())
        return entry.is_symlink()

    def _make_mount_point(self, path: str, *, is_folder: bool) -> None:
        existing, missing = path, []
        while not os.access(self._root + existing, os.F_OK):
            missing.append(existing)
            existing = existing.rpartition("/")[0] or "/"
        if missing and not os.access(self._root + existing, os.W_OK):
            self._remake_read_only(existing)
        for one in reversed(missing):
            _create(self._root + one, is_folder=is_folder or one != path)

    def _keep_out_of_binds(self, path: str) -> None:
        """The new root lies inside the old, and a recursive bind would copy it into itself."""
        if path == "/":
            linux.mount("none", self._root, flags=linux.UNBINDABLE)

    def _new_folder(self, name: str) -> str:
        self._count += 1
        os.mkdir(folder := f"{self._uppers}/{name}-{self._count}")
        return folder


def _is_there(path: str) -> bool:
    """`os.path.lexists`, without the cost of an exception."""
    return os.access(path, os.F_OK, follow_symlinks=False)


def _create(path: str, *, is_folder: bool) -> None:
    if is_folder:
        os.mkdir(path)
    else:
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _with_parents(make: Callable[[str, str], None], path: str, content: str) -> None:
    """They are nearly always there, and looking costs as much as trying."""
    try:
        make(path, content)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        make(path, content)


def _write_link(path: str, target: str) -> None:
    try:
        os.symlink(target, path)
    except FileExistsError:
        if not os.path.islink(path):
            raise
        os.unlink(path)  # a resumed job's, which may lead elsewhere
        os.symlink(target, path)


def _write_new(path: str, content: str) -> None:
    with open(path, "xb") as file:
        file.write(os.fsencode(content))


def _escaped(path: str) -> str:
    return path.replace("\\", "\\\\").replace(",", "\\,").replace(":", "\\:")
