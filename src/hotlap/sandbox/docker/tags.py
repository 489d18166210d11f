"""Keeps each tag that a job has set on the job's own image, although all jobs share the tags.

Two jobs that both ran `docker build -t app . && docker run app` could otherwise test one image.
"""

import json
import re
import threading
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlencode

from hotlap.sandbox.docker.names import JobNames
from hotlap.sandbox.docker.references import Fields, field
from hotlap.sandbox.inside.docker.images import short_tag
from hotlap.sandbox.inside.docker.options import Note

_TAG_LABEL = "hotlap.image"
_ON_IMAGE = re.compile(r"/images/(.+)/(json|history|tag)")
_NEEDS_REAL_TAGS = re.compile(r"POST /(build|grpc|images/.+/push)|PRI \*|GET /images/(.+/)?get")
_ID = re.compile(r"(sha256:)?[0-9a-f]{12,64}")


class JobTags:
    """One for all of a job's connections. Methods that take `names` wait for the daemon."""

    def __init__(self, note: Note, file: Path) -> None:
        """In `file`, they last for a shell in the job, and until it is resumed."""
        self._note = note
        self._file = file
        self._saving = threading.Lock()
        # By tag; empty if the image is not known, as after a pull.
        self._ids: dict[str, str] = json.loads(file.read_bytes()) if file.exists() else {}
        self._from_before = {*self._ids}  # The source may have been edited since.

    def set(self, tag: str, image_id: str) -> None:
        self._ids[short_tag(tag)] = image_id
        self._from_before.discard(short_tag(tag))
        self._save()

    def set_as_it_is(self, names: JobNames, tag: str) -> None:
        self.set(tag, _described(names, tag).get("Id", ""))

    def choose_image(self, names: JobNames, container: Fields) -> None:
        tag = field(container, "Image", "")
        container["Image"] = self._image(names, tag)
        field(container, "Labels", {})[_TAG_LABEL] = tag

    def path(self, names: JobNames, method: str, path: str, query: str) -> str:
        """The path to ask for in its place. What the request will change is noted."""
        is_removal = method == "DELETE" and path.startswith("/images/")
        if is_removal or _NEEDS_REAL_TAGS.fullmatch(f"{method} {path}"):
            self._move_back(names)
        if is_removal:
            self._ids.pop(short_tag(unquote(path.removeprefix("/images/"))), None)
            self._save()
        source = ""
        if found := _ON_IMAGE.fullmatch(path):
            source = self._image(names, tag := unquote(found[1]))
            if names.is_compose and self._is_left_by_compose(names, tag):
                source += names.suffix
            path = f"/images/{quote(source, safe='/:@')}/{found[2]}"
        for tag in tags_set_by(path, query):
            self.set(tag, _described(names, source).get("Id", "") if source else "")
        return path

    def _save(self) -> None:
        with self._saving:
            (draft := self._file.with_suffix(".draft")).write_text(json.dumps(dict(self._ids)))
            draft.replace(self._file)

    def _image(self, names: JobNames, tag: str) -> str:
        if not (image_id := self._ids.get(short_tag(tag))):
            return tag
        if _described(names, image_id):
            return image_id
        if _described(names, tag):
            self._note(f"the job's own image {tag} is gone, and the tag now names another")
        return tag

    def _is_left_by_compose(self, names: JobNames, tag: str) -> bool:
        """`compose up` builds only what is missing, and would test an earlier run's source."""
        if short_tag(tag) in self._ids.keys() - self._from_before or _ID.fullmatch(tag):
            return False
        labels = (_described(names, self._image(names, tag)).get("Config") or {}).get(
            "Labels"
        ) or {}
        return any(one.startswith("com.docker.compose.") for one in labels)

    def _move_back(self, names: JobNames) -> None:
        """For requests in which an id will not do. The other jobs go on using their ids."""
        for tag, image_id in list(self._ids.items()):
            if image_id and _described(names, tag).get("Id") != image_id:
                names.ask("POST", f"/images/{image_id}/tag?{urlencode({'repo': tag})}")


def with_tags(answer: bytes) -> bytes:
    """A listing or description of containers, with the tags that the job gave in place of ids."""
    whole = json.loads(answer)
    for one in whole if isinstance(whole, list) else [whole.get("Config") or {}]:
        if tag := (one.get("Labels") or {}).get(_TAG_LABEL):
            one["Image"] = tag
    return json.dumps(whole).encode()


def tags_set_by(path: str, query: str) -> list[str]:
    given = parse_qs(query)
    if path == "/build":
        return given.get("t", [])
    if path in ("/commit", "/images/create") or re.fullmatch("/images/.+/tag", path):
        repositories = given.get("repo") or given.get("fromImage", [])
        return [":".join([one, *given.get("tag", [])[:1]]) for one in repositories[:1]]
    return []


def _described(names: JobNames, image: str) -> dict[str, Any]:
    """Empty if there is no such image."""
    answer, body = names.ask("GET", f"/images/{quote(image, safe='/:@')}/json")
    return dict(json.loads(body)) if answer.status == HTTPStatus.OK else {}
