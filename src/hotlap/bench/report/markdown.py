"""A comparison as Markdown, for a job's summary or a pull request."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from hotlap.bench.compare.comparison import SweepComparison
from hotlap.bench.report import wording

_MOST_ROWS = 200  # GitHub takes 65,536 characters in a comment.
_SIGNS = {"good": "✅", "doubt": "⚠️", "bad": "❌"}


def as_markdown(comparison: SweepComparison, everything: bool = False) -> str:
    shared = wording.shared_settings(comparison.findings)
    shown = wording.worth_showing(comparison.findings, everything)
    rows = [wording.finding_row(one, shared) for one in shown[: None if everything else _MOST_ROWS]]
    facts = {"Base": wording.side_text(comparison.base), "New": wording.side_text(comparison.new)}
    facts |= {"All cells": "/".join(shared.values())} if shared else {}
    outcome, scope = wording.headline(comparison)
    blocks = [
        f"### {_SIGNS[wording.tone_of(comparison)]} {outcome} ({scope})",
        _text(wording.unsettled_warning(comparison)),
        "\n".join(f"- **{name}:** {_text(text)}" for name, text in facts.items()),
        _table(wording.FINDING_COLUMNS, rows),
        f"And {len(shown) - len(rows)} more rows." if len(shown) > len(rows) else "",
        _table(wording.MEAN_COLUMNS, [wording.mean_row(one) for one in comparison.geometric_means]),
        *(f"> {_text(note)}" for note in comparison.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def without_errors(comparison: SweepComparison) -> SweepComparison:
    """For a comment, in which nothing masks a secret that a cell's error may quote."""
    findings = [one if one.metric else replace(one, detail="") for one in comparison.findings]
    return replace(comparison, findings=findings)


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    header, body = wording.without_empty_columns(columns, rows)
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in body)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _text(text: str) -> str:
    """A model's name or error stays text: no markup, link, mention or end of a row."""
    escaped = re.sub(
        r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split())
    )
    return re.sub(r"@|#(?=\d)|:(?=//)|www(?=\.)", "\\g<0>\u200b", escaped)
