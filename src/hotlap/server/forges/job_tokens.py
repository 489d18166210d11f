"""Gives each job an installation token within its `permissions`, and revokes it afterwards."""

import asyncio
import logging
from collections.abc import Mapping

from msgspec import structs

from hotlap import events
from hotlap.common.errors import HotlapError
from hotlap.common.tasks import Wakeup, in_daemon_thread
from hotlap.github.app import GitHubApp, InstallationToken, revoke_token
from hotlap.github.rest import GitHubError
from hotlap.planning.plan import RunPlan
from hotlap.server.runs import Runs
from hotlap.server.settings import Repository
from hotlap.store.server import job_tokens as table
from hotlap.worker.job_request import JobRequest
from hotlap.workflow.schema import PERMISSION_LEVELS

_log = logging.getLogger(__name__)
_PURPOSE = "a job's token"
_DEFAULTS = {  # GitHub's two
    "read": {"contents": "read", "packages": "read"},
    "write": dict.fromkeys(PERMISSION_LEVELS, "write"),
}
_LEVELS = ("none", "read", "write", "admin")
_PAUSES = (1, 2, 4, 8)  # seconds between tries, while GitHub does not answer
_SWEEP_SECONDS = 10  # No event tells of a lost attempt.


class JobTokens:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._database = runs.database
        self._changes = Wakeup()

    def __call__(self, plan: RunPlan, event: events.RunEvent) -> None:
        if isinstance(event, events.JobFinished):
            self._changes.set()

    async def add_to(
        self, request: JobRequest, plan: RunPlan, repository: Repository
    ) -> JobRequest:
        """Unchanged, unless the repository has a GitHub App."""
        login = await self._database.call(self._runs.logins.of, repository)
        if not (login and login.app):
            return request
        named = request.spec.permissions
        wanted = _DEFAULTS[repository.default_permissions] if named is None else named
        if not plan.gets_secrets:
            wanted = {scope: _lower(level, "read") for scope, level in wanted.items()}
        token, lacking = await _create(login.app, repository, wanted)
        await self._database.call(self._keep, request.attempt, repository.api_url, token)
        if lacking and named and len(named) < len(PERMISSION_LEVELS):  # Nobody needs them all.
            text = f"its token lacks {', '.join(lacking)}, which the GitHub App does not have"
            await self._database.call(
                self._runs.emit, events.Noted(request.run, request.spec.number, text)
            )
        return structs.replace(request, secrets=request.secrets | {"GITHUB_TOKEN": token.value})

    async def serve(self) -> None:
        database = self._database
        while True:
            for spent in await database.call(table.spent_tokens, database):
                try:
                    token = self._runs.vault.unseal(spent.sealed, _PURPOSE).decode()
                    await in_daemon_thread(revoke_token, spent.api_url, token)
                except HotlapError as error:
                    _log.warning("a job's token is not revoked yet: %s", error)
                else:
                    await database.call(table.drop_token, database, spent.id)
            await self._changes.wait(_SWEEP_SECONDS)

    def _keep(self, attempt: int, api_url: str, token: InstallationToken) -> None:
        sealed = self._runs.vault.seal(token.value.encode(), _PURPOSE)
        table.put_token(self._database, attempt, api_url, sealed, token.expires)


async def _create(
    app: GitHubApp, repository: Repository, wanted: Mapping[str, str]
) -> tuple[InstallationToken, list[str]]:
    pauses = iter(_PAUSES)
    while True:
        try:
            return await in_daemon_thread(_limited_token, app, repository.name, wanted)
        except GitHubError as error:
            if not error.is_transient or (pause := next(pauses, None)) is None:
                raise HotlapError(f"GitHub gave the job no token: {error}") from None
            await asyncio.sleep(pause)


def _limited_token(
    app: GitHubApp, repository: str, wanted: Mapping[str, str]
) -> tuple[InstallationToken, list[str]]:
    """With the permissions that it lacks. GitHub gives no token that asks for one of those."""
    installation = app.installation(repository)
    granted, lacking = {"metadata": "read"}, []  # With none named, it would have them all.
    for scope, level in wanted.items():
        name = scope.replace("-", "_")
        if (given := _lower(level, installation.permissions.get(name, "none"))) != "none":
            granted[name] = given
        if given != level:
            lacking.append(f"{scope}: {level}")
    return app.create_token(installation.id, [repository.partition("/")[2]], granted), lacking


def _lower(*levels: str) -> str:
    return min(levels, key=_LEVELS.index)
