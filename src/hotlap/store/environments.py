"""The environment reports of a run's jobs: one small file each, which goes with the run."""

from pathlib import Path

from hotlap.store.database import Database
from hotlap.store.files.layout import run_folder


def environment_file(home: Path, run: int, job: int) -> Path:
    return run_folder(home, run) / f"environment-{job}.json"


def add_environment(database: Database, run: int, job: int, report: bytes) -> None:
    file = environment_file(database.home, run, job)
    unfinished = file.with_suffix(".part")
    unfinished.write_bytes(report)
    unfinished.replace(file)
