"""Pushes and pull requests whose webhooks never came are made up for, once each."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from hotlap.server.logins import Logins
from hotlap.server.settings import Repository
from hotlap.server.triggers import missed_events
from hotlap.server.triggers.missed_events import MissedEvents
from hotlap.server.vault import WEBHOOK_SECRET, Vault
from hotlap.store.database import Database
from hotlap.store.server.deliveries import DELIVERY_FORMAT, Cursors, Inbox
from tests.project import wait_for
from tests.server.hub import BOT
from tests.server.serving import NAME, pull_request, traces


def listed(number, head, day, created=1, closed=None):
    """A pull request as GitHub lists it. Times are days of one month."""
    days = {"updated_at": day, "created_at": created, "closed_at": closed}
    times = {key: one and f"2026-01-{one:02}T00:00:00Z" for key, one in days.items()}
    own = {"number": number, "state": "closed" if closed else "open", "user": {"login": "author"}}
    return pull_request(head)["pull_request"] | times | own | {"merged_at": None}


def test_after_downtime_each_missed_event_runs_once(project, hub, openapi):
    words = "$GITHUB_REF ${{ github.event.action }} $GITHUB_ACTOR ${{ github.secret_source }}"
    project.workflow(
        traces("{push: , pull_request: {types: [opened, synchronize, closed]}}", words)
    )
    base = hub.upload()["after"]
    old = hub.upload("refs/pull/1/head")["after"]
    hub.pulls = [
        listed(1, old, 2),
        listed(2, old, 2),
        listed(3, old, 2),
        listed(4, old, 1, closed=1),
    ]
    server = hub.serve("app", 'statuses = "none"')
    server.webhook("installation", {"action": "created"})
    database = Database(project.home)
    wait_for(Cursors(database, NAME, "ref").all)
    hub.push("refs/heads/heard")
    wait_for(Cursors(database, NAME, "pull").all)
    server.kill()

    missed = hub.upload()
    hub.upload("refs/heads/by-a-job", base)
    hub.upload("refs/heads/update", old)
    actors = {missed["after"]: "pusher", base: BOT, old: "dependabot[bot]"}
    hub.activity = [{"after": sha, "actor": {"login": name}} for sha, name in actors.items()]
    new = hub.upload("refs/pull/5/head")["after"]
    hub.pulls = [
        *(listed(1, new, 3), listed(2, old, 4, closed=4), listed(3, old, 5)),
        *(listed(4, old, 6, closed=1), listed(5, new, 7, created=7)),
    ]
    server.start()
    wait_for(lambda: [bool(one["conclusion"]) for one in server.get("runs")] == [True] * 6)
    assert server.deliver("push", missed) == []
    assert server.deliver("pull_request", {"action": "opened", "pull_request": hub.pulls[4]}) == []
    assert server.outcome == "the server had already caught up on it"

    server.kill()
    hub.pulls.append(listed(6, new, 8, created=8))
    hub.upload("refs/tags/last", base)
    server.start()
    wait_for(lambda: [bool(one["conclusion"]) for one in server.get("runs")] == [True] * 8)
    assert sorted(line for line in project.trace if "tags" not in line) == [
        "refs/heads/heard test Actions",
        "refs/heads/main pusher Actions",
        "refs/heads/update dependabot[bot] Dependabot",
        "refs/pull/1/merge synchronize author Actions",
        "refs/pull/2/merge closed author Actions",
        "refs/pull/5/merge opened author Actions",
        "refs/pull/6/merge opened author Actions",
    ]
    openapi.check(hub.seen)


def test_an_answer_in_another_shape_is_shown_and_stops_nothing(project, hub):
    project.workflow(traces("push", "ran"))
    hub.route(f"GET /repos/{NAME}/pulls")(lambda _: (200, [{"number": 1}]))
    server = hub.serve("token", 'statuses = "none"')
    server.webhook("installation", {"action": "created"})
    assert [run["conclusion"] for run in hub.push()] == ["success"]
    wait_for(lambda: "cannot look for missed pull requests" in server.http.get("/workers").text)


class Watched:
    """A repository whose main branch was at "a" when it was first looked at."""

    def __init__(self, folder, **settings):
        self.database = Database(folder)
        vault = Vault(self.database, folder / "key")
        vault.put(NAME, WEBHOOK_SECRET, "secret")
        runs = SimpleNamespace(database=self.database, vault=vault, logins=Logins(vault))
        self.missed = MissedEvents(Repository("", NAME, "", **settings), Inbox(self.database), runs)
        assert self.look("a") == []

    def hear(self, sha):
        return self.missed.hear("push", {"ref": "refs/heads/main", "after": sha})

    def look(self, sha, meanwhile=None, tags=""):
        """The pushes that it delivers, as "BEFORE..AFTER"."""

        async def look():
            if meanwhile:
                asyncio.get_running_loop().call_soon(self.hear, meanwhile)
            refs = {"refs/heads/main": sha} | {f"refs/tags/{tag}": tag for tag in tags}
            await self.missed.look_at_refs(refs, time.time())

        asyncio.run(look())
        stored = self.database.column("DELETE FROM deliveries RETURNING payload")
        pushes = (one.payload for one in map(DELIVERY_FORMAT.unpack, stored) if one.event == "push")
        return [f"{one['before'].strip('0')}..{one['after']}" for one in pushes]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.setattr(missed_events, "_GRACE_SECONDS", 0.001)
    return Watched(tmp_path)


def test_webhooks_in_any_order_leave_nothing_to_make_up_for(watched):
    assert [watched.hear("c"), watched.hear("b"), watched.look("c")] == [True, True, []]
    assert (watched.look("d", meanwhile="d"), watched.look("d")) == ([], [])


def test_a_missed_push_follows_the_last_that_was_heard(watched):
    watched.hear("b")
    assert (watched.look("c"), watched.look("c")) == (["b..c"], [])


def test_a_missed_push_does_not_overtake_a_newer_one(watched):
    assert (watched.look("b", meanwhile="c"), watched.look("c")) == ([], [])


def test_going_back_to_a_commit_that_was_made_up_for_is_news(watched):
    assert watched.look("b") == ["a..b"]
    assert [watched.hear("c"), watched.hear("b")] == [True, True]


def test_many_tags_at_once_start_nothing_as_on_github(watched):
    assert watched.look("a", tags="wxyz") == []
    assert watched.look("a", tags="vwxyz") == ["..v"]


def test_it_can_be_turned_off(tmp_path):
    assert Watched(tmp_path, catch_up=False).look("b") == []
