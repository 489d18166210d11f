"""Enters a job that GitHub gave to one of its runners as a run of its own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hotlap.store.baselines import set_default_ref
from hotlap.store.database import Database
from hotlap.store.recorder import create_run
from hotlap.store.reports import freeze_inputs, inputs_folder


class GitHubRun(NamedTuple):
    identity: str
    path: str
    job_name: str
    github: Mapping[str, Any]
    url: str
    inputs: str
    default_ref: str  # empty for a job that may never set a baseline


def create_github_run(database: Database, process: str, about: GitHubRun) -> int:
    run, _ = create_run(database, process, about.identity, about.path, about.github)
    enter_github_job(database, run, about)
    return run


def enter_github_job(database: Database, run: int, about: GitHubRun) -> None:
    """The run gets the history that earlier jobs of its run on GitHub got, in any attempt.

    Shards that split a suite by different times would leave tests out.
    """
    github, name = about.github, about.job_name
    query = "SELECT id FROM runs WHERE url = ? AND url != '' ORDER BY id"
    earlier = database.column(query, about.url)
    database.execute(
        "UPDATE runs SET identity = ?, path = ?, title = ?, url = ?, inputs = ?, number = ?, "
        "repository = ?, workflow = ?, event = ?, ref = ?, sha = ? WHERE id = ?",
        *(about.identity, about.path, name, about.url, about.inputs, int(github["run_number"])),
        *(github[key] for key in ("repository", "workflow", "event_name", "ref", "sha")),
        run,
    )
    database.execute("UPDATE jobs SET id = ?1, name = ?1 WHERE run = ?2", name, run)
    if about.default_ref:
        set_default_ref(database, run, about.default_ref)
    folders = (inputs_folder(database.home, one) for one in earlier)
    if run not in earlier and (frozen := next((one for one in folders if one.exists()), None)):
        files = {file.name: file.read_bytes() for file in frozen.iterdir()}
        freeze_inputs(inputs_folder(database.home, run), files)
