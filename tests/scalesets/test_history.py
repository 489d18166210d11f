"""How far a job from GitHub is trusted, and which history it gets."""

import asyncio
from contextlib import closing

import pytest

from hotlap.scalesets.recording import StoredJobRecording
from hotlap.store.baselines import BASELINE, scope_of
from hotlap.store.database import Database
from hotlap.worker import storage
from hotlap.worker.github_runner.job import CONTEXT_KEYS, GitHubJob

IDENTITY = "https://github.com/example/widgets"


def job(event_name="push", ref="refs/heads/main", run_id="1", head=None, **event):
    known = {"server_url": "https://github.com", "repository": "Example/widgets", "run_id": run_id}
    event = {"repository": {"default_branch": "main"}} | event
    if head is not None:
        event["pull_request"] = {"number": 5, "head": {"repo": head and {"full_name": head}}}
    own = {"event_name": event_name, "ref": ref, "event": event}
    return GitHubJob("test", dict.fromkeys(CONTEXT_KEYS, "1") | known | own)


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "state")) as opened:
        yield opened


def begun(database, one):
    (recording := StoredJobRecording(database, "process", lambda *_: "")).begin(one)
    return recording


@pytest.mark.parametrize(
    ("one", "is_trusted"),
    [
        (job(), True),
        (job("schedule", repository=None), True),
        (job("workflow_dispatch", repository=None), False),
        (job(ref="refs/heads/feature"), False),
        (job(ref="refs/tags/main"), False),
        (job("pull_request", "refs/pull/5/merge", head="example/widgets"), False),
        (job("pull_request", head="other/widgets"), False),  # once it is merged
        (job("pull_request", head=""), False),  # from a fork that is gone
        (job("pull_request_target", head="example/widgets"), False),
        (job("workflow_run"), False),
        (job("issue_comment"), False),
    ],
)
def test_only_the_default_branch_sets_baselines_and_has_its_downloads(one, is_trusted, database):
    assert (scope_of(database, begun(database, one).run) == BASELINE) == is_trusted
    assert (one.downloads_owner == IDENTITY) == is_trusted


def test_all_jobs_of_a_run_on_github_get_the_same_history(database, tmp_path, monkeypatch):
    def history(run_id, now):
        monkeypatch.setattr(storage, "frozen_history", lambda *_: {"tests": now})
        recording = begun(database, job(run_id=run_id))
        asyncio.run(recording.fetch_inputs(folder := tmp_path / str(recording.run)))
        return [file.read_bytes() for file in folder.glob("*")]

    assert [history("1", None), history("1", b"one shard"), history("2", b"all")] == [[], [], [b"all"]]  # fmt: skip
    assert history("2", b"more") == [b"all"]


def test_a_push_places_its_commit_in_the_history_unless_it_was_forced():
    head = {"id": "1", "timestamp": "1970-01-01T01:00:10+01:00"}

    assert job(head_commit=head, before="0a").ancestry() == {"1": (10, ["0a"])}
    assert job(head_commit=head, before="0a", forced=True).ancestry() == {"1": (10, [])}
    assert job("schedule").ancestry() == {}
