"""Delivers the pushes and pull requests that no webhook has told of, once each.

A cursor holds what the last look saw. Between looks, each webhook leaves a mark that it was heard,
and each event that was delivered in its place leaves one for the webhook that may still come.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping

from msgspec import structs

from hotlap.common.tasks import Wakeup, in_daemon_thread
from hotlap.github.rest import FAILURES
from hotlap.server.logins import Login
from hotlap.server.runs import Runs
from hotlap.server.settings import Repository
from hotlap.server.triggers import changes
from hotlap.server.triggers.changes import CREATED, DELETED, LAST_LOOK, RemoteChange
from hotlap.server.vault import WEBHOOK_SECRET
from hotlap.source.change import NO_COMMIT
from hotlap.source.payloads import Payload
from hotlap.store.database import Database
from hotlap.store.server.deliveries import Cursors, Delivery, Inbox

LOOK_SECONDS = 15 * 60  # where webhooks bring the news

_GRACE_SECONDS = 60  # for a webhook that is on its way, and says more than a look can
_REDELIVERY_SECONDS = 3 * 24 * 60 * 60  # GitHub's
_POLL_SECONDS = 60  # However often git is polled, the API's rate limit must last.
_MAX_TAGS = 3  # GitHub sends no events when more are pushed at once.


class MissedEvents:
    def __init__(self, repository: Repository, inbox: Inbox, runs: Runs) -> None:
        self.trouble = ""  # why its pull requests cannot be listed
        self._repository = repository
        self._runs = runs
        self._call = runs.database.call
        self._refs = _Ledger(runs.database, inbox, repository.name, "ref")
        self._pulls = _Ledger(runs.database, inbox, repository.name, "pull")
        self._webhook_came = Wakeup()

    def hear(self, event: str, payload: Payload) -> bool:
        """For the database's thread. False if the webhook's event has been delivered without it."""
        self._webhook_came.set()
        told = changes.told_of(event, payload)
        return not told or (self._pulls if event == "pull_request" else self._refs).hear(*told)

    async def look_at_refs(self, refs: Mapping[str, str], seen_at: float) -> None:
        """`refs` are the remote's, no older than `seen_at`."""
        repository, ledger = self._repository, self._refs
        found = changes.ref_changes(*await self._call(ledger.states), refs)
        found = await self._call(ledger.unheard, found)
        if not (repository.poll or (repository.catch_up and await self._has_webhook())):
            found = _silenced(found, found)
        if ledger.has_looked and not repository.poll:
            await _allow_for_webhooks(found)
            found = _without_bulk_tags(await self._call(ledger.unheard, found))
        login = await self._call(self._runs.logins.of, repository)
        for ref, change in found.items() if repository.forge == "github" else ():
            if login and change.deliveries and ref.startswith("refs/heads/"):
                found[ref] = await in_daemon_thread(self._with_sender, login, ref, change)
        await self._call(ledger.settle, found, seen_at)

    async def keep_looking_at_pulls(self) -> None:
        while True:
            try:
                pause, self.trouble = await self._look_at_pulls(), ""
            except FAILURES as error:
                pause, self.trouble = (
                    _POLL_SECONDS,
                    f"cannot look for missed pull requests: {error}",
                )
            # By its first webhook a new repository has its secrets, and the first look is due.
            is_new = not (self._pulls.has_looked or self.trouble)
            await (self._webhook_came.wait(pause) if is_new else asyncio.sleep(pause))

    async def _look_at_pulls(self) -> float:
        """Gives the seconds until the next look."""
        repository, ledger = self._repository, self._pulls
        login = await self._call(self._runs.logins.of, repository)
        has_webhook = await self._has_webhook()
        is_wanted = repository.catch_up and (has_webhook or repository.poll)
        if not (is_wanted and login and repository.forge != "git"):
            await self._call(ledger.clear)
            return _POLL_SECONDS
        states, seen_at = await self._call(ledger.states), time.time()
        found = await in_daemon_thread(changes.pull_request_changes, *states, login, repository)
        if ledger.has_looked and has_webhook:
            await _allow_for_webhooks(await self._call(ledger.unheard, found))
        await self._call(ledger.settle, found, seen_at)
        return LOOK_SECONDS if has_webhook else max(repository.poll, _POLL_SECONDS)

    async def _has_webhook(self) -> bool:
        return bool(await self._call(self._runs.vault.get, self._repository.name, WEBHOOK_SECRET))

    def _with_sender(self, login: Login, ref: str, change: RemoteChange) -> RemoteChange:
        name, sha = self._repository.name, change.cursor or NO_COMMIT
        if not (sender := changes.pusher_of(login.client, name, ref, sha)):
            return change
        deliveries = {
            state: structs.replace(one, payload=one.payload | {"sender": sender})
            for state, one in change.deliveries.items()
        }
        return change._replace(deliveries=deliveries)


