"""Moves git objects from the server's mirror to a worker's, as a pack of what the worker lacks."""

import asyncio
import contextlib
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path

from hotlap.common.deadlines import DISK_WORK_SECONDS, run_within
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.fleet.protocol import CHUNK_BYTES, PackRequest
from hotlap.source.git import git_environment
from hotlap.source.mirror import Mirror, discard_if_damaged

_TIPS = "tips"
_MAX_TIPS = 1000
_MAX_PACKS = 50


async def pack(mirror: Mirror, request: PackRequest) -> AsyncIterator[bytes]:
    known = set(await in_daemon_thread(mirror.known, [*request.wanted, *request.had]))
    if missing := set(request.wanted) - known:
        await in_daemon_thread(discard_if_damaged, mirror.folder)
        raise HotlapError(f"the server's mirror has no commit {min(missing)[:40]!r}")
    excluded = (f"^{sha}" for sha in request.had if sha in known)
    return _pack_objects(mirror, [*request.wanted, *excluded])


async def _pack_objects(mirror: Mirror, revisions: list[str]) -> AsyncIterator[bytes]:
    """If git fails, the pack ends early, and its checksum tells the worker."""
    process = await asyncio.create_subprocess_exec(
        *("git", "--git-dir", mirror.folder, "pack-objects", "-q", "--revs", "--stdout"),
        *("--thin", "--delta-base-offset"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=git_environment(),
    )
    assert process.stdin and process.stdout
    try:
        process.stdin.write("".join(f"{line}\n" for line in revisions).encode())
        process.stdin.close()
        while chunk := await asyncio.wait_for(process.stdout.read(CHUNK_BYTES), DISK_WORK_SECONDS):
            yield chunk
        if await process.wait():
            await in_daemon_thread(discard_if_damaged, mirror.folder)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()


def pack_request(mirror: Mirror, needed: set[str]) -> PackRequest:
    """A pack is taken whole or not at all, so a commit that is here has its history here."""
    here = mirror.known(needed)
    return PackRequest(sorted(needed.difference(here)), [*here, *_tips(mirror)])


def take_pack(mirror: Mirror, file: Path, request: PackRequest) -> None:
    command = ["git", "--git-dir", str(mirror.folder), "index-pack", "--stdin", "--fix-thin"]
    with file.open("rb") as data:
        done = run_within(DISK_WORK_SECONDS, command, stdin=data, env=git_environment())
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise HotlapError(f"git refused the source that the server sent: {cause}")
    (mirror.folder / _TIPS).write_text("\n".join([*_tips(mirror), *request.wanted][-_MAX_TIPS:]))
    if len(list(mirror.folder.glob("objects/pack/*.pack"))) > _MAX_PACKS:
        mirror.git("repack", "-qdn", "--geometric=2", check=False)


def _tips(mirror: Mirror) -> list[str]:
    """What was asked for lately. Each attempt has refs of its own, so the mirror keeps none."""
    path = mirror.folder / _TIPS
    return path.read_text().split() if path.exists() else []
