"""Fetches the repositories of actions and called workflows with git, and keeps them."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hotlap.common.errors import HotlapError, InvalidInput, Problem, invalid
from hotlap.common.text import read_text
from hotlap.source.git import GitError, git, git_with_remote, null_separated
from hotlap.workflow.model import Origin, Reference, Workflow
from hotlap.workflow.parser import parse_workflow

_GITHUB = "https://github.com"
_SHA = re.compile(r"[0-9a-f]{40}")
_COMMITS_TO_A_TAG = 200  # enough for `git describe`, without all of a huge history


class Unfetched(InvalidInput):
    """A called workflow is out of reach, which says nothing of whether it is valid."""


class Fetched(NamedTuple):
    origin: Origin
    caveat: str = ""


def export_commit(repository: Path, sha: str, target: Path) -> None:
    """Writes a commit's files. Not `git archive`, which leaves out what is marked export-ignore."""
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        env = {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(target)}
        env |= {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_LFS_SKIP_SMUDGE": "1"}
        git(target, "-c", "core.autocrlf=false", "read-tree", "--reset", "-u", sha, env=env)


class Remotes:
    """Safe to use from several threads and processes. Each ref is asked for once."""

    def __init__(self, home: Path, server_url: str, *, offline: bool) -> None:
        # GitHub Enterprise looks for an action on its own server first, then on github.com.
        self._servers = list(dict.fromkeys([server_url, _GITHUB]))
        self._folder = home / "actions" / quote(server_url.partition("://")[2], safe="")
        self._offline = offline
        self._answers: dict[tuple[str, str], Fetched | HotlapError] = {}

    def tree(self, origin: Origin) -> Path:
        return self._repository(origin.repository) / origin.sha

    def kept(self, repository: str, ref: str) -> Origin | None:
        pointer = self._pointer(repository, ref)
        origin = Origin(repository, ref, pointer.read_text() if pointer.exists() else ref)
        return origin if _SHA.fullmatch(origin.sha) and self.tree(origin).is_dir() else None

    def fetch(self, repository: str, ref: str) -> Fetched:
        with self._locked(repository):
            if (repository, ref) not in self._answers:
                try:
                    self._answers[repository, ref] = self._fetch(repository, ref)
                except HotlapError as error:
                    self._answers[repository, ref] = error
        if isinstance(answer := self._answers[repository, ref], HotlapError):
            raise answer
        os.utime(self.tree(answer.origin))  # The size cap drops what was used longest ago.
        return answer

    def caveats(self) -> list[str]:
        return [
            one.caveat for one in self._answers.values() if isinstance(one, Fetched) and one.caveat
        ]

    def load_workflow(self, reference: Reference, origin: Origin | None) -> Workflow:
        if reference.kind == "remote" or origin is None:
            try:
                origin = self.fetch(reference.repository, reference.ref).origin
            except HotlapError as error:
                raise Unfetched([Problem(reference.at, str(error))]) from None
        return self._read_workflow(reference, origin)

    def load_kept_workflow(self, reference: Reference, origin: Origin | None) -> Workflow | None:
        """Fetches and writes nothing. A file that the kept copy lacks may be in a newer one."""
        if reference.kind == "remote" or origin is None:
            origin = self.kept(reference.repository, reference.ref)
        if origin is None or not (self.tree(origin) / reference.path).is_file():
            return None
        return self._read_workflow(reference, origin)

    def _read_workflow(self, reference: Reference, origin: Origin) -> Workflow:
        file = self.tree(origin) / reference.path
        if not file.is_file():
            where = f"{origin.repository}@{origin.ref}"
            raise invalid(reference.at, f"{where} has no {reference.path}; correct the path")
        return parse_workflow(read_text(file, reference.text), reference.path, origin)

    def _fetch(self, repository: str, ref: str) -> Fetched:
        kept = self.kept(repository, ref)
        if kept and (self._offline or kept.sha == ref):
            return Fetched(kept)
        if self._offline:
            raise HotlapError(f"{repository}@{ref} is not kept here; run once without --offline")
        causes = []
        for server in self._servers:
            try:
                sha = self._download(f"{server}/{repository}", repository, ref)
            except GitError as error:
                causes.append(f"{server}: {error.cause}")
            else:
                self._pointer(repository, ref).write_text(sha)
                return Fetched(Origin(repository, ref, sha))
        if kept:
            return Fetched(kept, f"could not update {repository}@{ref}, and used the kept copy")
        raise HotlapError(f"cannot fetch {repository}@{ref} from {'; or from '.join(causes)}")

    def _download(self, url: str, repository: str, ref: str) -> str:
        folder = self._repository(repository)
        sha = ref if _SHA.fullmatch(ref) else _look_up(folder, url, ref)
        if not (folder / sha).is_dir():
            scratch = folder / "incoming"
            shutil.rmtree(scratch, ignore_errors=True)  # A killed fetch may have left it.
            try:
                git(folder, "init", "-q", "--bare", "--template=", str(scratch))
                fetch = ("fetch", "-q", "--depth=1", "--", url, ref)
                git_with_remote(folder, *fetch, env={"GIT_DIR": str(scratch)})
                export_commit(scratch, "FETCH_HEAD", scratch / "files")
                _fill_in_placeholders(scratch, url, ref)
                (scratch / "files").rename(folder / sha)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
        return sha

    def _repository(self, repository: str) -> Path:
        return self._folder / quote(repository.lower(), safe="")

    def _pointer(self, repository: str, ref: str) -> Path:
        return self._repository(repository) / f"ref-{quote(ref, safe='')}"

    @contextlib.contextmanager
    def _locked(self, repository: str) -> Iterator[None]:
        self._repository(repository).mkdir(parents=True, exist_ok=True)
        with (self._repository(repository) / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _fill_in_placeholders(scratch: Path, url: str, ref: str) -> None:
    """GitHub's runner gets an archive, where files marked export-subst have the version in them."""
    files, archive = scratch / "files", scratch / "archive.tar"
    env = {"GIT_DIR": str(scratch), "GIT_WORK_TREE": str(files)}
    git(files, "read-tree", "FETCH_HEAD", env=env)
    if not (
        marked := null_separated(git(files, "ls-files", "-z", ":(attr:export-subst)", env=env))
    ):
        return
    import tarfile

    sha = git(files, "rev-parse", "FETCH_HEAD", env=env)
    deeper = ("fetch", "-q", f"--depth={_COMMITS_TO_A_TAG}", "--", url, f"+{ref}:refs/wanted")
    git_with_remote(files, *deeper, env=env)
    git(
        files,
        "-c",
        "core.autocrlf=false",
        "archive",
        "-o",
        str(archive),
        sha,
        "--",
        *marked,
        env=env,
    )
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and member.name in marked and (content := tar.extractfile(member)):
                (files / member.name).write_bytes(content.read())


def _look_up(folder: Path, url: str, ref: str) -> str:
    """As on GitHub, a tag comes before a branch of the same name."""
    names = [f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
    listed = git_with_remote(folder, "ls-remote", "--", url, *names)
    found = {name: sha for sha, _, name in (line.partition("\t") for line in listed.split("\n"))}
    for name in names:
        if name in found:
            return found[name]
    raise GitError(folder, f'it has no tag or branch "{ref}" (a commit needs its whole SHA)')
