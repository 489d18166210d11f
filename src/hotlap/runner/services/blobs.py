"""Stands in for the blob storage that signed URLs point at. A URL's random name is its key."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

from hotlap.runner.services.http import HttpError, HttpRequest, HttpResponse, HttpRoute

# Azure's client takes the first two parts of a path for an account and a container.
_PATH = "/hotlap/blobs"


class Blobs:
    def __init__(self, folder: Path, origin: str) -> None:
        self._folder = folder
        self._origin = origin
        self._uploads: set[str] = set()
        self._downloads: dict[str, dict[str, str]] = {}  # the headers to serve each with

    def routes(self) -> list[HttpRoute]:
        path = rf"{_PATH}/(\w+)"
        return [HttpRoute("PUT", path, self._put, False), HttpRoute("GET", path, self._get, False)]

    def new_file(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / secrets.token_hex(16)

    def upload_url(self, file: Path) -> str:
        self._uploads.add(file.name)
        return f"{self._origin}{_PATH}/{file.name}"

    def download_url(self, file: Path, headers: dict[str, str] | None = None) -> str:
        self._downloads[file.name] = {"Content-Type": "application/octet-stream", **(headers or {})}
        return f"{self._origin}{_PATH}/{file.name}"

    def complete(self, file: Path, size: int) -> None:
        """Ends an upload. One that was cut off is refused, and so is never stored."""
        self._uploads.discard(file.name)
        arrived = file.stat().st_size if file.exists() else None
        if arrived != size:
            file.unlink(missing_ok=True)
            raise HttpError(400, f"{size} bytes were announced, but {arrived or 0} arrived")

    def _put(self, request: HttpRequest) -> HttpResponse:
        if request.parts[0] not in self._uploads:
            raise HttpError(404, "there is no such upload")
        file, part = self._folder / request.parts[0], request.query.get("comp")
        if part == "block":
            _write(_block(file, request.query["blockid"]), request.body)
        elif part == "blocklist":
            ids = re.findall(
                r"<(?:Latest|Committed|Uncommitted)>([^<]*)<", request.document().decode()
            )
            _join(file, [_block(file, block_id) for block_id in ids])
        else:
            _write(file, request.body)
        return HttpResponse(status=201, headers={"x-ms-request-id": secrets.token_hex(8)})

    def _get(self, request: HttpRequest) -> HttpResponse:
        if (name := request.parts[0]) not in self._downloads:
            raise HttpError(404, "there is no such download")
        return HttpResponse(self._folder / name, headers=self._downloads[name])


def _block(file: Path, block_id: str) -> Path:
    """Some clients strip the padding from a block's id, or leave its plus signs unescaped."""
    return file.with_suffix("." + block_id.rstrip("=").replace(" ", "+").encode().hex()[:200])


def _write(file: Path, blocks: Iterable[bytes]) -> None:
    partial = file.with_name(f"partial-{secrets.token_hex(8)}")
    try:
        with partial.open("wb") as target:
            target.writelines(blocks)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _join(file: Path, blocks: list[Path]) -> None:
    if not all(map(os.path.exists, blocks)):
        raise HttpError(400, "the list names a block that did not arrive")
    with file.open("wb") as target:
        for block in blocks:
            with block.open("rb") as source:
                shutil.copyfileobj(source, target, 1 << 20)
            block.unlink()
