"""Tells apart results that share a cell but differ in a setting, so that they are never pooled.

A file may state dozens of settings. A cell's name gets only those that it takes to tell its
results apart, as in `llama[request_rate=4]`, so that a tool's new option does not rename it.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from hotlap.bench.results import Cell, CellResult, Sweep

_Settings = Mapping[str, str]
_Sides = Sequence[Sequence[_Settings]]

# These say when and where a run took place, or what it was let in with, and not what it measured.
_BOOKKEEPING = re.compile(
    r"(?:.*[._])?(?:date|datetime|timestamp|commit|sha|branch|host|host_?name|port|url|pid|uuid"
    r"|(?:run|job|workflow|commit)_(?:id|attempt|hash)|request_id_prefix|description"
    r"|(?:result|output|log|save)_(?:dir|file|filename|json|path)|api_key|token|password|headers?)"
    r"|(?:matrix\.)?(?:run|repeat|repetition|trial)|unit",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_MAX_SHOWN = 60


def settings_of(stated: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """What a record says of how it was measured, as text, with nested names joined by dots."""
    settings: dict[str, str] = {}
    for name, value in stated.items():
        if value is None or not is_setting(name):
            continue
        if isinstance(value, dict):
            settings |= settings_of(value, "" if name == "args" else f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else _as_text(value)
            settings[prefix + name] = without_addresses(text)
    return settings


def is_setting(name: str) -> bool:
    return not _BOOKKEEPING.fullmatch(name)


def without_addresses(text: str) -> str:
    """An object's `repr` has its address, which is another in every run."""
    return _ADDRESS.sub("", text)


def told_apart(*sides: Sequence[Sweep], ignored: Collection[str] = ()) -> list[list[Sweep]]:
    """Each side, with the same names for the same settings on all of them."""
    stated: dict[Cell, list[list[_Settings]]] = defaultdict(lambda: [[] for _ in sides])
    for number, side in enumerate(sides):
        for sweep in side:
            for result in sweep.results:
                stated[result.cell][number].append(_all_settings(result, sweep))
    telling = {cell: _telling_names(found, ignored) for cell, found in stated.items()}

    def renamed(sweep: Sweep) -> Sweep:
        results = (_named(one, sweep, telling[one.cell]) for one in sweep.results)
        return replace(sweep, results=tuple(results))

    return [list(map(renamed, side)) for side in sides]


def results_told_apart(results: Sequence[CellResult]) -> tuple[CellResult, ...]:
    return told_apart([Sweep(results=tuple(results))])[0][0].results


def changed_settings(base: Sequence[CellResult], new: Sequence[CellResult]) -> Iterator[str]:
    before, after = (side[0].settings if side else {} for side in (base, new))
    for name in sorted(before.keys() & after.keys()):
        if before[name] != after[name]:
            yield f"{name} {_shown(before[name])} → {_shown(after[name])}"


def _all_settings(result: CellResult, sweep: Sweep) -> _Settings:
    known = {"batch_size": str(result.batch_size or ""), "suite_file": sweep.suite_file}
    return {name: value for name, value in known.items() if value} | result.settings


def _telling_names(sides: _Sides, ignored: Collection[str]) -> list[str]:
    """Enough of them to tell any two results of one side apart. Those that pair well go first."""
    if all(len(side) < 2 for side in sides):
        return []
    names = {name for side in sides for one in side for name in one}.difference(ignored)
    for name in ("batch_size", "suite_file"):  # Not every result gets as far as stating these.
        if all(len({one[name] for one in side if name in one}) < 2 for side in sides):
            names.discard(name)

    def preference(name: str) -> tuple[int, str]:
        values = ({one.get(name) for one in side} for side in sides if side)
        return -len(set.intersection(*values)), name

    chosen: list[str] = []
    for name in sorted(names, key=preference):
        if _variants(sides, [*chosen, name]) > _variants(sides, chosen):
            chosen.append(name)
    return sorted(chosen)


def _variants(sides: _Sides, names: Sequence[str]) -> int:
    return sum(len({tuple(map(one.get, names)) for one in side}) for side in sides)


def _named(result: CellResult, sweep: Sweep, names: Sequence[str]) -> CellResult:
    settings = _all_settings(result, sweep)
    shown = {name: _shown(settings[name]) for name in names if name in settings}
    return replace(result, cell=result.cell.with_settings(shown)) if shown else result


def _as_text(value: object) -> str:
    """One version of a tool writes 4 or "inf" where another has 4.0 or Infinity."""
    return str(value).removesuffix(".0") if isinstance(value, float) else json.dumps(value)


def _shown(value: str) -> str:
    """Values that differ only beyond the cut still differ."""
    if len(value) <= _MAX_SHOWN:
        return value
    digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
    return f"{value[: _MAX_SHOWN - 10]}…{digest}"
