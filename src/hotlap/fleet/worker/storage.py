"""The runner's storage on a worker: the server's, over HTTP."""

import asyncio
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace

from hotlap.common.errors import HotlapError
from hotlap.common.masking import Masker
from hotlap.events import Artifact
from hotlap.fleet.protocol import (
    CACHE_ID_HEADER,
    CACHE_KEY_HEADER,
    DIGEST_HEADER,
    LOCATION_HEADER,
    CacheQuery,
    UploadedObject,
)
from hotlap.fleet.worker import signed_urls
from hotlap.fleet.worker.link import ServerLink
from hotlap.runner.storage import CacheHit
from hotlap.store.files.blobs import sha256_of
from hotlap.worker.reports import KINDS, collect_reports


class RemoteStorage:
    def __init__(self, link: ServerLink) -> None:
        self._link = link

    async def find_cache(
        self, version: str, keys: Sequence[str], into: Path | None
    ) -> CacheHit | None:
        query = CacheQuery(version, list(keys), wants_archive=into is not None)
        headers = await self._link.download("POST", "/caches/find", query, into or Path(os.devnull))
        if into and LOCATION_HEADER in headers:
            await signed_urls.download(headers[LOCATION_HEADER], into)
            digest = headers[DIGEST_HEADER]
            if digest and digest != await asyncio.to_thread(sha256_of, into):
                report = replace(query, wants_archive=False, damaged=digest)
                await self._link.download("POST", "/caches/find", report, Path(os.devnull))
                raise HotlapError("it was damaged")  # Another job has removed it already.
        if CACHE_KEY_HEADER in headers:
            # An older server gives no id, and then the entry must pass for no other.
            entry = headers.get(CACHE_ID_HEADER) or os.urandom(8).hex()
            return CacheHit(unquote(headers[CACHE_KEY_HEADER]), entry)
        if into:
            into.unlink()
        return None

    async def add_cache(self, version: str, key: str, archive: Path) -> bool:
        sent = await self._put_in_bucket(archive)
        is_added, _ = await self._link.upload("/caches", sent, bool, version=version, key=key)
        if is_added:
            archive.unlink()
        return bool(is_added)

    async def artifacts(self, run: int | None = None) -> list[Artifact]:
        return list(await self._link.call("GET", "/artifacts", None, list[Artifact], run=run or 0))

    async def fetch_artifact(self, artifact: Artifact, into: Path, run: int | None = None) -> None:
        path = f"/artifacts/{artifact.id}"
        headers = await self._link.download("GET", path, None, into, run=run or 0)
        if LOCATION_HEADER in headers:
            await signed_urls.download(headers[LOCATION_HEADER], into)

    async def add_artifact(
        self, name: str, file: Path, *, zipped: bool, days: float
    ) -> Artifact | None:
        added: Artifact | None
        sent = await self._put_in_bucket(file)
        added, was_repeated = await self._link.upload(
            "/artifacts", sent, Artifact | None, name=name, zipped=zipped, days=days
        )
        if not added and was_repeated:  # The name may be taken by this very file.
            same = name, await asyncio.to_thread(sha256_of, file)
            added = next((a for a in await self.artifacts() if (a.name, a.digest) == same), None)
        if added:
            file.unlink()
        return added

    async def delete_artifact(self, artifact: Artifact) -> None:
        await self._link.call("DELETE", f"/artifacts/{artifact.id}")

    async def fetch_inputs(self, folder: Path) -> None:
        inputs = await self._link.call("GET", "/inputs", None, dict[str, bytes])
        for kind in inputs.keys() & KINDS.keys():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / kind).write_bytes(inputs[kind])

    async def collect_reports(
        self, job: int, job_dir: Path, masker: Masker, note: Callable[[str], None]
    ) -> None:
        await collect_reports(job_dir, masker, note, partial(self.add_report, job))

    async def add_report(self, job: int, kind: str, report: bytes) -> None:
        await self._link.call("PUT", f"/reports/{kind}", report)

    async def _put_in_bucket(self, file: Path) -> Path | UploadedObject:
        """What to send the server: the file itself, if it has no bucket."""
        if not (name := await self._link.call("POST", "/uploads", None, str)):
            return file

        async def sign(part: int) -> str:
            return str(await self._link.call("POST", f"/uploads/{name}/{part}", None, str))

        tags = await signed_urls.upload(file, sign)
        return UploadedObject(name, tags, await asyncio.to_thread(sha256_of, file))
