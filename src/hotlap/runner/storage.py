"""What a runner needs from wherever its run's caches, artifacts and reports are kept."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from hotlap.events import Artifact

MAX_RETENTION_DAYS = 90


class Storage(Protocol):
    """Files that are handed in are complete, and are moved. Those handed out are the caller's."""

    async def find_cache(self, version: str, keys: Sequence[str], into: Path | None) -> str | None:
        """The key that matched. Its archive is put at `into`, if that is given."""

    async def add_cache(self, version: str, key: str, archive: Path) -> bool:
        """False if the key is taken."""

    async def artifacts(self, run: int | None = None) -> list[Artifact]:
        """Those of this run, or of another run of the same repository."""

    async def fetch_artifact(self, artifact: Artifact, into: Path, run: int | None = None) -> None:
        """Puts the artifact's file at `into`."""

    async def add_artifact(
        self, name: str, file: Path, *, zipped: bool, days: float
    ) -> Artifact | None:
        """None if the name is taken."""

    async def delete_artifact(self, artifact: Artifact) -> None: ...

    async def fetch_inputs(self, folder: Path) -> None:
        """Copies into `folder` what the run knows of history. Every job gets the same files."""

    async def collect_reports(
        self, job: int, job_dir: Path, mask: Callable[[str], str], note: Callable[[str], None]
    ) -> None:
        """Keeps what Hotlap's commands left in `job_dir`. Workflows never see it as artifacts."""
