"""Applies a patch to the user's working tree, wholly or not at all."""

import tempfile
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.source.git import GitError, git, null_separated


def apply_patch(root: Path, patch: bytes) -> list[str]:
    """The files that it changed: none if they already were as it would leave them."""
    with tempfile.NamedTemporaryFile(suffix=".patch") as file:
        file.write(patch)
        file.flush()

        def apply(*options: str) -> str:
            return git(root, "apply", "--whitespace=nowarn", *options, file.name)

        try:
            apply()
        except GitError as error:
            try:
                apply("--reverse", "--check")
            except GitError:
                problem = "the job's changes do not fit your files as they are now"
                fix = "nothing was changed; `hotlap rerun --from-step` makes them anew"
                raise HotlapError(f"{problem}, so {fix}\n{error.cause}") from None
            return []
        return [entry.split("\t", 2)[2] for entry in null_separated(apply("--numstat", "-z"))]
