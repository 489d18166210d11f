"""Plans a job's sandbox: what it shares, shows and hides.

`inside/supervisor/filesystem.py` builds it.
"""

import contextlib
import os
import pwd
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.sandbox.downloads import (
    CACHE_VARIABLES,
    CONDA_VARIABLE,
    DOWNLOADS,
    KEPT_TOOLS,
    TOOLS_VIEW,
    cache_paths,
    link_kept_tools,
    local_wheels,
    make_cache,
)
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.git_credentials import configs_without_credentials
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.job_paths import HOSTED_TOOLS, HOSTED_WORK, JobPaths, choose_paths
from hotlap.sandbox.removal import remove_tree
from hotlap.sandbox.target import SANDBOX_PACKAGE, own_python

_CREDENTIALS = """.ssh .gnupg .netrc .git-credentials .config/git/credentials .config/gh .config/hub
    .aws .azure .config/gcloud .boto .s3cfg .oci .config/rclone .kube .vault-token
    .docker/config.json .config/containers/auth.json
    .pypirc .local/share/uv/credentials .config/pypoetry/auth.toml .local/share/keyrings
    .local/share/python_keyring .cargo/credentials .cargo/credentials.toml
    .huggingface .cache/huggingface/token .cache/huggingface/stored_tokens .kaggle .config/wandb"""
_TEMPORARY = ("/tmp", "/var/tmp")
_DRIVER_SOCKETS = ("/run/nvidia-persistenced",)


class Mount(NamedTuple):
    # copy (on write), share (the real thing), show (read-only), memory (empty),
    # link (to the source), text (a file that holds the source), file (the job's copy of the source)
    # or alias (of a program beside it)
    kind: str
    path: str
    source: str = ""


class Sandbox(Struct, frozen=True):
    """What the sandboxes of all the jobs of one repository have in common."""

    env: Mapping[str, str]
    mounts: tuple[Mount, ...]
    hidden: tuple[str, ...]
    shares: Mapping[str, str]  # the host's path, by the path that jobs see

    @property
    def downloads(self) -> str:
        """The machine's folder of the download caches."""
        return next(mount.source for mount in self.mounts if mount.path == DOWNLOADS)

    def hides(self, real_path: str, folder: JobFolder) -> bool:
        if is_within(real_path, str(folder.root)):
            return False
        covers = (mount.path for mount in self.mounts if mount.kind == "memory")
        is_covered = any(is_within(real_path, path) for path in (*self.hidden, *covers))
        return is_covered and not any(is_within(real_path, path) for path in self.shares.values())

    def real_paths(self, folder: JobFolder) -> dict[str, str]:
        """Where the paths that a job can really write to are on the host."""
        own = {path: f"{folder.layer}/{path.replace('/', '-')}" for path in _temporary_folders()}
        return own | dict(self.shares) | folder.real_paths()

    def paths_for(self, repository_name: str) -> JobPaths:
        mounted = {mount.path for mount in self.mounts}
        return choose_paths(repository_name, mounted, self.shares.keys())

    def arguments(self, folder: JobFolder, also_hidden: Iterable[str]) -> tuple[Any, ...]:
        """Makes the job's own folders, and gives the arguments of `filesystem.enter`."""
        earlier = _make_layer(folder)
        paths, own = self.real_paths(folder), folder.real_paths()
        for path in paths.keys() - self.shares.keys() - own.keys():
            if path in earlier:
                os.rename(earlier[path], paths[path])
            else:
                os.mkdir(paths[path])
                os.chmod(paths[path], 0o1777)
            os.symlink(path, f"{paths[path]}.path")  # for the report of discarded writes
        # These come first, since making room for one may cover its neighbours.
        first = _own_mounts(folder)
        paths = {k: real for k, real in paths.items() if k == folder.proxied_socket or k not in own}
        mounts = [*first, *self.mounts, *(Mount("share", *one) for one in paths.items())]
        downloads = self.downloads
        if link_kept_tools(downloads, folder):
            mounts.append(Mount("copy", TOOLS_VIEW, f"{downloads}/{KEPT_TOOLS}"))
        mounts.sort(key=lambda mount: mount.path.count("/"))
        hidden = [*self.hidden, *also_hidden, *local_wheels(downloads)]
        uppers = {path: upper for path, upper in earlier.items() if os.path.exists(upper)}
        return str(folder.layer), [tuple(mount) for mount in mounts], hidden, uppers


