"""Small pieces of text that several commands print, and the JSON that can replace them."""

from collections.abc import Iterable, Sequence
from typing import Any

import click
import msgspec

from hotlap.common.ansi import plain
from hotlap.common.formatting import counted
from hotlap.events import Conclusion

MAX_WIDTH = 400  # of a line that is quoted from a job
MARKS: dict[Conclusion | None, tuple[str, str]] = {
    "success": ("✓", "green"),
    "failure": ("✗", "red"),
    "cancelled": ("⊘", "yellow"),
    "interrupted": ("⊘", "yellow"),
    "skipped": ("-", "blue"),
    "unavailable": ("?", "yellow"),
    None: ("•", "cyan"),
}
_LOG_MARKERS = {
    b"##[endgroup]\n": b"",
    b"##[group]": "▸ ".encode(),
    b"##[error]": b"Error: ",
    b"##[warning]": b"Warning: ",
    b"##[notice]": b"Notice: ",
    b"##[debug]": b"Debug: ",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def print_output(as_json: bool, document: Any, text: str | Iterable[str]) -> None:
    """The document with --json, and otherwise the text, whole or line by line."""
    if as_json:
        print_json(document)
    else:
        for line in [text] if isinstance(text, str) else text:
            click.echo(line)


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def tell(text: str | None) -> None:
    """A remark of Hotlap's own, if there is one, kept out of the command's output."""
    if text:
        click.echo(f"hotlap: {plain(text)}", err=True)


def mark(conclusion: Conclusion | None) -> str:
    sign, colour = MARKS[conclusion]
    return click.style(sign, fg=colour)


def dim(text: str) -> str:
    return click.style(text, dim=True)


def script_lines(script: str, limit: int | None = None) -> list[str]:
    lines = script.splitlines()
    shown = [f"{dim('$')} {plain(line)[:MAX_WIDTH]}" for line in lines[:limit]]
    more = len(lines) - len(shown)
    return [*shown, dim(f"  and {counted(more, 'more line')}")] if more else shown


def readable(block: bytes) -> bytes:
    """Logs keep GitHub's markers for groups and annotations. People get words."""
    for marker, words in _LOG_MARKERS.items() if b"##[" in block else ():
        block = block.replace(marker, words)
    return block


def prefixed(prefix: bytes, block: bytes) -> bytes:
    return block and prefix + block[:-1].replace(b"\n", b"\n" + prefix) + b"\n"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([plain(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first, *rest = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join([dim(first), *rest])
