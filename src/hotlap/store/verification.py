"""Checks everything in the state folder, and removes what is damaged and can be made again."""

from collections.abc import Iterator

from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.source.mirror import discard_if_damaged
from hotlap.store.database import DAMAGED, Database, DatabaseError, is_damage
from hotlap.store.files import artifacts, caches
from hotlap.store.files.blobs import is_whole
from hotlap.store.files.logs import is_log_damaged


class Damage(Struct, frozen=True):
    text: str
    is_mended: bool = False


def verify(database: Database) -> Iterator[Damage]:
    if database_damage(database):
        yield Damage(DAMAGED)
        return
    for cache in caches.list_caches(database):
        file = caches.cache_file(database, cache.id)
        if not is_whole(file, cache.size, cache.digest) and caches.delete_cache(database, cache.id):
            yield Damage(f'removed the damaged cache "{cache.key}"; a job will save it again', True)
    for mirror in sorted(database.home.glob("mirrors/*.git")):
        if discard_if_damaged(mirror):
            yield Damage(
                f"removed the damaged mirror {mirror.name}; it will be fetched again", True
            )
    for run in database.column("SELECT id FROM runs WHERE process IS NULL"):
        yield from _damage_in_run(database, run)


def database_damage(database: Database) -> str:
    """SQLite's first complaint, if it has one."""
    try:
        return str(database.value("PRAGMA integrity_check(1)")).removeprefix("ok")
    except DatabaseError as error:
        if not is_damage(error):
            raise
        return str(error)


def _damage_in_run(database: Database, run: int) -> Iterator[Damage]:
    for job, name in database.rows("SELECT number, name FROM jobs WHERE run = ?", run):
        if is_log_damaged(database, run, job):
            yield Damage(f'run {run}: the log of "{name}" is damaged; rerun the job for a new one')
    for artifact in artifacts.list_artifacts(database, run):
        try:
            artifacts.check_artifact(artifact, artifacts.artifact_file(database, run, artifact.id))
        except HotlapError as error:
            yield Damage(f"run {run}: {error}")
