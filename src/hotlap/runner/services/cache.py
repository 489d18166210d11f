"""The cache service: version 1 (REST) and version 2 (Twirp)."""

import itertools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from hotlap.runner.services.blobs import Blobs
from hotlap.runner.services.http import HttpError, HttpRequest, HttpResponse, HttpRoute
from hotlap.runner.storage import EventLoopBridge, JobCaches

_V1 = "/_apis/artifactcache"
_V2 = "/twirp/github.actions.results.api.v1.CacheService"


@dataclass
class _Upload:
    key: str
    version: str
    file: Path
    ranges: list[tuple[int, int]] = field(default_factory=list)


class CacheService:
    def __init__(self, caches: JobCaches, blobs: Blobs, bridge: EventLoopBridge) -> None:
        self._caches = caches
        self._bridge = bridge
        self._blobs = blobs
        self._uploads: dict[int, _Upload] = {}
        self._numbers = itertools.count(1)

    def routes(self) -> list[HttpRoute]:
        return [
            HttpRoute("GET", f"{_V1}/cache", self._look_up_v1),
            HttpRoute("POST", f"{_V1}/caches", self._reserve_v1),
            HttpRoute("PATCH", rf"{_V1}/caches/(\d+)", self._write_v1),
            HttpRoute("POST", rf"{_V1}/caches/(\d+)", self._commit_v1),
            HttpRoute("POST", f"{_V2}/GetCacheEntryDownloadURL", self._look_up_v2),
            HttpRoute("POST", f"{_V2}/CreateCacheEntry", self._reserve_v2),
            HttpRoute("POST", f"{_V2}/FinalizeCacheEntryUpload", self._commit_v2),
        ]

    def _look_up_v1(self, request: HttpRequest) -> HttpResponse:
        found = self._find(request.query["version"], request.query["keys"].split(","))
        if found is None:
            return HttpResponse(status=204)
        return HttpResponse({"cacheKey": found[0], "archiveLocation": found[1]})

    def _reserve_v1(self, request: HttpRequest) -> HttpResponse:
        fields = request.fields()
        return HttpResponse({"cacheId": self._reserve(fields["key"], fields["version"])}, 201)

    def _write_v1(self, request: HttpRequest) -> HttpResponse:
        upload = self._upload(int(request.parts[0]))
        start = offset = int(re.split(r"[ -]", request.headers["content-range"] + " ")[1])
        with open(os.open(upload.file, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
            file.seek(start)
            for block in request.body:
                offset += file.write(block)
        upload.ranges.append((start, offset))
        return HttpResponse(status=204)

    def _commit_v1(self, request: HttpRequest) -> HttpResponse:
        number, size = int(request.parts[0]), int(request.fields()["size"])
        covered = 0
        for start, end in sorted(self._upload(number).ranges):
            covered = max(covered, end) if start <= covered else covered
        if covered != size:
            raise HttpError(
                400, f"{size} bytes were announced, but only {covered} arrived in a row"
            )
        self._commit(number, size)
        return HttpResponse(status=204)

    def _look_up_v2(self, request: HttpRequest) -> HttpResponse:
        fields = request.fields()
        found = self._find(fields["version"], [fields["key"], *(fields.get("restore_keys") or [])])
        if found is None:
            return HttpResponse({"ok": False})
        return HttpResponse({"ok": True, "matched_key": found[0], "signed_download_url": found[1]})

    def _reserve_v2(self, request: HttpRequest) -> HttpResponse:
        fields = request.fields()
        upload = self._uploads[self._reserve(fields["key"], fields["version"])]
        return HttpResponse({"ok": True, "signed_upload_url": self._blobs.upload_url(upload.file)})

    def _commit_v2(self, request: HttpRequest) -> HttpResponse:
        fields = request.fields()
        wanted = (fields["key"], fields["version"])
        numbers = [n for n, one in list(self._uploads.items()) if (one.key, one.version) == wanted]
        self._commit(max(numbers, default=0), int(fields.get("size_bytes", 0)))
        return HttpResponse({"ok": True, "entry_id": str(max(numbers))})

    def _find(self, version: str, keys: list[str]) -> tuple[str, str] | None:
        """The key that matched, and the URL of its archive."""
        if "read" not in self._caches.access:
            return None
        file = self._blobs.new_file()
        key = self._bridge.wait(self._caches.find(version, [*filter(None, keys)], file))
        return None if key is None else (key, self._blobs.download_url(file))

    def _reserve(self, key: str, version: str) -> int:
        if "write" not in self._caches.access:
            raise HttpError(403, "the job's cache-mode does not allow saving caches")
        number = next(self._numbers)
        self._uploads[number] = _Upload(key, version, self._blobs.new_file())
        return number

    def _upload(self, number: int) -> _Upload:
        if number not in self._uploads:
            raise HttpError(404, "no such cache entry has been reserved")
        return self._uploads[number]

    def _commit(self, number: int, size: int) -> None:
        upload = self._upload(number)
        del self._uploads[number]
        self._blobs.complete(upload.file, size)
        if not self._bridge.wait(self._caches.add(upload.version, upload.key, upload.file)):
            upload.file.unlink()
            raise HttpError(409, "a cache entry with this key exists already")
