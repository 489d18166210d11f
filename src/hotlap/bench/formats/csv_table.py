"""Reads a CSV file by its header, as programs and spreadsheets of any locale save it."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from hotlap.common.errors import InvalidInput, Position, invalid

_DELIMITERS = ",;\t|"
_LINE = re.compile(r'(?:\B"[^"]*"|.)++')  # It goes on past a line end in quotes.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:[.,]\d{3})+")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[+-]?(?:nan|inf)", re.IGNORECASE)


class CsvRow(NamedTuple):
    at: Position
    fields: dict[str, str]


class CsvTable:
    def __init__(self, rows: list[CsvRow], delimiter: str, numeric: Collection[str]) -> None:
        self.rows = rows
        self._delimiter = delimiter
        self._marks = {_decimal_mark(row.fields.get(name, "")) for row in rows for name in numeric}
        self._marks.discard("")

    def number(self, row: CsvRow, column: str) -> float | None:
        """None for an empty field."""
        if not (text := row.fields.get(column, "")):
            return None
        mark = _decimal_mark(text) or self._likely_mark(row, column)
        whole, found, fraction = text.partition(mark)
        if re.fullmatch(rf"[+-]?\d{{1,3}}(?:[^\w{mark}]\d{{3}})+", whole):
            whole = re.sub(r"(?<=\d)\D", "", whole)
        plain = f"{whole}.{fraction}" if found else whole
        if not _NUMBER.fullmatch(plain):
            raise _mistake(row, column, "which is not a number; write one such as 1234.5")
        return float(plain)

    def _likely_mark(self, row: CsvRow, column: str) -> str:
        """For a number such as 1,234, which the file's other numbers must explain."""
        if len(self._marks) == 1:
            return next(iter(self._marks))
        if "," not in row.fields[column]:
            return "."
        if self._delimiter == ";" and not self._marks:
            return ","
        raise _mistake(row, column, "whose comma may mark decimals or thousands; write 1234.5")


def read_table(
    text: str, name: str, is_header: Callable[[list[str]], bool], numeric: Collection[str]
) -> CsvTable | None:
    """None if no line is a header. Titles above it, blank lines and comments are passed over."""
    if not (line := _header_line(text, is_header)):
        return None
    # The header alone shows it: titles, decimal commas and broken rows would mislead.
    sniffer = csv.Sniffer()
    sniffer.preferred = []  # Of several, the most frequent, and not always the comma.
    delimiter = sniffer.sniff(line, _DELIMITERS).delimiter
    lines = _lines(text, name, delimiter)
    for at, fields in lines:
        if is_header(header := _column_names(fields)):
            if twice := [column for column in header if column and header.count(column) > 1]:
                raise invalid(at, f'there are two columns "{twice[0]}"; remove one')
            return CsvTable(list(_rows(lines, header, is_header)), delimiter, numeric)
    return None


def _header_line(text: str, is_header: Callable[[list[str]], bool]) -> str:
    """The first line that names the columns, whatever stands between them."""
    for line in _LINE.finditer(text):
        fields = [
            field.strip().strip('"\ufeff ') for field in re.split(f"[{_DELIMITERS}]", line[0])
        ]
        if not fields[0].startswith("#") and is_header(_column_names(fields)):
            return line[0].replace("\n", " ")
    return ""


def _lines(text: str, name: str, delimiter: str) -> Iterator[tuple[Position, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for fields in reader:
            stripped = [field.strip().lstrip("\ufeff") for field in fields]
            if any(stripped) and not stripped[0].startswith("#"):
                yield Position(name, reader.line_num), stripped
    except csv.Error as error:
        at = Position(name, reader.line_num)
        raise invalid(at, f"this is not CSV ({error}); check its quotes") from None


def _rows(
    lines: Iterator[tuple[Position, list[str]]],
    header: list[str],
    is_header: Callable[[list[str]], bool],
) -> Iterator[CsvRow]:
    for at, fields in lines:
        if is_header(names := _column_names(fields)):  # Files were joined.
            header = names
        elif any(fields[len(header) :]) or any(header[len(fields) :]):
            counts = f"this row has {len(fields)} fields and the header has {len(header)}"
            raise invalid(at, f"{counts}; complete or remove it, and quote values with commas")
        else:
            yield CsvRow(at, dict(zip(header, fields, strict=False)))


def _column_names(fields: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", field.lower()) for field in fields]


def _decimal_mark(text: str) -> str:
    """Empty unless the number itself shows it."""
    marks = re.findall(r"[.,]", text)
    if not marks or (len(set(marks)) == 1 and _GROUPED.fullmatch(text)):
        return ""
    return str(marks[-1])


def _mistake(row: CsvRow, column: str, explanation: str) -> InvalidInput:
    return invalid(row.at, f"{column} is {row.fields[column][:40]!r}, {explanation}")
