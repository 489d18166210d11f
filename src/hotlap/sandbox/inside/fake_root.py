"""Makes a plain user's process root of the job's own copy of the system, and of nothing else.

It is user 0 of a user namespace, which the kernel still checks as the plain user. Two things are
missing there. No other user exists, so changes of user and of owner only seem to succeed. And an
overlay cannot copy up the real root's files, so a listener replaces each with the job's own copy
just before it is changed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import select
import shutil
import signal
import socket
import stat
from collections.abc import Collection, Iterator

from . import linux, seccomp, tracing
from .paths import is_within

_FAKED = "fchown setuid setgid setreuid setregid setresuid setresgid setgroups"
_OPENING = {"open": 1, "openat": 2}  # with the place of their flags
# These take a path first, and those a folder and then a path.
_ON_PATH = "open creat truncate rename link chmod chown lchown"
_IN_FOLDER = "openat renameat renameat2 linkat fchmodat fchmodat2 utimensat fchownat"
_ON_LINK_ITSELF = "rename renameat renameat2 link linkat lchown"
_AT_FLAGS = {"fchmodat2": 3, "utimensat": 3, "fchownat": 4}
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_MAX = 4096


def become(user: int, group: int) -> None:
    """From here on the process has these ids, and the user's files seem to belong to them."""
    maps = {"uid_map": f"{user} {os.geteuid()} 1", "gid_map": f"{group} {os.getegid()} 1"}
    linux.unshare(linux.NEW_USER)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def act_as_root(real_paths: Collection[str]) -> None:
    """For a process that has become user 0. No file in `real_paths` is ever replaced."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            try:
                if os.fork() == 0:  # A command does not expect a child that it has not started.
                    _listen(theirs, real_paths)
            finally:
                os._exit(0)
        theirs.close()
        _install_filter(ours)


def _install_filter(channel: socket.socket) -> None:
    """A process can have only one seccomp listener, and a job's own network has taken it."""
    try:
        listener = seccomp.install(_rules(seccomp.NOTIFY))
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        channel.sendall(str(os.getpid()).encode())
        if not channel.recv(1):
            raise OSError("its commands cannot be traced") from None
        seccomp.install(_rules(seccomp.TRACE), listens=False)
    else:
        socket.send_fds(channel, [b"."], [listener])
        os.close(listener)


def _rules(hold: seccomp.Code) -> dict[str, seccomp.Code]:
    rules = dict.fromkeys(_FAKED.split(), seccomp.SUCCEED)
    rules |= dict.fromkeys(f"{_ON_PATH} {_IN_FOLDER}".split(), hold)
    for name, flags in _OPENING.items():
        rules[name] = seccomp.if_argument(flags, os.O_RDONLY, seccomp.ALLOW, os.O_ACCMODE) + hold
    return rules


def take_over(path: str, real_paths: Collection[str]) -> None:
    """Replaces another user's file or link by a copy, which is empty if it cannot be read."""
    facts = os.lstat(path)
    is_link = stat.S_ISLNK(facts.st_mode)
    if _is_own(facts) or not (is_link or stat.S_ISREG(facts.st_mode)):
        return
    folder = os.path.realpath(os.path.dirname(path))
    if any(is_within(folder, real) for real in real_paths):
        return
    copy = f"{folder}/.hotlap-{os.urandom(4).hex()}"
    try:
        if is_link or os.access(path, os.R_OK):
            shutil.copyfile(path, copy, follow_symlinks=False)
        else:
            os.mknod(copy)
        if not is_link:
            os.chmod(copy, stat.S_IMODE(facts.st_mode))
        os.utime(copy, ns=(facts.st_atime_ns, facts.st_mtime_ns), follow_symlinks=False)
        if not _is_own(os.lstat(path)):  # Another `sudo` may have been quicker, and written to it.
            os.rename(copy, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(copy)


def _is_own(facts: os.stat_result) -> bool:
    return facts.st_uid == facts.st_gid == 0


def _listen(channel: socket.socket, real_paths: Collection[str]) -> None:
    """It serves daemons too, so it outlives the step, and must not hold the step's output open."""
    os.setsid()
    os.chdir("/")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # as from `pkill python`
    os.closerange(0, channel.fileno())
    os.closerange(channel.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    pid, listeners, _, _ = socket.recv_fds(channel, 16, 1)
    if listeners:
        calls = _notified_calls(*listeners)
    else:
        tracing.attach(int(pid))
        channel.sendall(b".")
        calls = tracing.held_calls()
    for call in calls:
        is_done = False
        with contextlib.suppress(OSError, OverflowError):  # The call itself gives the error.
            path = _subject(call)
            take_over(path, real_paths)
            is_done = "chown" in call.name and _is_own(os.lstat(path))
        with contextlib.suppress(OSError):  # The caller was interrupted or killed.
            call.resume(faked=is_done)


def _notified_calls(listener: int) -> Iterator[seccomp.HeldCall]:
    """Until the last filtered process has ended."""
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    while not poll.poll()[0][1] & select.POLLHUP:
        with contextlib.suppress(OSError):  # The caller was interrupted or killed.
            yield seccomp.NotifiedCall(listener)


def _subject(call: seccomp.HeldCall) -> str:
    """The path of the file that the call would change."""
    has_folder = call.name in _IN_FOLDER.split()
    folder = call.integer(0) if has_folder else _AT_FDCWD
    with open(f"/proc/{call.thread}/mem", "rb", buffering=0) as memory:
        text = os.pread(memory.fileno(), _PATH_MAX, call.arguments[has_folder])
    name = os.fsdecode(text.partition(b"\0")[0])
    start = "root" if name.startswith("/") else "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
    path = f"/proc/{call.thread}/{start}/{name}".removesuffix("/")
    flags = call.arguments[_AT_FLAGS[call.name]] if call.name in _AT_FLAGS else 0
    follows = call.name not in _ON_LINK_ITSELF.split() and not flags & _AT_SYMLINK_NOFOLLOW
    return os.path.realpath(path) if (follows or not name) and os.path.islink(path) else path
