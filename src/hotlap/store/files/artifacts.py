"""A run's artifacts: one file each, a zip unless it was uploaded as it is."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.events import Artifact
from hotlap.store.database import Database
from hotlap.store.files.blobs import Pointer, blob_size, blobs_of, is_whole
from hotlap.store.files.layout import run_prefix

_DAY = 24 * 60 * 60
KNOWN_ID = "coalesce(first_id, id)"  # An artifact has one id in all the attempts of its run.


def list_artifacts(database: Database, run: int) -> list[Artifact]:
    columns = f"{KNOWN_ID} AS id, name, size, digest, zipped, created"
    query = f"SELECT {columns} FROM artifacts WHERE run = ? ORDER BY artifacts.id"
    return database.records(Artifact, query, run)


def artifacts_of_job(database: Database, run: int, job: int) -> list[int]:
    query = f"SELECT {KNOWN_ID} FROM artifacts WHERE run = ? AND job = ?"
    return database.column(query, run, job)


def artifact_file(database: Database, run: int, artifact: int) -> Path:
    """To be read, and never changed."""
    return blobs_of(database.home).local_file(_key(run, artifact))


def artifact_pointer(database: Database, run: int, artifact: int) -> Pointer | None:
    return blobs_of(database.home).pointer(_key(run, artifact))


def check_artifact(artifact: Artifact, file: Path) -> None:
    if not is_whole(file, artifact.size, artifact.digest):
        raise HotlapError(
            f'the stored artifact "{artifact.name}" is damaged or gone; rerun the job that made it'
        )


def add_artifact(
    database: Database, run: int, name: str, file: Path, digest: str, zipped: bool, days: float
) -> int | None:
    """Moves a complete file in. None says that the name is taken."""
    now = time.time()
    with database.transaction():
        artifact: int | None = database.value(
            "INSERT INTO artifacts (run, name, size, digest, zipped, created, expires) "
            "VALUES (?,?,?,?,?,?,?) ON CONFLICT DO NOTHING RETURNING id",
            *(run, name, blob_size(file), digest, zipped, now, now + days * _DAY),
        )
        if artifact:
            blobs_of(database.home).put(_key(run, artifact), file)
    return artifact


def copy_artifacts(
    database: Database, earlier: int, ids: Sequence[int], run: int, job: int
) -> None:
    """Gives a job those of an earlier attempt's artifacts that are still there."""
    same = "name, size, digest, zipped, created, expires"
    for (artifact,) in database.rows(
        f"INSERT INTO artifacts (run, job, first_id, {same}) SELECT ?, ?, {KNOWN_ID}, {same} "
        f"FROM artifacts WHERE run = ? AND {KNOWN_ID} IN (SELECT value FROM json_each(?)) "
        "ON CONFLICT DO NOTHING RETURNING first_id",
        *(run, job, earlier, json.dumps(ids)),
    ):
        blobs_of(database.home).copy(_key(earlier, artifact), _key(run, artifact))


def delete_artifact(database: Database, run: int, artifact: int) -> None:
    database.execute(f"DELETE FROM artifacts WHERE run = ? AND {KNOWN_ID} = ?", run, artifact)
    blobs_of(database.home).delete(_key(run, artifact))


def _key(run: int, artifact: int) -> str:
    return f"{run_prefix(run)}/artifact-{artifact}"
