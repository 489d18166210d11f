"""Reports results as statuses or check runs, and tries again until the forge has taken each."""

import asyncio
import logging

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Wakeup, in_daemon_thread
from hotlap.github.rest import FAILURES, GitHubError, RestClient
from hotlap.planning.plan import RunPlan
from hotlap.server.forges.check_runs import check_output, send_check_run
from hotlap.server.logins import Login, Logins
from hotlap.server.settings import Repository, ServerSettings
from hotlap.server.vault import FORGE_TOKEN
from hotlap.store.database import Database
from hotlap.store.history import job_name
from hotlap.store.server import statuses as table
from hotlap.store.server.statuses import UNFINISHED, CommitStatus, ResultState, StatusName

CONTEXT_PREFIX = "hotlap / "

_log = logging.getLogger(__name__)
_STATES = {  # The rest are errors.
    **dict.fromkeys(UNFINISHED, "pending"),
    "success": "success",
    "skipped": "success",
    "failure": "failure",
}
# A merge queue requires the same names of a pull request and of its merge group.
_MERGING_EVENTS = ("pull_request", "pull_request_target", "merge_group")
_MERGING = " (merge)"
_MAX_DESCRIPTION = 140
_MAX_PAUSE_SECONDS = 300


class StatusReporter:
    def __init__(self, database: Database, settings: ServerSettings, logins: Logins) -> None:
        self.troubles: dict[str, str] = {}  # why a repository's last status was not taken
        self._database = database
        self._settings = settings
        self._logins = logins
        self._changes: dict[str, Wakeup] = {one.name: Wakeup() for one in settings.repositories}

    def __call__(self, plan: RunPlan, event: events.RunEvent) -> None:
        repository = self._settings.repository_at(plan.source.identity)
        if not (repository and _wants_statuses(repository) and plan.status_sha):
            return
        match event:
            case events.RunStarted():
                self._put(plan, event.run, 0, "running", "In progress")
            case events.RunWaiting():
                self._put(plan, event.run, 0, "waiting", event.reason)
            case events.RunFinished():
                table.finish_results(self._database, event.run, *_result(event))
            case events.JobQueued():
                if event.job == 1:  # The run waits no longer.
                    self._put(plan, event.run, 0, "running", "In progress")
                if repository.statuses == "jobs":
                    self._put(plan, event.run, event.job, "running", "In progress")
            case events.JobFinished() if repository.statuses == "jobs":
                self._put(plan, event.run, event.job, *_result(event))
        self._changes[repository.name].set()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for repository in filter(_wants_statuses, self._settings.repositories):
                tasks.create_task(self._keep_sending(repository))

    def drop_unwanted(self) -> None:
        """The unsent ones of repositories that no longer get any."""
        wanted = [one.name for one in self._settings.repositories if _wants_statuses(one)]
        table.drop_unsent_of_others(self._database, wanted)

    def _put(self, plan: RunPlan, run: int, job: int, state: ResultState, description: str) -> None:
        title, event = plan.workflow.name, plan.github["event_name"]
        if job:
            title = f"{title} / {job_name(self._database, run, job)}"
        endings = [f" ({event})"]
        if event in _MERGING_EVENTS and "merge_group" in plan.workflow.triggers:
            endings.append(_MERGING)
        for ending in endings:
            context = _storable(f"{CONTEXT_PREFIX}{title[:200]}{ending}")
            name = StatusName(plan.source.name, plan.status_sha, context)
            table.put_result(self._database, name, run, job, state, description)

    async def _keep_sending(self, repository: Repository) -> None:
        """One at a time, as GitHub asks."""
        database, name, failures = self._database, repository.name, 0
        while True:
            # After a failure the next has its turn, in case the fault lies with that one.
            if not (status := await database.call(table.oldest_unsent, database, name, failures)):
                await self._changes[name].wait()
                continue
            try:
                login = await database.call(self._logins.of, repository)
                check_run = await in_daemon_thread(self._send, login, repository, status)
                await database.call(table.mark_sent, database, status, check_run)
                self.troubles[name], failures = "", 0
            except FAILURES as error:
                asked = error.pause if isinstance(error, GitHubError) else 0
                pause = asked or min(2 ** min(failures, 16), _MAX_PAUSE_SECONDS)
                failures += 1
                self.troubles[name] = f"a status is not sent yet: {error}"
                _log.warning("%s: %s", name, self.troubles[name])
                await asyncio.sleep(pause)

    def _send(
        self, login: Login | None, repository: Repository, status: CommitStatus
    ) -> int | None:
        """Gives the id of the check run that is now open."""
        if login is None:
            raise HotlapError(f"it has no secret {FORGE_TOKEN}; set it with `hotlap secret set`")
        try:
            if login.app is None:
                _send_status(login.client, status, self._settings.url)
                return None
            # Under one name only, or the diff would show each several times.
            annotates = bool(status.shown.job) == (repository.statuses == "jobs")
            annotates &= not status.name.context.endswith(_MERGING)
            output = check_output(self._database, self._settings, status.shown, annotates=annotates)
            return send_check_run(login.client, status, output, self._settings.url)
        except GitHubError as error:
            if error.status in (400, 422):  # It will never be taken, and must not hold others up.
                _log.warning("%s: a status was refused: %s", repository.name, error)
                return None
            if error.is_transient or login.app:
                raise
            raise HotlapError(f"{error}; check that {FORGE_TOKEN} may write statuses") from None


def _send_status(client: RestClient, status: CommitStatus, url: str) -> None:
    result = status.shown
    body = {
        "state": _STATES.get(result.state, "error"),
        "context": _storable(status.name.context),
        "description": _storable(result.description)[:_MAX_DESCRIPTION],
        "target_url": url + result.link,
    }
    client.post(f"/repos/{status.name.repository}/statuses/{status.name.sha}", body)


def _wants_statuses(repository: Repository) -> bool:
    return repository.forge != "git" and repository.statuses != "none"


def _result(event: events.RunFinished | events.JobFinished) -> tuple[events.Conclusion, str]:
    reason = f": {event.reason}" if event.reason else ""
    return event.conclusion, event.conclusion.capitalize() + reason


def _storable(text: str) -> str:
    """GitHub refuses characters that take four bytes, such as emoji."""
    return " ".join("".join(one for one in text if ord(one) < 0x10000).split())
