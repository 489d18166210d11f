"""The commands that look after the state folder: `backup`, `restore`, `verify` and `storage`."""

from pathlib import Path

import click

from hotlap.cli.options import config_option
from hotlap.cli.output.text import json_option, print_output
from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted, local_time, size
from hotlap.config import state_home
from hotlap.server.settings import load_server_settings
from hotlap.store import backup as backups
from hotlap.store import verification
from hotlap.store.database import DATABASE_FILE, is_out_of_space
from hotlap.store.files.objects import delete_unused, move_to_bucket, move_to_folder
from hotlap.worker.state import open_state


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def backup(file: Path, as_json: bool) -> None:
    """Copy the state folder into one zip file. It is safe beside a running server."""
    if not (state_home() / DATABASE_FILE).exists():
        raise HotlapError(f"{state_home()} has nothing to back up; check HOTLAP_HOME")
    with open_state() as database:
        try:
            made = backups.back_up(database, file)
        except OSError as error:
            if is_out_of_space(error):
                raise
            raise HotlapError(f"cannot write {file}: {error.strerror}") from None
    lines = [f"Wrote {file}: {counted(made.runs, 'run')}, {size(file.stat().st_size)}."]
    if made.has_key:
        lines.append("It has the key to the server's secrets, so keep it private.")
    print_output(as_json, made, lines)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--next-run",
    type=click.IntRange(1, 2**53),
    help="The lowest id that no run has had, if you know it and the state folder is lost.",
)
@json_option
def restore(file: Path, next_run: int | None, as_json: bool) -> None:
    """Replace the state with a backup. What was there is kept in a folder beside it."""
    done = backups.restore(state_home(), file, next_run)
    lines = [
        f"Restored {counted(done.backup.runs, 'run')} as of {local_time(done.backup.made)}.",
        f"The next run will be {done.next_run}.",
        "Tokens and secrets are as they were then: revoke again any that you have revoked since.",
    ]
    if done.interrupted:
        lines.append(f"Marked as interrupted: run {', '.join(map(str, done.interrupted))}.")
    if done.replaced:
        lines.append(f"The earlier state is in {done.replaced}; remove it when you are content.")
    print_output(as_json, done, lines)


@click.command()
@json_option
def verify(as_json: bool) -> int:
    """Check the database and every stored file, and remove what can be made again."""
    with open_state() as database:
        found = list(verification.verify(database))
    lines = [one.text for one in found]
    print_output(as_json, found, lines or "Everything in the state folder is whole.")
    return int(not all(one.is_mended for one in found))


@click.group()
def storage() -> None:
    """Move logs, artifacts and caches between the state folder and the server's bucket."""


@storage.command()
@click.option("--back", is_flag=True, help="From the bucket to the state folder.")
@config_option
@json_option
def move(back: bool, as_json: bool) -> None:
    """Move all that is stored to the bucket. It can be interrupted, and run again."""
    bucket = load_server_settings().storage
    if back and bucket:
        raise HotlapError("the server would move them again; first remove [storage] and restart it")
    if not back and not bucket:
        raise HotlapError("no bucket is set; add [storage] to the server's settings")
    with open_state() as database:
        sizes = [*(move_to_bucket(database, bucket) if bucket else move_to_folder(database))]
        delete_unused(database)
    text = f"Moved {counted(len(sizes), 'file')}, {size(sum(sizes))}."
    print_output(as_json, {"files": len(sizes), "bytes": sum(sizes)}, text)
