"""`hotlap bench compare`."""

from typing import Any

import click

from hotlap.bench.compare.alignment import SETTINGS
from hotlap.cli.commands.testing.bench import options as shared
from hotlap.cli.output.text import tell


@click.command()
@click.argument("base")
@click.argument("new")
@shared.threshold_option
@shared.only_option
@shared.gate_option
@shared.percent_option("--noise", help="The usual scatter between processes, if you know it.")
@click.option(
    "--ignore", multiple=True, type=click.Choice(SETTINGS), help="Pair cells despite this setting."
)
@click.option(
    "--ignore-setting",
    multiple=True,
    metavar="NAME",
    help="Likewise, for a setting that only the files state.",
)
@click.option("--any-hardware", is_flag=True, help="Compare timings from different hardware.")
@click.option("--base-optional", is_flag=True, help="If BASE has no results yet, judge NEW alone.")
@shared.strict_option
@click.option("--confirm", is_flag=True, help="Measure suspects again, BASE and NEW in turns.")
@click.option("--keep-base", is_flag=True, help="With --confirm: measure only NEW again.")
@shared.rounds_option
@shared.python_option
@shared.build_option
@shared.report_options
def command(base: str, new: str, **options: Any) -> int:
    """Exit with 1 if NEW is slower or less right than BASE.

    Each is a file, a folder, a run, a branch or a commit.
    """
    from hotlap.bench.compare.gate import CompareRequest, compare
    from hotlap.bench.compare.metrics import GateRules
    from hotlap.bench.compare.remeasure import RemeasureOptions
    from hotlap.cli.output.comparison import report_comparison

    gates = {"noise": options["noise"], "gated": options["gate"], "strict": options["strict"]}
    rules = GateRules(options["threshold"], **gates)
    remeasure = RemeasureOptions(
        *(options[name] for name in ("rounds", "python", "build", "keep_base"))
    )
    if not options["confirm"] and (remeasure.keep_base or remeasure.build or remeasure.python):
        raise click.UsageError("--keep-base, --build and --python need --confirm")
    choice = (
        options["only"],
        (*options["ignore"], *options["ignore_setting"]),
        options["any_hardware"],
        options["base_optional"],
    )
    request = CompareRequest(
        base, new, rules, *choice, remeasure=remeasure if options["confirm"] else None
    )
    return report_comparison(*compare(request, tell), options)
