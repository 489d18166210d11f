"""Enters a job that GitHub gave to this machine as a run of its own."""

from collections.abc import Mapping
from typing import Any

from hotlap.store.database import Database
from hotlap.store.recorder import create_run
from hotlap.store.reports import freeze_inputs, inputs_folder


def create_github_run(
    database: Database,
    process: str,
    identity: str,
    path: str,
    github: Mapping[str, Any],
    *,
    url: str,
    inputs: str,
) -> int:
    """It gets the history that earlier jobs of its run on GitHub got, in any attempt.

    Shards that split a suite by different times would leave tests out.
    """
    earlier = database.column("SELECT id FROM runs WHERE url = ? AND url != '' ORDER BY id", url)
    run, _ = create_run(database, process, identity, path, github)
    update = "UPDATE runs SET url = ?, inputs = ?, number = ? WHERE id = ?"
    database.execute(update, url, inputs, int(github["run_number"]), run)
    folders = (inputs_folder(database.home, one) for one in earlier)
    if frozen := next((folder for folder in folders if folder.exists()), None):
        files = {file.name: file.read_bytes() for file in frozen.iterdir()}
        freeze_inputs(inputs_folder(database.home, run), files)
    return run
