"""Reports results as commit statuses. Each waits in the database until the forge has taken it."""

import asyncio
import json
import logging
import sqlite3
import time
from collections import defaultdict

import httpx

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.planning.plan import RunPlan
from hotlap.server.settings import Repository, ServerSettings
from hotlap.server.vault import FORGE_TOKEN, Vault
from hotlap.store.database import Database

CONTEXT_PREFIX = "hotlap / "

_log = logging.getLogger(__name__)
_STATES = {"success": "success", "skipped": "success", "failure": "failure"}  # The rest are errors.
_MAX_DESCRIPTION = 140
_MAX_PAUSE_SECONDS = 300
_RATE_LIMIT_SECONDS = 60  # what GitHub asks for when it names no time


class StatusReporter:
    def __init__(self, database: Database, settings: ServerSettings, vault: Vault) -> None:
        self.troubles: dict[str, str] = {}  # why a repository's last status was not taken
        self._database = database
        self._settings = settings
        self._vault = vault
        self._changes: dict[str, asyncio.Event] = defaultdict(asyncio.Event)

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
                self._put(plan, event.run, None, *_result(event.conclusion, event.reason))
                self._close_jobs(event)
            case events.JobQueued() if repository.statuses == "jobs":
                self._put(plan, event.run, event.job, "pending", "In progress")
            case events.JobFinished() if repository.statuses == "jobs":
                self._put(plan, event.run, event.job, *_result(event.conclusion, event.reason))
        self._changes[repository.name].set()

    async def serve(self) -> None:
        async with httpx.AsyncClient(timeout=30) as client, asyncio.TaskGroup() as tasks:
            for repository in filter(_wants_statuses, self._settings.repositories):
                tasks.create_task(self._keep_sending(client, repository))

    def drop_unwanted(self) -> None:
        """The unsent ones of repositories that no longer get any."""
        wanted = [one.name for one in self._settings.repositories if _wants_statuses(one)]
        self._database.execute(
            "DELETE FROM statuses WHERE changed IS NOT NULL "
            "AND repository NOT IN (SELECT value FROM json_each(?))",
            json.dumps(wanted),
        )

    def _put(self, plan: RunPlan, run: int, job: int | None, state: str, description: str) -> None:
        """A newer state replaces one that is unsent, and an older run never overrules a newer."""
        query = "SELECT name FROM jobs WHERE run = ? AND number = ?"
        names = (plan.workflow.name, *[self._database.value(query, run, job)] * bool(job))
        context = f"{CONTEXT_PREFIX}{' / '.join(names)[:200]} ({plan.github['event_name']})"
        link = f"/runs/{run}" + f"/jobs/{job}" * bool(job)
        self._database.execute(
            "INSERT INTO statuses VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE "
            "SET run = ?4, state = ?5, description = ?6, link = ?7, changed = ?8 WHERE run <= ?4",
            *(plan.source.name, plan.status_sha, context, run, state, description, link),
            time.time(),
        )

    def _close_jobs(self, ended: events.RunFinished) -> None:
        self._database.execute(
            "UPDATE statuses SET state = ?, description = ?, changed = ? "
            "WHERE run = ? AND state = 'pending'",
            *(*_result(ended.conclusion, ended.reason), time.time(), ended.run),
        )

    async def _keep_sending(self, client: httpx.AsyncClient, repository: Repository) -> None:
        """One at a time, as GitHub asks."""
        query = (
            "SELECT * FROM statuses WHERE repository = ? AND changed IS NOT NULL "
            "ORDER BY changed LIMIT ?"
        )
        name, failures = repository.name, 0
        while True:
            self._changes[name].clear()
            if not (rows := self._database.rows(query, name, failures + 1)):
                await self._changes[name].wait()
                continue
            try:
                # After a failure the next has its turn, in case the fault lies with that one.
                pause = await self._send(client, repository, rows[failures % len(rows)])
                self.troubles[name], failures = "", 0
            except (httpx.HTTPError, HotlapError) as error:
                pause = min(2 ** min(failures, 16), _MAX_PAUSE_SECONDS)
                failures += 1
                self.troubles[name] = f"a status is not sent yet: {str(error) or repr(error)}"
                _log.warning("%s: %s", name, self.troubles[name])
            await asyncio.sleep(pause)

    async def _send(
        self, client: httpx.AsyncClient, repository: Repository, status: sqlite3.Row
    ) -> float:
        """How long to wait before the next."""
        if not (token := self._vault.get(repository.name, FORGE_TOKEN)):
            raise HotlapError(f"it has no secret {FORGE_TOKEN}; set it with `hotlap secret set`")
        answer = await client.post(
            f"{repository.api_url}/repos/{repository.name}/statuses/{status['sha']}",
            headers={"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"},
            json={
                "state": status["state"],
                "context": _storable(status["context"]),
                "description": _storable(status["description"])[:_MAX_DESCRIPTION],
                "target_url": self._settings.url + status["link"],
            },
        )
        pause = rate_limit_pause(answer)
        if answer.status_code in (400, 422):  # It will never be taken, and must not hold others up.
            _log.warning("%s: a status was refused: %s", repository.name, answer.text[:300])
        elif not answer.is_success:
            if pause:
                return pause
            said = f"the forge answered {answer.status_code} {answer.reason_phrase}"
            hint = f"; check that {FORGE_TOKEN} may write statuses" * answer.is_client_error
            raise HotlapError(said + hint)
        self._database.execute(
            "UPDATE statuses SET changed = NULL "
            "WHERE repository = ? AND sha = ? AND context = ? AND changed = ?",
            *(status[key] for key in ("repository", "sha", "context", "changed")),
        )
        return pause


def rate_limit_pause(answer: httpx.Response) -> float:
    headers = answer.headers
    if headers.get("retry-after", "").isdecimal():
        return max(1, int(headers["retry-after"]))
    if headers.get("x-ratelimit-remaining") == "0":
        reset = headers.get("x-ratelimit-reset", "")
        return max(1, int(reset) - time.time()) if reset.isdecimal() else _RATE_LIMIT_SECONDS
    is_limited = answer.status_code == 429 or (answer.is_error and "rate limit" in answer.text)
    return _RATE_LIMIT_SECONDS * is_limited


def _wants_statuses(repository: Repository) -> bool:
    return repository.forge != "git" and repository.statuses != "none"


def _result(conclusion: str, reason: str) -> tuple[str, str]:
    return _STATES.get(conclusion, "error"), conclusion.capitalize() + f": {reason}" * bool(reason)


def _storable(text: str) -> str:
    """GitHub refuses characters that take four bytes, such as emoji."""
    return " ".join("".join(one for one in text if ord(one) < 0x10000).split())
