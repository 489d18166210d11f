"""The `hotlap` command, and the one place where errors become exit statuses."""

import gc
import os
import sys
from typing import NoReturn

import click

import hotlap
from hotlap.cli.lazy import HelpSection, LazyGroup
from hotlap.common.errors import HotlapError, InvalidInput

_SECTIONS = (
    HelpSection("Workflows", "workflows.{}", ("run", "plan", "check", "eval")),
    HelpSection("History", "history", ("runs", "show", "logs", "artifacts", "cancel", "gc")),
    HelpSection("A failed run", "failures.{}", ("why", "rerun", "shell", "diff")),
    HelpSection("Accelerators", "accelerators.{}", ("devices", "lease", "env")),
    HelpSection(
        "Tests and benchmarks",
        "testing.{}",
        ("test", "shard", "tests", "assert", "bench", "action"),
    ),
    HelpSection("With github.com", "{}", ("runner",)),
    HelpSection("The team server", "server", ("serve", "worker", "token", "secret", "dispatch")),
    HelpSection("The state folder", "state", ("backup", "restore", "verify", "storage")),
    HelpSection("Setting up", "setup.{}", ("init", "doctor", "completion")),
)


@click.group(
    cls=LazyGroup, sections=_SECTIONS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(hotlap.__version__, message="hotlap %(version)s")
def _hotlap() -> None:
    """Run GitHub Actions workflows on this machine, as GitHub would."""


def main() -> NoReturn:
    gc.set_threshold(10_000)  # The usual 700 spends a tenth of a short command on collections.
    status = _status()
    gc.freeze()  # or Python would search everything for garbage on its way out
    sys.exit(status)


def _status() -> int:
    try:
        return int(_hotlap.main(prog_name="hotlap", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
    except (click.Abort, KeyboardInterrupt):
        return 130
    except InvalidInput as error:
        click.echo(error, err=True)
    except HotlapError as error:
        click.echo(f"hotlap: {error}", err=True)
    except Exception as error:
        from hotlap.store.database import DAMAGED, is_damage, is_out_of_space

        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if is_damage(error):
            click.echo(f"hotlap: {DAMAGED}", err=True)
            return 2
        if not is_out_of_space(error):
            return _report_bug(error)
        click.echo("hotlap: the disk is full; free some space, as with `hotlap gc --all`", err=True)
        return 1
    return 2


def _report_bug(error: Exception) -> int:
    """The log has the stack but not the error's text, which may quote a secret."""
    import tempfile
    import traceback

    file, path = tempfile.mkstemp(prefix="hotlap-crash-", suffix=".log")
    with os.fdopen(file, "w") as log:
        print(f"hotlap {hotlap.__version__}, Python {sys.version} on {sys.platform}", file=log)
        print(*traceback.format_tb(error.__traceback__), type(error).__name__, sep="", file=log)
    click.echo(f"hotlap: this is a bug in Hotlap ({type(error).__name__}); see {path}", err=True)
    return 3
