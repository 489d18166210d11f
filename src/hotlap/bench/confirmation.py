"""Settles suspected slowdowns: measures both sides again, in turns, until the answer is clear."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hotlap.bench.alignment import Pair
from hotlap.bench.duel import Duel
from hotlap.bench.results import Cell, Result
from hotlap.bench.shifts import Rules, judge_metrics
from hotlap.bench.verdicts import Finding
from hotlap.common.formatting import counted

FEWEST_ROUNDS = 3
_LOOKS = 5  # Each round is a further chance to err, and the limit is divided by this to pay for it.


class Trial(NamedTuple):
    duel: Duel
    most_rounds: int
    tell: Callable[[str], None]


def suspects(findings: Sequence[Finding], rules: Rules) -> list[Finding]:
    """All that may be past the threshold: noise hides slowdowns as readily as it makes them."""
    return [one for one in findings if one.worse_by is not None and _is_suspect(one, rules)]


def _is_suspect(finding: Finding, rules: Rules) -> bool:
    """No sweep shows how far the machine drifts until the next. Only history or the user can."""
    usual = rules.usual_noise.get((finding.cell, finding.metric, finding.hardware))
    if (noise := usual if rules.noise is None else rules.noise) is None:
        return True
    margin = 1.96 * math.sqrt(2) * noise
    may_be_hidden = (1 + (finding.worse_by or 0)) * math.exp(min(margin, 700)) > 1 + rules.threshold
    return may_be_hidden or _may_be_worse(finding, rules)


def confirm(
    suspected: Sequence[Finding], recorded: Sequence[Pair], trial: Trial, rules: Rules
) -> list[Finding]:
    """A finding for each suspect. The numbers that raised the suspicion are no evidence for it.

    A recorded BASE stands in only where BASE cannot be measured again.
    """
    strict = replace(rules, alpha=rules.alpha / _LOOKS)
    stand_ins = {pair.cell: pair.base for pair in recorded}
    duel, fresh = trial.duel, {}
    pending = list(dict.fromkeys(one.cell for one in suspected))
    while pending and duel.rounds < trial.most_rounds:
        trial.tell(f"round {duel.rounds + 1}: measuring {_named(pending)} again")
        duel.play(pending)
        pairs = [
            pair if _has_run(pair.base) else Pair(pair.cell, stand_ins[pair.cell], pair.new)
            for pair in duel.pairs
        ]
        fresh = {(one.cell, one.metric): one for one in judge_metrics(pairs, strict)}
        again = [found for one in suspected if (found := fresh.get((one.cell, one.metric)))]
        played = (pair for pair in pairs if pair.cell in pending)
        pending = [pair.cell for pair in played if _is_open(pair, again, rules, duel.rounds)]
    counts = {pair.cell: (len(pair.new), _has_run(pair.base)) for pair in duel.pairs}
    return list(_outcomes(suspected, fresh, counts, rules))


def _has_run(results: Sequence[Result]) -> bool:
    return any(one.passed for one in results)


def _is_open(pair: Pair, findings: Sequence[Finding], rules: Rules, rounds: int) -> bool:
    """One round in lockstep can clear a cell, but it takes several to fail one."""
    own = [one for one in findings if one.cell == pair.cell and one.worse_by is not None]
    may_be_worse = any(_may_be_worse(one, rules) for one in own)
    if rounds < FEWEST_ROUNDS:
        return may_be_worse or not pair.in_lockstep
    return may_be_worse and not any(one.fails for one in own)


def _may_be_worse(finding: Finding, rules: Rules) -> bool:
    return worse_by_range(finding)[1] > rules.threshold


def worse_by_range(finding: Finding) -> tuple[float, float]:
    """The interval as a slowdown. Those of logarithms are symmetric, so a ratio carries over."""
    middle = 1 + (finding.worse_by or 0)
    spread = (1 + finding.interval[1]) / (1 + (finding.change or 0)) if finding.interval else 1
    return middle / spread - 1, middle * spread - 1


def _outcomes(
    suspected: Sequence[Finding],
    fresh: dict[tuple[Cell, str], Finding],
    counts: dict[Cell, tuple[int, bool]],
    rules: Rules,
) -> Iterator[Finding]:
    for first in suspected:
        if not (again := fresh.get((first.cell, first.metric))):
            yield replace(first, detail="it could not be measured again")
            continue
        count, has_base = counts[first.cell]
        detail = f"in {counted(count, 'more process')}"
        detail += " a side" if has_base else " of NEW"
        if first.fails and not again.fails and _base_has_moved(first, again, rules):
            detail += "; BASE is as slow now, so the cause is the machine or outside the repository"
            again = replace(again, verdict="unsure")
        elif again.verdict == "same" and _may_be_worse(again, rules):
            again = replace(again, verdict="unsure")
        yield replace(again, detail=", ".join(filter(None, (again.detail, detail))))


def _base_has_moved(first: Finding, again: Finding, rules: Rules) -> bool:
    then, now = float(first.base or 0), float(again.base or 0)
    return (now / then if (first.change or 0) > 0 else then / now) > 1 + rules.threshold


def _named(cells: Sequence[Cell]) -> str:
    return str(cells[0]) + f" and {len(cells) - 1} more" * (len(cells) > 1)
