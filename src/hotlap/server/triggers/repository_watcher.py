"""Watches one repository: deals with its deliveries, polls it, and fires its schedules."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Wakeup, in_daemon_thread
from hotlap.github.rest import FAILURES
from hotlap.planning.plan import RunPlan
from hotlap.server.disk_watcher import DiskWatcher
from hotlap.server.logins import Login
from hotlap.server.runs import Runs
from hotlap.server.triggers.missed_events import LOOK_SECONDS, MissedEvents
from hotlap.server.triggers.planner import PlannedRuns, Planner
from hotlap.server.triggers.schedules import fire_due
from hotlap.server.triggers.trigger_events import named_pull_requests
from hotlap.source.git import GitError
from hotlap.source.mirror import SIGNS_OF_DAMAGE, Unreachable, discard_if_damaged
from hotlap.source.payloads import text_at
from hotlap.store.database import is_damage
from hotlap.store.server.deliveries import Cursors, Delivery, Inbox
from hotlap.workflow.model import Workflow

_log = logging.getLogger(__name__)
_MAX_PAUSE_SECONDS = 60
_CATCH_UP_SECONDS = 3
_TRIES = 3  # after a fault that neither the remote, the disk nor the mirror explains
_OUTDATING = {
    "synchronize": "its pull request has newer commits",
    "closed": "its pull request was closed",
}
_ALSO_FROM_JOBS = ("workflow_dispatch", "repository_dispatch", "workflow_run")


class RepositoryWatcher:
    def __init__(self, planner: Planner, inbox: Inbox, runs: Runs, disk: DiskWatcher) -> None:
        self.planner = planner
        self.trouble = ""  # why the repository cannot be reached
        self.poll_soon = Wakeup()
        self.missed = MissedEvents(planner.repository, inbox, runs)
        self._repository = planner.repository
        self._name = planner.repository.name
        self._inbox = inbox
        self._runs = runs
        self._disk = disk
        self._database = runs.database
        self._call = runs.database.call
        self._fetching: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        await self._look()  # Deliveries need to know the default branch.
        async with asyncio.TaskGroup() as tasks:
            for loop in (self._deal_with_deliveries, self._keep_fresh, self._keep_schedules):
                tasks.create_task(loop())
            tasks.create_task(self.missed.keep_looking_at_pulls())

    async def catch_up(self) -> None:
        """Looks at the remote for someone who is waiting, and so not for long."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._refresh(), _CATCH_UP_SECONDS)
        if self._repository.poll:
            self.poll_soon.set()

    async def refs_for(self, plan: RunPlan, *, afresh: bool) -> dict[str, str]:
        """What a job of the run can fetch. A slow remote leaves it with what the mirror has."""
        mirror, named = self.planner.mirror, named_pull_requests(plan.github["event"])
        if afresh:
            if self._fetching is None or self._fetching.done():  # A matrix's jobs come together.
                self._fetching = asyncio.create_task(self._try_to_fetch(named))
            await asyncio.wait([self._fetching], timeout=_CATCH_UP_SECONDS)
        # A mirror that is fetched anew has at first only its branches and tags.
        return mirror.refs | ({} if mirror.is_missing else mirror.pulls.for_job(named))

    async def _try_to_fetch(self, pulls: set[int]) -> None:
        with contextlib.suppress(HotlapError, OSError):
            await in_daemon_thread(self.planner.mirror.fetch, await self._token(), pulls)

    async def plan(self, delivery: Delivery) -> PlannedRuns:
        if await self._is_from_a_job(delivery):
            return PlannedRuns(objections=["what a job's token does starts no workflow"])
        return await in_daemon_thread(self.planner.plan, delivery, await self._token())

    async def restore_mirror(self) -> None:
        if self.planner.mirror.is_missing:
            await in_daemon_thread(self.planner.mirror.fetch, await self._token())

    async def workflows(self) -> list[Workflow]:
        """Those of the default branch."""
        return await in_daemon_thread(self.planner.default_workflows)

    async def _deal_with_deliveries(self) -> None:
        while True:
            await self._deal_with(*await self._inbox.next(self._name))

    async def _deal_with(self, number: int, delivery: Delivery) -> None:
        """Only an outcome settles it. One that is given up can be delivered again."""
        pause, faults = 1, 0
        while faults < _TRIES:
            await self._disk.until_there_is_room()
            try:
                return await self._call(self._start, number, delivery, await self.plan(delivery))
            except Exception as error:
                if is_damage(error):
                    raise
                if await self._disk.look() or await self._mend_mirror(error):
                    continue
                if not isinstance(error, HotlapError | OSError):
                    _log.exception("delivery %d cannot be dealt with", number)
                    cause = "it met a bug in Hotlap"
                elif isinstance(error, Unreachable | GitError | OSError):
                    cause = str(error)
                else:
                    return await self._call(self._inbox.settle, number, str(error))
                faults += not isinstance(error, Unreachable)
            await self._call(self._inbox.explain, number, f"{cause}; trying again")
            await asyncio.sleep(pause := min(2 * pause, _MAX_PAUSE_SECONDS))
        return await self._call(self._inbox.give_up, number, f"{cause}; deliver it again")

    async def _mend_mirror(self, error: Exception) -> bool:
        """Whether the mirror was damaged. It is then removed, and will be fetched anew."""
        if not SIGNS_OF_DAMAGE.search(str(error).encode(errors="replace")):
            return False
        if is_gone := await in_daemon_thread(discard_if_damaged, self.planner.mirror.folder):
            _log.warning("%s: its mirror was damaged, and is fetched anew: %s", self._name, error)
        return is_gone

    def _start(self, number: int, delivery: Delivery, planned: PlannedRuns) -> None:
        with self._database.transaction():
            self._drop_outdated(delivery)
            started = [f"started run {self._runs.begin(plan)}" for plan in planned.plans]
            outcome = "; ".join([*started, *planned.objections])
            if outcome or delivery.event != "workflow_run":
                self._inbox.settle(number, outcome or f"no workflow runs on {delivery.event}")
            else:
                self._inbox.forget(number)  # Every run makes three, which would bury the rest.

    def _drop_outdated(self, delivery: Delivery) -> None:
        """Nobody should be asked to approve a pull request that has moved on, or been closed."""
        pull, action = delivery.payload.get("pull_request"), text_at(delivery.payload, "action")
        if delivery.event != "pull_request" or action not in _OUTDATING:
            return
        for run in self._runs.journal.unapproved(self._repository.identity):
            event = self._runs.journal.plan(run).github["event"]
            if text_at(event, "pull_request", "number") == text_at(pull, "number"):
                self._runs.cancel(run, _OUTDATING[action])

    async def _keep_fresh(self) -> None:
        while True:
            otherwise = _MAX_PAUSE_SECONDS if self.trouble else LOOK_SECONDS
            await self.poll_soon.wait(self._repository.poll or otherwise)
            await self._look()

    async def _look(self) -> None:
        began = time.time()
        if await self._refresh():
            try:
                await self.missed.look_at_refs(self.planner.mirror.refs, began)
            except FAILURES as error:
                self.trouble = f"cannot look for new pushes: {error}"

    async def _refresh(self) -> bool:
        try:
            await in_daemon_thread(self.planner.refresh, await self._token())
        except (HotlapError, OSError) as error:
            if self.trouble != str(error):
                _log.warning("%s: %s", self._name, error)
            self.trouble = str(error)
            if await self._mend_mirror(error):
                self.poll_soon.set()
            return False
        self.trouble = ""
        return True

    async def _keep_schedules(self) -> None:
        while True:
            try:
                await self._call(self._fire_due, await self.workflows())
            except (HotlapError, OSError) as error:  # The other repositories must go on.
                _log.warning("%s: cannot read its schedules: %s", self._name, error)
            await asyncio.sleep(60 - time.time() % 60)

    def _fire_due(self, workflows: list[Workflow]) -> None:
        cursors = Cursors(self._database, self._name, "schedule")
        with self._database.transaction():
            fire_due(self._name, workflows, cursors, self._inbox, datetime.now(UTC))

    async def _is_from_a_job(self, delivery: Delivery) -> bool:
        """As on GitHub, so that a workflow which pushes or comments does not start itself."""
        sender = text_at(delivery.payload, "sender", "login")
        if delivery.event in _ALSO_FROM_JOBS or not sender.endswith("[bot]"):
            return False
        return sender == await self._ask(lambda login: login.bot)

    async def _token(self) -> str:
        return await self._ask(lambda login: login.client.credentials.token())

    async def _ask(self, question: Callable[[Login], str]) -> str:
        """Empty without a login. While a login does not work, deliveries wait."""
        try:
            login = await self._call(self._runs.logins.of, self._repository)
            return await in_daemon_thread(question, login) if login else ""
        except HotlapError as error:
            raise Unreachable(str(error)) from None
