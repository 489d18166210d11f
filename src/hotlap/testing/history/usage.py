"""Where `hotlap test --affected` finds what was learnt, and leaves what it learns."""

from collections.abc import Mapping
from functools import cached_property

import msgspec

from hotlap.checks.local_reports import local_origin, runs_for_default_branch
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import ACTION_VARIABLE, job_folder, leave_report, read_input
from hotlap.source.working_tree import WorkingTree
from hotlap.store.reports import ReportOrigin, local_history
from hotlap.store.tests.usage import KnownUsage, UsageReport, add_usage, known_usage

_KIND = "usage"


class UsageHistory:
    def __init__(self, env: Mapping[str, str], tree: WorkingTree) -> None:
        self._env, self._tree = env, tree

    @cached_property
    def _origin(self) -> ReportOrigin:
        """As it was before the tests. What they learn holds its own files' digests."""
        return local_origin(self._env, tree=self._tree)

    def read(self) -> KnownUsage:
        """What cannot be read is not known, and so every test runs."""
        try:
            if folder := job_folder(self._env):
                known = msgspec.msgpack.decode(read_input(folder, _KIND) or b"", type=KnownUsage)
                if ACTION_VARIABLE not in self._env:  # Only the runner knows what is committed.
                    return known
            else:
                with local_history() as database:
                    known = known_usage(database, self._origin)
        except (HotlapError, OSError, msgspec.DecodeError):
            known = KnownUsage(is_default_branch=False, reports=[])
        is_default_branch = known.is_default_branch or runs_for_default_branch(self._env)
        return KnownUsage(is_default_branch, known.reports)

    def save(self, usage: UsageReport) -> str:
        """Gives a warning if history will not have it."""
        if folder := job_folder(self._env):
            return leave_report(folder, _KIND, msgspec.json.encode(usage))
        try:
            with local_history() as database:
                add_usage(database, self._origin, usage)
        except HotlapError as error:
            return f"history will not have what was learnt: {error}"
        return ""
