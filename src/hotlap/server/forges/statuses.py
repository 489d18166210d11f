"""Reports results as commit statuses, and tries again until the forge has taken each."""

import asyncio
import logging
import time

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Wakeup, in_daemon_thread
from hotlap.github.rest import FixedToken, GitHubError, RestClient
from hotlap.planning.plan import RunPlan
from hotlap.server.settings import Repository, ServerSettings
from hotlap.server.vault import FORGE_TOKEN, Vault
from hotlap.store.database import Database
from hotlap.store.history import job_name
from hotlap.store.server import statuses as table
from hotlap.store.server.statuses import CommitStatus

CONTEXT_PREFIX = "hotlap / "

_log = logging.getLogger(__name__)
_STATES = {"success": "success", "skipped": "success", "failure": "failure"}  # The rest are errors.
_MAX_DESCRIPTION = 140
_MAX_PAUSE_SECONDS = 300


class StatusReporter:
    def __init__(self, database: Database, settings: ServerSettings, vault: Vault) -> None:
        self.troubles: dict[str, str] = {}  # why a repository's last status was not taken
        self._database = database
        self._settings = settings
        self._vault = vault
        self._clients: dict[tuple[str, str], RestClient] = {}
        self._changes: dict[str, Wakeup] = {one.name: Wakeup() for one in settings.repositories}

    def __call__(self, plan: RunPlan, event: events.RunEvent) -> None:
        repository = self._settings.repository_at(plan.source.identity)
        if not (repository and _wants_statuses(repository) and plan.status_sha):
            return
        match event:
            case events.RunStarted():
                self._put(plan, event.run, None, "pending", "In progress")
            case events.RunWaiting():
                self._put(plan, event.run, None, "pending", event.reason)
            case events.RunFinished():
                result = _result(event.conclusion, event.reason)
                self._put(plan, event.run, None, *result)
                table.close_pending(self._database, event.run, *result)
            case events.JobQueued() if repository.statuses == "jobs":
                self._put(plan, event.run, event.job, "pending", "In progress")
            case events.JobFinished() if repository.statuses == "jobs":
                self._put(plan, event.run, event.job, *_result(event.conclusion, event.reason))
        self._changes[repository.name].set()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for repository in filter(_wants_statuses, self._settings.repositories):
                tasks.create_task(self._keep_sending(repository))

    def drop_unwanted(self) -> None:
        """The unsent ones of repositories that no longer get any."""
        wanted = [one.name for one in self._settings.repositories if _wants_statuses(one)]
        table.drop_unsent_of_others(self._database, wanted)

    def _put(self, plan: RunPlan, run: int, job: int | None, state: str, description: str) -> None:
        name, link = plan.workflow.name, f"/runs/{run}"
        if job:
            name, link = f"{name} / {job_name(self._database, run, job)}", f"{link}/jobs/{job}"
        context = f"{CONTEXT_PREFIX}{name[:200]} ({plan.github['event_name']})"
        about = (plan.source.name, plan.status_sha, context, run)
        status = CommitStatus(*about, state, description, link, time.time())
        table.put_status(self._database, status)

    async def _keep_sending(self, repository: Repository) -> None:
        """One at a time, as GitHub asks."""
        database, name, failures = self._database, repository.name, 0
        while True:
            if not (rows := await database.call(table.oldest_unsent, database, name, failures + 1)):
                await self._changes[name].wait()
                continue
            try:
                # After a failure the next has its turn, in case the fault lies with that one.
                await self._send(repository, rows[failures % len(rows)])
                self.troubles[name], failures = "", 0
            except HotlapError as error:
                pause = min(2 ** min(failures, 16), _MAX_PAUSE_SECONDS)
                failures += 1
                self.troubles[name] = f"a status is not sent yet: {error}"
                _log.warning("%s: %s", name, self.troubles[name])
                await asyncio.sleep(pause)

    async def _send(self, repository: Repository, status: CommitStatus) -> None:
        if not (token := await self._database.call(self._vault.get, repository.name, FORGE_TOKEN)):
            raise HotlapError(f"it has no secret {FORGE_TOKEN}; set it with `hotlap secret set`")
        interval = 1 if repository.forge == "github" else 0
        client = RestClient(repository.api_url, FixedToken(token), write_interval=interval)
        client = self._clients.setdefault((repository.api_url, token), client)
        body = {
            "state": status.state,
            "context": _storable(status.context),
            "description": _storable(status.description)[:_MAX_DESCRIPTION],
            "target_url": self._settings.url + status.link,
        }
        try:
            await in_daemon_thread(
                client.post, f"/repos/{repository.name}/statuses/{status.sha}", body
            )
        except GitHubError as error:
            if error.is_transient:
                raise
            if error.status not in (400, 422):
                raise HotlapError(f"{error}; check that {FORGE_TOKEN} may write statuses") from None
            # It will never be taken, and must not hold others up.
            _log.warning("%s: a status was refused: %s", repository.name, error)
        await self._database.call(table.mark_sent, self._database, status)


def _wants_statuses(repository: Repository) -> bool:
    return repository.forge != "git" and repository.statuses != "none"


def _result(conclusion: str, reason: str) -> tuple[str, str]:
    description = conclusion.capitalize() + (f": {reason}" if reason else "")
    return _STATES.get(conclusion, "error"), description


def _storable(text: str) -> str:
    """GitHub refuses characters that take four bytes, such as emoji."""
    return " ".join("".join(one for one in text if ord(one) < 0x10000).split())