async def _allow_for_webhooks(found: Mapping[str, RemoteChange]) -> None:
    if any(change.deliveries for change in found.values()):
        await asyncio.sleep(_GRACE_SECONDS)


def _without_bulk_tags(found: dict[str, RemoteChange]) -> dict[str, RemoteChange]:
    tags = [ref for ref, one in found.items() if one.deliveries and ref.startswith("refs/tags/")]
    return _silenced(found, tags) if len(tags) > _MAX_TAGS else found


def _silenced(found: dict[str, RemoteChange], subjects: Iterable[str]) -> dict[str, RemoteChange]:
    """Their cursors move, and nothing is delivered."""
    return found | {subject: found[subject]._replace(deliveries={}) for subject in subjects}


class _Ledger:
    """The cursors and marks of refs, or of pull requests. For the database's thread."""

    def __init__(self, database: Database, inbox: Inbox, repository: str, kind: str) -> None:
        self.has_looked = False  # since the server was started
        self._cursors = Cursors(database, repository, kind)
        # Each mark is named "SUBJECT STATE", and holds the time.
        self._heard = Cursors(database, repository, f"{kind} heard")
        self._missed = Cursors(database, repository, f"{kind} missed")
        self._database = database
        self._inbox = inbox
        self._repository = repository

    def states(self) -> tuple[dict[str, str], dict[str, str]]:
        """Those of the last look, and the latest that webhooks have told of."""
        heard = self._heard.all()
        marks = (mark.partition(" ") for mark in sorted(heard, key=heard.__getitem__))
        latest = {subject: state for subject, _, state in marks if state not in (CREATED, DELETED)}
        return self._cursors.all(), latest

    def hear(self, subject: str, state: str) -> bool:
        mark, missed = f"{subject} {state}", self._missed.all()
        self._heard.put(mark, time.time())
        # Once it has moved on, coming back to a state that was missed is news.
        for done in [mark] if mark in missed else _of(subject, missed):
            self._missed.drop(done)
        return mark not in missed

    def unheard(self, found: Mapping[str, RemoteChange]) -> dict[str, RemoteChange]:
        """The first look starts nothing."""
        heard, is_first = self._heard.all(), LAST_LOOK not in self._cursors.all()

        def news(subject: str, change: RemoteChange) -> dict[str, Delivery]:
            told = change.deliveries.items()
            return {state: one for state, one in told if f"{subject} {state}" not in heard}

        return {
            subject: change._replace(deliveries={} if is_first else news(subject, change))
            for subject, change in found.items()
        }

    def settle(self, found: Mapping[str, RemoteChange], seen_at: float) -> None:
        with self._database.transaction():
            heard, now = self._heard.all(), time.time()
            since = {mark.partition(" ")[0] for mark, moment in heard.items() if moment > seen_at}
            for subject, change in self.unheard(found).items():
                if change.deliveries and subject in since:
                    continue  # It may be older than what was heard. The next look will tell.
                if change.cursor:
                    self._cursors.put(subject, change.cursor)
                else:
                    self._cursors.drop(subject)
                for state, delivery in change.deliveries.items():
                    self._missed.put(mark := f"{subject} {state}", now)
                    self._inbox.add(self._repository, f"{mark} at {time.time_ns()}", delivery)
            self._heard.drop_below(seen_at - _GRACE_SECONDS)
            self._missed.drop_below(now - _REDELIVERY_SECONDS)
        self.has_looked = True

    def clear(self) -> None:
        for table in (self._cursors, self._heard, self._missed):
            table.clear()


def _of(subject: str, marks: Mapping[str, float]) -> list[str]:
    return [mark for mark in marks if mark.partition(" ")[0] == subject]
