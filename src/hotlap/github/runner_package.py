"""Finds the release of its runner that a GitHub host offers, and downloads it."""

import hashlib
import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from msgspec import Struct

from hotlap.github.rest import GitHubError, RestClient
from hotlap.github.scale_sets.messages import read_answer
from hotlap.github.scale_sets.scope import RunnerScope

_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64", "armv7l": "arm"}
_PATIENCE = 60  # seconds without a byte
_INSTEAD = "unpack GitHub's runner yourself, and name its folder with --runner-dir"


class RunnerPackage(Struct, frozen=True):
    os: str
    architecture: str
    download_url: str
    filename: str
    sha256_checksum: str | None = None
    temp_download_token: str | None = None


def listed_packages(rest: RestClient, scope: RunnerScope) -> list[RunnerPackage]:
    listed = rest.request("GET", f"{scope.runners_path}/downloads")
    return list(read_answer(listed, list[RunnerPackage]))


def package_for_here(packages: list[RunnerPackage]) -> RunnerPackage:
    """It has a checksum."""
    wanted = ("linux", _ARCHITECTURES.get(processor := os.uname().machine))
    for package in packages:
        if (package.os, package.architecture) == wanted and package.sha256_checksum:
            return package
    lack = f"GitHub lists no runner with a checksum for Linux on {processor}"
    raise GitHubError(f"{lack}; {_INSTEAD}", 404)


def download(package: RunnerPackage, archive: Path) -> None:
    """Fails unless the file has its published checksum."""
    try:
        request = Request(package.download_url)
        if package.temp_download_token:
            token = package.temp_download_token
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urlopen(request, timeout=_PATIENCE) as answer, archive.open("wb") as file:
            shutil.copyfileobj(answer, file)
    except (OSError, HTTPException, ValueError) as error:
        raise GitHubError(f"cannot download {package.filename}: {error}") from None
    with archive.open("rb") as saved:
        digest = hashlib.file_digest(saved, "sha256").hexdigest()
    if digest != str(package.sha256_checksum).lower():
        raise GitHubError(f"{package.filename} does not have the checksum that GitHub lists")
