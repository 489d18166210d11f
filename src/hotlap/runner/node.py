"""Finds the Node.js that an action asks for, or fetches the official build and keeps it."""

import fcntl
import glob
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from hotlap.common.errors import HotlapError

MAJORS = (20, 24)  # GitHub has no others, and runs actions that ask for an older one on these.
MIRROR_VARIABLE = "NODEJS_ORG_MIRROR"
_OFFICIAL = "https://nodejs.org/dist"
_PROCESSORS = {"x86_64": "x64", "aarch64": "arm64"}
# For nvm, fnm, Volta, asdf and mise: the variable that moves each, its home, and its Nodes there.
_VERSION_MANAGERS = (
    ("NVM_DIR", ".nvm", "versions/node/v{}.*"),
    ("FNM_DIR", ".local/share/fnm", "node-versions/v{}.*/installation"),
    ("VOLTA_HOME", ".volta", "tools/image/node/{}.*"),
    ("ASDF_DATA_DIR", ".asdf", "installs/nodejs/{}.*"),
    ("MISE_DATA_DIR", ".local/share/mise", "installs/node/{}.*"),
)
_PATIENCE = 20  # seconds without a byte
_ASK_AGAIN_AFTER = 600  # A machine without the internet would otherwise wait at every step.
_failures: dict[int, tuple[float, str]] = {}


def asked_for(using: str) -> int:
    return max(int(using.removeprefix("node")), MAJORS[0])


def installed_node(env: Mapping[str, str], major: int) -> str | None:
    """One on PATH, or else a version manager's."""
    found = [f"{folder}/node" for folder in env["PATH"].split(os.pathsep) if os.path.isabs(folder)]
    for variable, usual, pattern in _VERSION_MANAGERS:
        home = glob.escape(env.get(variable) or f"{env.get('HOME')}/{usual}")
        found += sorted(glob.glob(f"{home}/{pattern.format(major)}/bin/node"), reverse=True)
    # What a shim starts depends on the folder that it is started in.
    programs = (os.path.realpath(path) for path in found if "/shims/" not in path)
    nodes = (path for path in programs if "node" in Path(path).name and os.path.isfile(path))
    return next((node for node in nodes if major_version(node) == major), None)


@cache
def major_version(node: str) -> int:
    """0 for one that does not start."""
    try:
        done = subprocess.run(
            [node, "--version"], capture_output=True, text=True, timeout=60, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return 0
    major = done.stdout.removeprefix("v").partition(".")[0]
    return int(major) if major.isdigit() else 0


def fetched_nodes(home: Path) -> Path:
    (folder := home / "nodes").mkdir(exist_ok=True)
    return folder


def kept_node(home: Path, major: int) -> Path:
    return home / "nodes" / f"v{major}" / "node"


def official_node(home: Path, major: int, *, offline: bool) -> str:
    """It is fetched once. Blocks, and is safe to call from several threads and processes."""
    folder = kept_node(home, major).parent
    with (fetched_nodes(home) / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "node").exists():
            if offline:
                raise HotlapError("it is not fetched under --offline")
            _fetch_unless_just_failed(major, folder)
    os.utime(folder)  # The size cap drops what was used longest ago.
    return str(folder / "node")


def _fetch_unless_just_failed(major: int, folder: Path) -> None:
    import http.client
    import tarfile

    until, cause = _failures.get(major, (0, ""))
    if time.monotonic() < until:
        raise HotlapError(cause)
    url = f"{os.environ.get(MIRROR_VARIABLE, _OFFICIAL).rstrip('/')}/latest-v{major}.x"
    scratch = folder.with_name("incoming")
    try:
        scratch.mkdir(exist_ok=True)
        _download(url, major, scratch)
        folder.mkdir(exist_ok=True)
        (scratch / "node").rename(folder / "node")
    except (OSError, ValueError, EOFError, tarfile.TarError, http.client.HTTPException) as error:
        cause = f"it could not be fetched from {url}: {error}"
        _failures[major] = (time.monotonic() + _ASK_AGAIN_AFTER, cause)
        raise HotlapError(cause) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _download(url: str, major: int, folder: Path) -> None:
    """Leaves `node` in the folder, from an archive that has its published checksum."""
    import hashlib
    from urllib.request import urlopen

    processor = os.uname().machine
    system = f"{sys.platform}-{_PROCESSORS.get(processor, processor)}"
    with urlopen(f"{url}/SHASUMS256.txt", timeout=_PATIENCE) as answer:
        sums = answer.read(1 << 20).decode()
    listed = re.search(rf"(?m)^([0-9a-f]{{64}})  (node-v{major}\.[\d.]+-{system})\.tar\.gz$", sums)
    if not listed:
        raise ValueError(f"it has no build for {system}")
    digest, name = listed.groups()
    with (folder / "archive").open("w+b") as archive:
        with urlopen(f"{url}/{name}.tar.gz", timeout=_PATIENCE) as answer:
            shutil.copyfileobj(answer, archive)
        archive.seek(0)
        if hashlib.file_digest(archive, "sha256").hexdigest() != digest:
            raise ValueError(f"{name}.tar.gz does not have its published checksum")
    _extract(folder / "archive", f"{name}/bin/node", folder / "node")
    if major_version.__wrapped__(str(folder / "node")) != major:
        raise ValueError(f"{name} does not start on this machine")


def _extract(archive: Path, name: str, target: Path) -> None:
    import tarfile

    with tarfile.open(archive, "r|gz") as tar:
        entry = next((entry for entry in tar if entry.name == name and entry.isfile()), None)
        if not (source := entry and tar.extractfile(entry)):
            raise ValueError(f"the archive lacks {name}")
        with target.open("wb") as file:
            shutil.copyfileobj(source, file)
    target.chmod(0o755)
