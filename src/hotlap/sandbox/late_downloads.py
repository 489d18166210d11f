"""Download caches for a sandbox that is built before it is known whose job will run in it."""

import asyncio
import itertools

from msgspec import structs

from hotlap.common.deadlines import QUESTION_SECONDS, errors_within
from hotlap.common.errors import HotlapError
from hotlap.sandbox.downloads import DOWNLOADS, local_wheels
from hotlap.sandbox.inside.paths import is_within, translate
from hotlap.sandbox.mounts import Sandbox
from hotlap.sandbox.target import inside_arguments, own_python


def with_read_only_downloads(sandbox: Sandbox) -> Sandbox:
    """They only hold the places at which `share_downloads` puts the job's own."""
    caches = _caches(sandbox)
    mounts = (
        one._replace(kind="show") if one.kind == "share" and one.path in caches else one
        for one in sandbox.mounts
    )
    return structs.replace(sandbox, mounts=tuple(mounts))


async def share_downloads(planned: Sandbox, supervisor: int) -> None:
    """Gives that supervisor's sandbox the download caches that are planned for another."""
    hidden = dict.fromkeys(local_wheels(planned.downloads), "")
    paths = itertools.chain.from_iterable((_caches(planned) | hidden).items())
    process = await asyncio.create_subprocess_exec(
        *(own_python(), *inside_arguments("late_shares"), str(supervisor), *paths),
        stderr=asyncio.subprocess.PIPE,
        env={},  # It enters the job's namespaces.
    )
    cause = await errors_within(QUESTION_SECONDS, process, "mounting the download caches")
    if process.returncode:
        raise HotlapError(f"cannot give the job its download caches ({cause})")


def _caches(sandbox: Sandbox) -> dict[str, str]:
    """Where the machine has each, by the path at which jobs see it. The outermost is first."""
    top = {DOWNLOADS: sandbox.downloads}
    sources = {one.path: translate(one.source, top) or one.source for one in sandbox.mounts}
    return top | {path: real for path, real in sources.items() if is_within(real, top[DOWNLOADS])}
