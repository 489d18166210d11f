"""Hides secrets, in the forms that they take in logs."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

MASK = b"***"
_XML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"})
_LEAST_FRAGMENT = 6  # A shorter piece of an encoded secret would hide innocent text.
_HTML = _XML | {ord("'"): "&#x27;"}
_GO_JSON = {ord(one): f"\\u{ord(one):04x}" for one in "<>&"}
_DOLLAR_QUOTED = {"\\": "\\\\", "'": "\\'", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\x1b": "\\E"}
_NEVER_ESCAPED = re.compile(r"[\w.-]+", re.ASCII)  # as most tokens are
_ESCAPE_SIGNS = (b"\\", b"%", b"&", b"=")
_SHORT = 1024  # In less text, such as a step's name, starting a search costs more than the search.
_NESTING = 3  # JSON in JSON, as Python prints it
_LEAST_WIDTH = 48  # of wrapped base64; tools use 60 to 76
# Text that is translated with one of these has ones for the characters of one base64 alphabet.
_ALPHABETS = [
    bytes(bytes([one]).isalnum() or one in signs for one in range(256)) for signs in (b"+/", b"-_")
]
_FULL_LINE = b"\1" * _LEAST_WIDTH

Span = tuple[int, int]


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: dict[bytes, set[bytes]] = {}  # by the sign of their escapes, if they have any
        self._anchors: set[tuple[bytes, int, bytes]] = set()  # each with its offset in its core
        self._parts: set[bytes] = set()  # the forms and the anchors: each match has one
        self._longest = 0
        self.secrets: set[str] = set()
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        """Output is masked line by line, so each line of a secret is one too."""
        for part in {secret, *map(str.strip, secret.replace("\r", "\n").split("\n"))}:
            if part.strip() and part not in self.secrets:
                self.secrets.add(part)
                self._add_forms(part)

    def mask(self, data: bytes) -> bytes:
        pieces, end = [], 0
        for start, stop in self._spans(data):
            pieces += [data[end:start], MASK]
            end = stop
        return b"".join([*pieces, data[end:]]) if pieces else data

    def text(self, text: str) -> str:
        return text and self.mask(encode(text)).decode(errors="replace")

    def finds(self, text: str) -> bool:
        return any(self._matches(encode(text)))

    def safe_cut(self, data: bytes) -> int:
        """How much of an unfinished line can go out without splitting a secret."""
        cut = max(0, len(data) - self._longest)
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

    def _add_forms(self, secret: str) -> None:
        for form in {form for form in _forms(secret) if b"\n" not in form}:
            sign = next((one for one in _ESCAPE_SIGNS if one in form), b"")
            self._forms.setdefault(sign, set()).add(form)
            self._parts.add(form)
            self._longest = max(self._longest, len(form))
        for core in {core for _, core in _in_base64(encode(secret))}:
            for anchor, offset in _anchors(core):
                self._anchors.add((anchor, offset, core))
                self._parts.add(anchor)

    def _matches(self, data: bytes) -> Iterator[Span]:
        """Each search is a pass over the data, so those that cannot succeed are left out."""
        if len(data) < _SHORT and max(map(data.find, self._parts), default=-1) < 0:
            return
        for sign, forms in self._forms.items():
            for form in forms if sign in data else ():
                yield from ((start, start + len(form)) for start in _places(data, form))
        likely = _near_base64(data) if self._anchors else b""
        for anchor, offset, core in self._anchors:
            for start in _places(data, anchor) if anchor in likely else ():
                if piece := _wrapped_piece(data, start - offset, core, offset):
                    yield piece

    def _spans(self, data: bytes) -> list[Span]:
        """Where secrets stand. Those that overlap or touch make one span."""
        merged: list[Span] = []
        for start, stop in sorted(self._matches(data)):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
            else:
                merged.append((start, stop))
        return merged


def for_names(masker: Masker, shortest: int = 6) -> Masker:
    """For what history knows by name. A very short secret is there by chance."""
    return Masker(secret for secret in masker.secrets if len(secret) >= shortest)


def each_text(plain: Any, change: Callable[[str], str]) -> Any:
    if isinstance(plain, str):
        return change(plain)
    if isinstance(plain, dict):
        return {key: each_text(item, change) for key, item in plain.items()}
    if isinstance(plain, (list, tuple)):
        return [each_text(item, change) for item in plain]
    return plain


def encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half of a surrogate pair, as JSON can spell
        return text.encode(errors="replace")


def _digest(secret: str) -> str:
    return f"({hashlib.sha256(encode(secret)).hexdigest()[:12]})"


def _forms(secret: str) -> Iterator[bytes]:
    data = encode(secret)
    yield from (base64.b64encode(data), base64.urlsafe_b64encode(data))
    yield from (one for pair in _in_base64(data) for one in pair if len(one) >= _LEAST_FRAGMENT)
    if not _NEVER_ESCAPED.fullmatch(secret):
        yield from _escaped_forms(secret, data)
    yield from (data, encode("".join(f"\\{one}" for one in secret)))  # in a pattern of [[ ]]


def _escaped_forms(secret: str, data: bytes) -> Iterator[bytes]:
    yield from map(encode, (*_in_urls(data), *_in_shells(secret)))
    yield from (encode(secret.translate(table)) for table in (_XML, _HTML))
    yield from (encode(secret.replace('"', '\\"')), encode(secret.replace("'", "''")))
    if len(secret) > 8 and secret[0] == secret[-1] == '"':
        yield data[1:-1]
    nested = newest = {secret}
    for _ in range(_NESTING):
        newest = {escaped for text in newest for escaped in _in_literals(text)} - nested
        nested = nested | newest
    yield from map(encode, nested)


def _in_base64(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """At each of its three offsets in a longer text: at the end of that, and anywhere in it."""
    for shifted in (data, data[1:], data[2:]):
        for whole in (base64.b64encode(shifted), base64.urlsafe_b64encode(shifted)):
            yield whole, whole[: len(shifted) * 4 // 3]


def _in_urls(data: bytes) -> Iterator[str]:
    for safe in ("", "/", "!'()*"):  # The last is what JavaScript's encodeURIComponent keeps.
        yield from (quote(data, safe), quote_plus(data, safe))
    yield quote(quote(data, ""), "")  # in a URL that is a parameter of another


def _in_literals(text: str) -> Iterator[str]:
    """Between the quotes of JSON, and of what Python prints."""
    as_json = json.dumps(text, ensure_ascii=False)[1:-1]
    yield from (as_json, as_json.translate(_GO_JSON), json.dumps(text)[1:-1])
    for literal in (repr(f'{text}"')[1:-2], repr(encode(f'{text}"'))[2:-2]):
        yield from (literal, literal.replace("\\'", "'"))  # That depends on the text around it.


def _in_shells(secret: str) -> Iterator[str]:
    """As `set -x`, `export -p`, `printf %q` and `shlex.quote` print it."""
    yield from (secret.replace("'", "'\\''"), secret.replace("'", "'\"'\"'"))
    for text in (secret, encode(secret).decode("ascii", "surrogateescape")):  # by the locale
        yield "".join(_DOLLAR_QUOTED.get(one) or _printable(one) for one in text)
        for special in ('"$`\\', " !\"$&'()*,;<>?[\\]^`{|}", text):  # All, in a pattern of [[ ]].
            yield "".join(f"\\{one}" if one in special else one for one in text)


def _printable(character: str) -> str:
    return (
        character if character.isprintable() else "".join(map("\\{:03o}".format, encode(character)))
    )


def _anchors(core: bytes) -> Iterator[tuple[bytes, int]]:
    """Parts of it, with their offsets. Wherever it is wrapped, each line has one of them whole."""
    last, half = len(core) - _LEAST_FRAGMENT, _LEAST_WIDTH // 2
    if last > 0:
        yield from ((core[:_LEAST_FRAGMENT], 0), (core[last:], last))
        yield from ((core[at : at + half], at) for at in range(half, len(core) - half, half))


def _wrapped_piece(data: bytes, origin: int, core: bytes, offset: int) -> Span | None:
    """What `data` has of `core` around `offset`, if both its ends are the core's or a line's."""

    def agrees(at: int) -> bool:
        return (
            0 <= at < len(core) and 0 <= origin + at < len(data) and data[origin + at] == core[at]
        )

    first = last = offset
    while agrees(first - 1):
        first -= 1
    while agrees(last):
        last += 1
    start, stop = origin + first, origin + last
    before, after = data[max(0, start - 2) : start], data[stop : stop + 1]
    starts = first == 0 or before == b"\\n" or not before[-1:].isalnum()
    return (start, stop) if starts and (last == len(core) or not after.isalnum()) else None


def _near_base64(data: bytes) -> bytes:
    """The lines that may hold a full line of base64, and those that may follow one."""
    lines = [data[: _line_end(data, 0)]]
    for shapes in map(data.translate, _ALPHABETS):
        run = shapes.find(_FULL_LINE)
        while run >= 0:
            end = _line_end(data, run)
            lines.append(data[data.rfind(b"\n", 0, run) + 1 : _line_end(data, end)])
            run = shapes.find(_FULL_LINE, end)
    return b"".join(dict.fromkeys(lines))


def _line_end(data: bytes, at: int) -> int:
    return data.find(b"\n", at) + 1 or len(data)


def _places(data: bytes, part: bytes) -> Iterator[int]:
    start = data.find(part)
    while start >= 0:
        yield start
        start = data.find(part, start + 1)
