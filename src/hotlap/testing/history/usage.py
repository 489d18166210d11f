"""Where `hotlap test --affected` finds what was learnt, and leaves what it learns."""

from collections.abc import Mapping

import msgspec

from hotlap.checks.local_reports import local_origin, runs_for_default_branch
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import ACTION_VARIABLE, job_folder, leave_report, read_input
from hotlap.store.reports import local_history
from hotlap.store.tests.usage import KnownUsage, UsageReport, add_usage, known_usage

_KIND = "usage"


def past_usage(env: Mapping[str, str]) -> KnownUsage:
    """What cannot be read is not known, and so every test runs."""
    try:
        if folder := job_folder(env):
            known = msgspec.msgpack.decode(read_input(folder, _KIND) or b"", type=KnownUsage)
            if ACTION_VARIABLE not in env:  # Only the runner knows if the work is committed.
                return known
        else:
            with local_history() as database:
                known = known_usage(database, local_origin(env))
    except (HotlapError, OSError, msgspec.DecodeError):
        known = KnownUsage(is_default_branch=False, reports=[])
    return KnownUsage(known.is_default_branch or runs_for_default_branch(env), known.reports)


def save_usage(usage: UsageReport, env: Mapping[str, str]) -> str:
    """Gives a warning if history will not have it."""
    if folder := job_folder(env):
        return leave_report(folder, _KIND, msgspec.json.encode(usage))
    try:
        with local_history() as database:
            add_usage(database, local_origin(env), usage)
    except HotlapError as error:
        return f"history will not have what was learnt: {error}"
    return ""
