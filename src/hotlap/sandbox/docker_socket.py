"""Listens on a job's Docker socket. Most jobs never connect, so the proxy is imported late."""

import asyncio
import contextlib
import os
import socket
import stat
from collections.abc import AsyncIterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.folder import JobFolder
from hotlap.sandbox.inside.docker.options import Note
from hotlap.sandbox.inside.wrapped_job import READ_ONLY_MOUNTS, add_record
from hotlap.sandbox.limits import JobLimits
from hotlap.sandbox.mounts import Sandbox

if TYPE_CHECKING:
    from hotlap.sandbox.docker.tags import JobTags


@contextlib.asynccontextmanager
async def serve_docker(
    daemon: Path,
    folder: JobFolder,
    sandbox: Sandbox,
    devices: JobDevices,
    limits: JobLimits,
    note: Note,
) -> AsyncIterator[None]:
    connections: set[asyncio.Task[None]] = set()

    loop = asyncio.get_running_loop()

    def note_soon(text: str) -> None:
        loop.call_soon_threadsafe(note, text)

    @cache
    def tags() -> "JobTags":
        from hotlap.sandbox.docker.tags import JobTags

        return JobTags(note_soon, folder.image_tags)

    def mounted_read_only(path: str) -> None:
        with contextlib.suppress(OSError):
            add_record(str(folder.job_dir), READ_ONLY_MOUNTS, path)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from hotlap.sandbox.docker.names import JobNames
        from hotlap.sandbox.docker.proxy import ProxiedConnection
        from hotlap.sandbox.docker.requests import JobRequests

        with contextlib.suppress(OSError):  # A job without its job_dir counts as marked.
            folder.docker_marker.touch()
        if folder.is_stacked:  # No container could mount its files. The job fails for the mark.
            writer.close()
            return
        names, paths = JobNames(folder.id, daemon), sandbox.real_paths(folder)
        allowed = devices.for_containers(), limits.for_containers()
        requests = JobRequests(names, paths, *allowed, note_soon, tags(), mounted_read_only)
        task = asyncio.create_task(ProxiedConnection(reader, writer, requests).serve(daemon))
        connections.add(task)
        task.add_done_callback(connections.discard)

    server = await asyncio.start_unix_server(accept, sock=_listen(folder.docker_socket, daemon))
    folder.proxied_socket = os.path.realpath(daemon)
    try:
        yield
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


def _listen(path: Path, daemon: Path) -> socket.socket:
    """It lets in nobody whom the daemon's own socket would keep out."""
    folder, original = os.open(path.parent, os.O_RDONLY), daemon.stat()
    try:  # A socket's path may be only about a hundred bytes long.
        listener = socket.create_server(
            f"/proc/self/fd/{folder}/{path.name}", family=socket.AF_UNIX
        )
    finally:
        os.close(folder)
    path.chmod(0o600 | original.st_mode & stat.S_IRWXO)
    with contextlib.suppress(OSError):
        os.chown(path, -1, original.st_gid)
        path.chmod(0o600 | stat.S_IMODE(original.st_mode))
    return listener