def _own_mounts(folder: JobFolder) -> list[Mount]:
    """One mount holds them all, so that files can be renamed from one folder to another."""
    seen, root = folder.seen, str(folder.root)
    top = (os.path.dirname(seen.work), root) if seen.has_parent else (seen.work, str(folder.work))
    mounts = [Mount("share", *one) for one in dict.fromkeys([top, (root, root)])]
    if seen.tools != (tools := f"{seen.work}/{folder.tools.name}"):
        mounts.append(Mount("link", seen.tools, tools))
    return mounts


def written_folders(layer: Path) -> dict[str, str]:
    """The folders that hold what a job wrote, by where it saw them."""
    try:
        links = [f"{layer}/{name}" for name in sorted(os.listdir(layer)) if name.endswith(".path")]
    except OSError:
        return {}
    return {os.readlink(link): link.removesuffix(".path") for link in links}


def _make_layer(folder: JobFolder) -> dict[str, str]:
    """Gives the `written_folders` of a resumed job."""
    try:
        folder.layer.mkdir()
    except FileExistsError:
        remove_tree(aside := folder.slot / "earlier-layer")
        folder.layer.rename(aside)
        folder.layer.mkdir()
        return written_folders(aside)
    return {}


def plan_sandbox(
    env: Mapping[str, str],
    shares: Mapping[str, str],
    state: Path,
    downloads: Path,
    *,
    visible: Iterable[Path],
    writable: Iterable[Path],
) -> Sandbox:
    """`visible` and `writable` paths are reachable even where the sandbox would cover them."""

    def is_shared(path: str) -> bool:
        return any(is_within(os.path.realpath(path), shared) for shared in shares)

    home = os.path.realpath(env["HOME"])
    moved = {name for name in CACHE_VARIABLES if name in env and is_shared(env[name])}
    dropped = {"TMPDIR", *CACHE_VARIABLES} - moved
    # uv cannot link from its cache across mounts, and would warn of it each time.
    own_env = {"UV_LINK_MODE": "copy"} | {k: v for k, v in env.items() if k not in dropped}
    covered = [*_temporary_folders(), "/dev/shm", str(state), HOSTED_WORK, HOSTED_TOOLS]
    wanted = {*map(os.path.realpath, visible), *_tools(env, covered), home}
    exposed = [path for path in wanted if any(path != c and is_within(path, c) for c in covered)]
    if os.geteuid() and home != "/" and home not in covered:
        exposed.append(home)
    configs = configs_without_credentials(env, _homes(env))
    mounts = [
        Mount("file" if _is_small_file(path) else "copy", path, path)
        for path in _outermost(exposed, covered)
        if os.path.exists(path) and path not in configs
    ]
    mounts += [Mount("memory", "/dev/shm"), Mount("memory", str(state))]
    mounts = [mount for mount in mounts if mount.kind == "memory" or not is_shared(mount.path)]
    real = map(os.path.realpath, (*map(str, writable), *_DRIVER_SOCKETS))
    mounts += [Mount("share", path, path) for path in real if os.path.exists(path)]
    mounts.append(Mount("share", DOWNLOADS, str(downloads)))
    mount_points = [*shares, *(mount.path for mount in mounts)]
    caches = cache_paths(env, moved)
    for name, path in caches.items():
        if not is_shared(path):
            make_cache(downloads / name)
            # While the sandbox is being built, a link would lead a mount beneath it to the host.
            if any(is_within(point, path) for point in mount_points):
                mounts.append(Mount("share", path, str(downloads / name)))
            else:
                mounts.append(Mount("link", path, f"{DOWNLOADS}/{name}"))
    own_env |= {CONDA_VARIABLE: caches["conda"]} if "conda" in caches else {}
    mounts += [Mount("text", path, text) for path, text in configs.items() if not is_shared(path)]
    own_env = _with_user_installs(own_env)
    mounts += [alias for alias in _aliases(env["PATH"]) if not is_shared(alias.path)]
    hidden = [path for path in _credentials(env) if not any(is_within(s, path) for s in shares)]
    return Sandbox(own_env, tuple(mounts), tuple(p for p in hidden if not is_shared(p)), shares)


