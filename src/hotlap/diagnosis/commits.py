"""What git knows of the way from one run's source to another's."""

import os
from pathlib import Path

from hotlap.diagnosis.model import Commit, SourceChange
from hotlap.source.git import git, null_separated
from hotlap.store.files.layout import snapshot_folder
from hotlap.store.records import RunRecord

_MAX_LISTED = 20


def source_change(
    home: Path, before: RunRecord, now: RunRecord, repository: Path | None
) -> SourceChange | None:
    """A run's kept snapshot has its uncommitted changes, and borrows the rest from its clone."""
    if before.sha == now.sha:
        return None
    snapshots = [snapshot_folder(home, run.id) for run in (now, before)]
    kept = [snapshot for snapshot in snapshots if snapshot.is_dir()]
    if not kept and not repository:
        return SourceChange(before.sha, now.sha)
    objects = os.pathsep.join(str(snapshot / "objects") for snapshot in kept)
    env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": objects} | ({} if repository else {"GIT_DIR": "."})

    def ask(*arguments: str) -> list[str]:
        output = git(repository or kept[0], *arguments, "--", env=env, check=False)
        return null_separated(os.fsencode(output).decode(errors="replace"))

    log = ask("log", "-z", "--no-show-signature", "--format=%H %s", f"{before.sha}..{now.sha}")
    commits = [Commit(*entry.split(" ", 1)) for entry in log[:_MAX_LISTED]]
    files = ask("diff-tree", "-z", "-r", "--name-only", before.sha, now.sha)
    return SourceChange(before.sha, now.sha, commits, len(log), files[:_MAX_LISTED], len(files))
