"""Chooses cells by the patterns of `--only`, such as `t5-small` or `backend=inductor,dtype=*16`."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from hotlap.bench.results import Cell
from hotlap.common.errors import HotlapError, suggest

AXES = Cell.__struct_fields__


def select(cells: Iterable[Cell], patterns: Sequence[str]) -> list[Cell]:
    """Those that match any pattern. A pattern that matches none is a mistake."""
    cells = list(cells)
    for pattern in patterns:
        if not any(matches(cell, pattern) for cell in cells):
            raise HotlapError(f'--only "{pattern}" matches no cell{_hint(cells, pattern)}')
    return [cell for cell in cells if not patterns or any(matches(cell, p) for p in patterns)]


def matches(cell: Cell, pattern: str) -> bool:
    terms = (_split(term) for term in pattern.split(","))
    return pattern in (str(cell), cell.model) or all(has(cell, *term) for term in terms)


def has(cell: Cell, axis: str, glob: str) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for name in names(cell, axis))


def names(cell: Cell, axis: str) -> list[str]:
    """What the cell is called on one axis, or with "" on any. A model's owner may be left out."""
    if not axis:
        return [name for one in AXES for name in names(cell, one)] + [str(cell)]
    value: str = getattr(cell, axis)
    return [value, value.rpartition("/")[2]] if axis == "model" else [value]


def _split(term: str) -> tuple[str, str]:
    axis, _, glob = term.strip().partition("=")
    return (axis, glob) if axis in AXES else ("", term.strip())


def _hint(cells: Sequence[Cell], pattern: str) -> str:
    for axis, glob in map(_split, pattern.split(",")):
        if not any(has(cell, axis, glob) for cell in cells):
            if not axis and "=" in glob:
                return suggest(glob.partition("=")[0], AXES)
            axes = [axis] if axis else AXES
            known = (name for one in axes for cell in cells for name in names(cell, one))
            return suggest(glob, dict.fromkeys(filter(None, known)))
    return ": each of its terms does, but no cell has them all"
