"""Hides secrets, in the forms that they take in logs."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote

MASK = b"***"
_XML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"})
_LEAST_FRAGMENT = 6  # A shorter piece of an encoded secret would hide innocent text.


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: set[bytes] = set()
        self.secrets: set[str] = set()
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        """Output is masked line by line, so each line of a secret is one too."""
        for part in {secret, *map(str.strip, secret.replace("\r", "\n").split("\n"))}:
            if part.strip():
                self.secrets.add(part)
                self._forms.update(form for form in _forms(part) if b"\n" not in form)

    def mask(self, data: bytes) -> bytes:
        pieces, end = [], 0
        for start, stop in self._spans(data):
            pieces += [data[end:start], MASK]
            end = stop
        return b"".join([*pieces, data[end:]]) if pieces else data

    def text(self, text: str) -> str:
        return self.mask(encode(text)).decode(errors="replace")

    def finds(self, text: str) -> bool:
        data = encode(text)
        return any(form in data for form in self._forms)

    def safe_cut(self, data: bytes) -> int:
        """How much of an unfinished line can go out without splitting a secret."""
        cut = max(0, len(data) - max(map(len, self._forms), default=0))
        return next((start for start, stop in self._spans(data) if start < cut < stop), cut)

    def disguise(self, name: str) -> str:
        """A name that is safe to store, and still differs when the secret in it does."""
        for secret in sorted(self.secrets, key=lambda secret: (-len(secret), secret)):
            name = name.replace(secret, _digest(secret))
        return name

    def reveal(self, name: str) -> str:
        for secret in sorted(self.secrets, key=lambda secret: (-len(secret), secret))[::-1]:
            name = name.replace(_digest(secret), secret)
        return name

    def _spans(self, data: bytes) -> list[tuple[int, int]]:
        """Where secrets stand. Those that overlap or touch make one span."""
        found = []
        for form in self._forms:
            start = data.find(form)
            while start >= 0:
                found.append((start, start + len(form)))
                start = data.find(form, start + 1)
        merged: list[tuple[int, int]] = []
        for start, stop in sorted(found):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
            else:
                merged.append((start, stop))
        return merged


def each_text(plain: Any, change: Callable[[str], str]) -> Any:
    if isinstance(plain, dict):
        return {key: each_text(item, change) for key, item in plain.items()}
    if isinstance(plain, list | tuple):
        return [each_text(item, change) for item in plain]
    return change(plain) if isinstance(plain, str) else plain


def encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half of a surrogate pair, as JSON can spell
        return text.encode(errors="replace")


def _digest(secret: str) -> str:
    return f"({hashlib.sha256(encode(secret)).hexdigest()[:12]})"


def _forms(secret: str) -> Iterator[bytes]:
    data = encode(secret)
    yield from (data, base64.b64encode(data), quote(data, safe="").encode())
    for ascii_only in (True, False):
        yield encode(json.dumps(secret, ensure_ascii=ascii_only)[1:-1])
    for escaped in (secret.replace('"', '\\"'), secret.replace("'", "''"), secret.translate(_XML)):
        yield encode(escaped)
    if len(secret) > 8 and secret[0] == secret[-1] == '"':
        yield data[1:-1]
    # Inside a longer base64 text, a secret starts at any of three offsets and has no padding.
    for shifted in (data, data[1:], data[2:]):
        whole = base64.b64encode(shifted)
        core = whole[: len(shifted) * 4 // 3]
        wrapped = (core[start : start + 76] for start in range(0, len(core), 76))  # by `base64`
        fragments = (whole, *wrapped)
        yield from (fragment for fragment in fragments if len(fragment) >= _LEAST_FRAGMENT)
