"""A job may remove the images and tags that it brought to the machine, and no others."""

from __future__ import annotations

import json
import os
import tempfile
from typing import NamedTuple

from ..arguments import Arguments
from ..wrapped_job import WrappedJob
from .client import call, output_of

MAKING_IMAGES = ("build", "commit", "import", "pull", "tag")
_VALUED = {
    "build": "-t --tag --iidfile -o --output",
    "commit": "-a --author -c --change -m --message",
    "import": "-c --change -m --message --platform",
    "pull": "--platform",
}


class Image(NamedTuple):
    id: str
    tags: list[str]


class JobImages:
    def __init__(self, job: WrappedJob, docker: list[str]) -> None:
        self._job = job
        self._docker = docker

    def find(self, word: str) -> Image | None:
        found = self._output("image", "inspect", "--format", "{{.Id}} {{json .RepoTags}}", word)
        id_, _, tags = found.partition(" ")
        return Image(id_, json.loads(tags) or []) if tags else None

    def make(self, prefix: list[str], command: str, words: list[str]) -> int:
        """Runs one of MAKING_IMAGES, and records what it added."""
        arguments = Arguments(words, valued=_VALUED.get(command, ""))
        if command == "build":
            tags = arguments.values("-t", "--tag")
        else:
            tags = arguments.operands[0 if command == "pull" else 1 :]
        before = {tag: self.find(tag) for tag in tags}
        old_ids = self._output("images", "--all", "--quiet", "--no-trunc").split()
        if command == "build" and not tags:
            status, ids = self._build_untagged([*prefix, command], words, arguments)
        else:
            status = call([*self._docker, *prefix, command, *words])
            ids = [self._record_tag(tag, image) for tag, image in before.items()]
        for id_ in ids:
            if id_ and id_ not in old_ids:
                self._job.record("images", id_)
        return status

    def remove(self, words: list[str]) -> int:
        arguments, own = Arguments(words, valued="--platform"), self._job.recorded("images")
        others = [word for word in arguments.operands if not self._may_remove(word, own)]
        if others:
            self._job.note(
                f"`docker rmi` left {' '.join(others[:5])} alone: the job did not make it"
            )
        arguments.operands = [word for word in arguments.operands if word not in others]
        if others and not arguments.operands:
            return 0
        return call([*self._docker, "rmi", *arguments.words()])

    def _may_remove(self, word: str, own: list[str]) -> bool:
        image = self.find(word)
        if image is None or not image.id.startswith(f"sha256:{word.removeprefix('sha256:')}"):
            return short_tag(word) in own
        # An id stands for all the image's tags.
        return image.id in own and all(short_tag(tag) in own for tag in image.tags)

    def _record_tag(self, tag: str, before: Image | None) -> str:
        after = self.find(tag)
        if after and not before:
            self._job.record("images", short_tag(tag))
        is_own = short_tag(tag) in self._job.recorded("images")
        if after and before and after.id != before.id and not is_own:
            old = before.id.removeprefix("sha256:")[:12]
            self._job.note(
                f"the machine's tag {tag} now names another image; "
                f"`docker tag {old} {tag}` puts it back"
            )
        return after.id if after else ""

    def _build_untagged(
        self, command: list[str], words: list[str], arguments: Arguments
    ) -> tuple[int, list[str]]:
        with tempfile.TemporaryDirectory(dir=self._job.folder) as scratch:
            file = [f"{scratch}/id", *arguments.values("--iidfile")][-1]
            # Docker refuses the option when the result is not an image.
            asked = [] if arguments.values("--iidfile", "-o", "--output") else ["--iidfile", file]
            status = call([*self._docker, *command, *asked, *words])
            if status or not os.path.isfile(file):
                return status, []
            with open(file) as written:
                return status, written.read().split()

    def _output(self, *words: str) -> str:
        return output_of([*self._docker, *words])


def short_tag(tag: str) -> str:
    return tag.removeprefix("docker.io/").removeprefix("library/").removesuffix(":latest")
