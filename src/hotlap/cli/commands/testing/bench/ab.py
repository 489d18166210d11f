"""`hotlap bench ab`."""

from pathlib import Path
from typing import Any

import click

from hotlap.cli.commands.testing.bench import options as shared
from hotlap.cli.output.text import tell
from hotlap.source.working_tree import WorkingTree


@click.command()
@click.argument("suite", type=Path, metavar="SUITE.toml")
@click.argument("base")
@click.argument("new", required=False)
@shared.threshold_option
@shared.only_option
@shared.gate_option
@click.option("--base-optional", is_flag=True, help="If no cell runs at BASE, judge NEW alone.")
@shared.strict_option
@shared.rounds_option
@shared.python_option
@shared.build_option
@shared.report_options
def command(suite: Path, base: str, new: str | None, **options: Any) -> int:
    """Measure two commits side by side, and exit with 1 if NEW is worse.

    NEW is the working tree unless it is given. A BASE that is not here is fetched.
    """
    from hotlap.bench.compare.ab import AbRequest, compare_commits
    from hotlap.bench.compare.checkouts import CheckoutSetup
    from hotlap.bench.compare.metrics import GateRules
    from hotlap.cli.output.comparison import report_comparison

    tree = WorkingTree.find(Path())
    setup = CheckoutSetup(tree, suite.resolve(), options["python"], options["build"], tell)
    rules = GateRules(options["threshold"], gated=options["gate"], strict=options["strict"])
    choice = (options[name] for name in ("only", "rounds", "base_optional"))
    return report_comparison(*compare_commits(setup, AbRequest(base, new, rules, *choice)), options)