def read_shares(entries: Iterable[str], folder: Path) -> dict[str, str]:
    """Each entry is PATH, or PATH=HOST_PATH. A folder that is not there yet is made."""
    shares = {}
    for entry in entries:
        seen, _, real = entry.partition("=")
        path, source = (
            os.path.realpath(folder / os.path.expanduser(p)) for p in (seen, real or seen)
        )
        if path == "/":
            raise HotlapError("sharing / would leave no sandbox; use --isolation none")
        try:
            if not os.path.exists(source):
                os.makedirs(source)
        except OSError as error:
            fix = f"make it, or put it elsewhere with {seen}=~/{os.path.basename(path)}"
            raise HotlapError(f"cannot share {source}: {error.strerror}; {fix}") from None
        shares[path] = source
    return shares


def _with_user_installs(env: dict[str, str]) -> dict[str, str]:
    """As on GitHub, pip installs into the system's Python, and `--user` commands are found."""
    folders, own = env["PATH"].split(os.pathsep), f"{env['HOME']}/.local/bin"
    path = os.pathsep.join(folders if own in folders else [*folders, own])
    return {"PIP_BREAK_SYSTEM_PACKAGES": "1"} | env | {"PATH": path}


def _aliases(search_path: str) -> Iterator[Mount]:
    """GitHub's machines have `python` and `pip`, where many have only `python3` and `pip3`."""
    for name in ("python", "pip"):
        if not shutil.which(name, path=search_path) and (
            real := shutil.which(f"{name}3", path=search_path)
        ):
            yield Mount("alias", f"{os.path.realpath(os.path.dirname(real))}/{name}", f"{name}3")


@cache
def _temporary_folders() -> tuple[str, ...]:
    return tuple(path for path in _TEMPORARY if os.path.isdir(path) and not os.path.islink(path))


def _is_small_file(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) < 1 << 20


def _outermost(paths: list[str], covered: list[str]) -> list[str]:
    """A path comes with a folder above it, unless something between the two is covered."""

    def comes_with(path: str, above: str) -> bool:
        between = any(is_within(path, cover) and is_within(cover, above) for cover in covered)
        return path != above and is_within(path, above) and not between

    return sorted({path for path in paths if not any(comes_with(path, up) for up in paths)})


def _tools(env: Mapping[str, str], covered: list[str]) -> Iterator[str]:
    """Hotlap, the tools on PATH with the installations around them, and what settings point at."""
    yield from map(os.path.realpath, (str(SANDBOX_PACKAGE.parent), sys.prefix, sys.base_prefix))
    yield os.path.dirname(own_python())
    named = (part for name, text in env.items() if name != "TMPDIR" for part in text.split(":"))
    for path in {os.path.realpath(part) for part in named if part.startswith("/")}:
        if any(path != cover and is_within(path, cover) for cover in covered):
            yield from _installation(path)
    for folder in env["PATH"].split(os.pathsep):
        if any(is_within(folder, cover) for cover in covered) and os.path.isdir(folder):
            links = (entry.path for entry in os.scandir(folder) if entry.is_symlink())
            for link in links:
                yield from _installation(os.path.dirname(os.path.realpath(link)))


def _installation(path: str) -> Iterator[str]:
    yield path
    if os.path.basename(path) in ("bin", "sbin", "shims"):
        yield os.path.dirname(path)


def _homes(env: Mapping[str, str]) -> set[str]:
    homes = {env["HOME"]}
    with contextlib.suppress(KeyError):
        homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
    return homes


def _credentials(env: Mapping[str, str]) -> list[str]:
    homes = _homes(env)
    paths = [f"{home}/{name}" for home in homes for name in _CREDENTIALS.split()]
    for variable, default in (("XDG_CONFIG_HOME", ".config/"), ("HF_HOME", ".cache/huggingface/")):
        names = (name for name in _CREDENTIALS.split() if name.startswith(default))
        paths += [f"{env[variable]}/{n.removeprefix(default)}" for n in names if variable in env]
    for npmrc in (Path(home, ".npmrc") for home in homes):
        with contextlib.suppress(OSError):
            paths += [str(npmrc)] if b"_auth" in npmrc.read_bytes() else []
    return sorted({os.path.realpath(path) for path in paths if os.path.exists(path)})
