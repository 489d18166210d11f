"""Which mirrors the stored runs need, and the objects of `--remote` runs that have gone."""

import contextlib
from pathlib import Path

from hotlap.planning.plan import PLAN_FORMAT
from hotlap.source.git import GitError
from hotlap.source.mirror import Mirror
from hotlap.store.database import Database
from hotlap.store.files.layout import mirror_folder, size_of

SENT_REFS = "refs/sent"


def needed_mirrors(database: Database) -> set[Path]:
    """A run's merge commit, or its working tree, cannot be fetched again."""
    identities = database.column("SELECT DISTINCT identity FROM runs JOIN plans ON run = id")
    return {mirror_folder(database.home, identity) for identity in identities}


def prune_sent_objects(database: Database, identity: str) -> int:
    """Gives the bytes that this freed. Those of a run that is just being sent are new, and stay."""
    folder = mirror_folder(database.home, identity)
    if not folder.exists():
        return 0
    query = "SELECT plan FROM plans JOIN runs ON run = id WHERE identity = ?"
    sources = (PLAN_FORMAT.unpack(plan).source for plan in database.column(query, identity))
    wanted = {sha for source in sources for sha in (source.sha, *source.more_refs.values())}
    before = size_of(folder)
    with contextlib.suppress(GitError):
        mirror = Mirror(folder)
        kept = set(mirror.git("for-each-ref", "--format=%(objectname)", SENT_REFS).split())
        for sha in mirror.known(wanted - kept):
            mirror.git("update-ref", f"{SENT_REFS}/{sha}", sha)
        for sha in kept - wanted:
            mirror.git("update-ref", "-d", f"{SENT_REFS}/{sha}")
        mirror.git("gc", "--quiet", "--prune=1.hour.ago")
    path = str(folder.relative_to(database.home))
    database.execute("UPDATE folders SET size = ? WHERE path = ?", after := size_of(folder), path)
    return max(0, before - after)
