"""`hotlap bench bisect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hotlap.cli.commands.testing.bench import options as shared
from hotlap.cli.output.text import json_option, print_output, tell
from hotlap.common.ansi import plain
from hotlap.source.working_tree import WorkingTree

if TYPE_CHECKING:
    from hotlap.bench.compare.bisection import Bisection


@click.command()
@click.argument("suite", type=Path, metavar="SUITE.toml")
@click.argument("good")
@click.argument("bad", required=False)
@shared.only_option
@shared.threshold_option
@shared.rounds_option
@shared.python_option
@shared.build_option
@json_option
def command(
    suite: Path,
    good: str,
    bad: str | None,
    only: Sequence[str],
    threshold: float,
    rounds: int,
    python: str | None,
    build: str | None,
    as_json: bool,
) -> int:
    """Find the commit that made a cell slower, wrong or crash.

    BAD is HEAD unless it is given. GOOD..BAD, as `bench changes` prints it, works too.
    """
    from hotlap.bench.compare.bisection import bisect
    from hotlap.bench.compare.checkouts import CheckoutSetup
    from hotlap.bench.compare.metrics import GateRules

    if bad is None:
        good, _, bad = good.partition("..")
    setup = CheckoutSetup(WorkingTree.find(Path()), suite.resolve(), python, build, tell)
    found = bisect(setup, (good, bad or "HEAD"), only, GateRules(threshold), rounds)
    print_output(as_json, found, plain(_outcome(found)))
    return 0 if found.confirmed else 1


def _outcome(found: "Bisection") -> str:
    if not found.regression:
        return (
            "BAD is not measurably worse than GOOD. On a noisy machine, raise --rounds. "
            "If the code must be built or installed, give --build."
        )
    if not found.commit:
        heading = "The first bad commit is one of these, as some cannot be measured:"
        return "\n".join([heading, *found.candidates])
    commit = f"{found.commit} {found.subject}"
    if found.confirmed:
        return f"The first bad commit for {found.regression.cell}:\n{commit}"
    doubt = "The slowdown may have come in small steps, or the machine is noisy; raise --rounds."
    return f"The search ended at\n{commit}\nwhich is not clearly worse than its parent. {doubt}"
