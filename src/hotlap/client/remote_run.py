"""The command's side: chooses the workflows here, sends the tree, and follows the runs."""

import contextlib
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlencode

import msgspec
from msgspec import structs

from hotlap import events
from hotlap.client.api import ApiClient, Unavailable
from hotlap.common.deadlines import DISK_WORK_SECONDS, run_within
from hotlap.common.errors import HotlapError
from hotlap.config import state_home
from hotlap.engine.selection import Selection
from hotlap.local.driver.session import Extent
from hotlap.local.run import Result, result_of
from hotlap.planning.choice import WorkflowChooser
from hotlap.planning.plan import RunPlan
from hotlap.planning.project import Project
from hotlap.planning.request import RunRequest
from hotlap.planning.working_tree import plan_runs
from hotlap.server.remote.messages import Fix, LogPosition, RunProgress, Submission
from hotlap.source.git import git, git_environment
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot, is_shallow
from hotlap.source.workflow_files import WorkflowFiles
from hotlap.source.working_tree import WorkingTree
from hotlap.store.files.layout import run_folder
from hotlap.store.files.logs import JobLog
from hotlap.store.records import JobRecord, RunRecord

_LOCAL_ONLY_FLAGS = {
    "platforms": "-P",
    "replace_actions": "--action",
    "concurrent_jobs": "--concurrent-jobs",
    "isolation": "--isolation",
    "share": "--share",
    "offline": "--offline",
    "cpu": "--cpu",
    "warm": "--warm",
    "refresh": "--refresh",
    "github_api": "--github-api",
}
_POLL_SECONDS = 0.2
_OUTAGE_SECONDS = 600


class RunFollower:
    """Turns the progress that a server reports into the events that a local run would give."""

    def __init__(self, run: int, show: events.Emit, home: Path) -> None:
        """The logs are copied into `home`, from where the closing summary quotes them."""
        self.positions: dict[int, LogPosition] = {}
        self.result: RunRecord | None = None
        self._run = run
        self._show = show
        self._home = home
        self._shown: set[object] = set()
        run_folder(home, run).mkdir(parents=True)

    def take(self, progress: RunProgress) -> None:
        run = progress.run
        self._once("run", events.RunStarted(run.id, run.workflow, run.title))
        for job in run.jobs:
            queued = events.JobQueued(run.id, job.number, job.id, job.name, job.matrix)
            self._once(job.number, queued)
        for number, reason in progress.waits:
            if not reason.startswith("starting"):
                waiting = events.JobWaiting(run.id, number, reason) if number else None
                self._once((number, reason), waiting or events.RunWaiting(run.id, reason))
        for job in run.jobs:
            self._take_job(job, progress)
        self.positions = progress.positions
        if run.conclusion and not progress.unread:
            self._show(events.RunFinished(run.id, run.conclusion, run.reason))
            self.result = run

    def _take_job(self, job: JobRecord, progress: RunProgress) -> None:
        key, is_read = (self._run, job.number), job.number not in progress.unread
        attempt, blocks = (job.number, job.started), progress.output.get(job.number, [])
        if job.started and self._once(attempt, events.JobStarted(*key)):
            JobLog(self._home, *key).delete()
        reached = max((step for step, _ in blocks), default=0)
        for step in (one for one in job.steps if is_read or one.number <= reached):
            if step.started:
                self._once((attempt, step.number), events.StepStarted(*key, step.number, step.name))
            if output := b"".join(data for at, data in blocks if at == step.number):
                with contextlib.closing(JobLog(self._home, *key).writer()) as log:
                    log.write(step.number, output)
                self._show(events.Output(*key, step.number, output))
            if step.outcome and step.conclusion and (is_read or step.number < reached):
                end = events.StepFinished(
                    *key, step.number, step.name, step.outcome, step.conclusion
                )
                self._once((attempt, step.number, "end"), end)
        if job.conclusion and is_read:
            finished = events.JobFinished(*key, job.conclusion, job.reason, {}, job.tolerated)
            self._once((job.number, "end"), finished)

    def _once(self, key: object, event: events.RunEvent) -> bool:
        if key in self._shown:
            return False
        self._shown.add(key)
        self._show(event)
        return True


def run_remotely(
    request: RunRequest,
    client: ApiClient,
    show: events.Emit,
    scratch: Path,
    warn: Callable[[str], None] = lambda _: None,
) -> Result:
    """The runs' logs end up in `scratch`, laid out as in a state folder."""
    chooser = WorkflowChooser(request)
    snapshot = chooser.take_snapshot(scratch / "origin", warn)
    remotes = Remotes(state_home(), chooser.tree.server_url, offline=False)
    plans, not_started, notes = plan_runs(chooser, snapshot, remotes)
    ignored = [flag for name, flag in _LOCAL_ONLY_FLAGS.items() if getattr(request, name)]
    notes += [f"{one} has no effect with --remote: the server's settings apply" for one in ignored]
    if snapshot.submodules:
        notes.append("submodules come from their URLs, without your changes")
    ids = _submit(client, chooser, snapshot, list(plans.values())) if plans else []
    with _interrupts() as interrupts:
        followers = {run: RunFollower(run, show, scratch) for run in ids}
        runs = _follow(client, followers, interrupts, show)
    for index, plan in enumerate(plans.values()):
        if changes := list(plan.workflow.changes):  # An older server runs them, but lists none.
            runs[index] = structs.replace(
                runs[index], changed=True, changes=runs[index].changes or changes
            )
    return result_of(chooser.event, runs, not_started, notes, interrupted=bool(interrupts))


def rerun_remotely(
    run: RunRecord,
    extent: Extent,
    from_step: str,
    client: ApiClient,
    show: events.Emit,
    scratch: Path,
    *,
    cold: bool = False,
) -> Result:
    notes = []
    if extent == "from-step":
        again = _send_fix(client, run, from_step, scratch)
        if any(job.conclusion == "success" for job in run.jobs):
            notes.append(
                "the jobs that were kept have not seen the edits; `run --remote` runs them"
            )
    else:
        # An older server refuses a key that it does not know.
        body = {"failed": extent == "failed"} | ({"cold": True} if cold else {})
        again = client.call("POST", f"runs/{run.id}/rerun", body)["id"]
    with _interrupts() as interrupts:
        runs = _follow(client, {again: RunFollower(again, show, scratch)}, interrupts, show)
    return result_of(run.event, runs, [], notes, interrupted=bool(interrupts))


def find_remote_run(client: ApiClient, name: str) -> RunRecord:
    """`name` is a number, or "last" for the newest of the repository that the user is in."""
    if name == "last":
        query = urlencode({"repository": WorkingTree.find(Path()).name, "limit": 1})
        if not (newest := client.call("GET", f"runs?{query}")):
            raise HotlapError(f"{client.url} has no run of this repository; give a run's number")
        name = str(newest[0]["id"])
    if not name.removeprefix("#").isdecimal():
        raise HotlapError(f'"{name}" is no run; give a number, or "last"')
    return msgspec.convert(client.call("GET", f"runs/{name.removeprefix('#')}"), RunRecord)


def _send_fix(client: ApiClient, run: RunRecord, from_step: str, scratch: Path) -> int:
    if all(job.conclusion in ("success", "skipped") for job in run.jobs):
        raise HotlapError(f"no job of run {run.id} failed; without --from-step, all are repeated")
    project = Project(RunRequest())
    tree, snapshot = project.tree, project.take_snapshot(scratch / "origin")
    remotes = Remotes(state_home(), tree.server_url, offline=False)
    workflow = WorkflowFiles(tree.root, tree.root).load(tree.root / run.path, remotes.load_workflow)
    if changes := project.local_changes(with_vars=False) if run.changed else None:
        workflow = changes.apply(workflow, Selection().job_ids(workflow)).workflow
    _send_objects(client, tree.identity, [snapshot.sha], snapshot)
    fix = msgspec.msgpack.encode(Fix(tree.identity, snapshot.sha, workflow, from_step))
    return int(client.send("POST", f"remote/runs/{run.id}/resume", fix))


def _submit(
    client: ApiClient, project: Project, snapshot: Snapshot, plans: list[RunPlan]
) -> list[int]:
    """The plans differ only in their workflows and contexts."""
    first, default_branch = plans[0], project.tree.default_branch
    if is_shallow(snapshot):
        raise HotlapError("a shallow clone cannot be sent; run `git fetch --unshallow` once")
    bases = [f"refs/heads/{one}" for one in (default_branch, first.github["base_ref"]) if one]
    refs = _refs_to_send(snapshot, bases) | first.source.more_refs
    source = structs.replace(first.source, default_branch=default_branch, more_refs=refs)
    _send_objects(client, source.identity, [source.sha, *refs.values()], snapshot)
    skipped = (*first.options.skip_actions, *project.settings.skip_actions)
    submission = Submission(
        source=source,
        workflows=[(plan.workflow, plan.contexts) for plan in plans],
        selection=first.selection,
        options=structs.replace(first.options, skip_actions=skipped),
        secrets=project.values.secrets,
        is_cold=project.request.warm is False,
    )
    answer = client.send("POST", "remote/runs", msgspec.msgpack.encode(submission))
    return msgspec.json.decode(answer, type=list[int])


def _refs_to_send(snapshot: Snapshot, branches: list[str]) -> dict[str, str]:
    """The bases, and the tags that versions are derived from. Other branches stay private."""
    origin, query = Path(snapshot.origin), ("for-each-ref", "--format=%(refname) %(objectname)")
    choices = (branches, ("--merged", snapshot.sha, "refs/tags"))
    listed = "\n".join(git(origin, *query, *one, env={"GIT_DIR": "."}) for one in choices)
    return dict(line.split(" ") for line in listed.split("\n") if line)


def _send_objects(client: ApiClient, identity: str, tips: list[str], snapshot: Snapshot) -> None:
    def run(*arguments: str, lines: list[str], output: int = subprocess.PIPE) -> bytes:
        done = run_within(
            DISK_WORK_SECONDS,
            ["git", "--git-dir", snapshot.origin, *arguments],
            input="".join(f"{line}\n" for line in lines).encode(),
            stdout=output,
            env=git_environment(),
        )
        if done.returncode:
            raise HotlapError(f"git cannot pack the tree: {done.stderr.decode(errors='replace')}")
        return bytes(done.stdout or b"")

    query = urlencode({"identity": identity})
    theirs = run("cat-file", "--batch-check", lines=client.call("GET", f"remote/commits?{query}"))
    common = [line.split()[0] for line in theirs.decode().splitlines() if " commit " in line]
    wanted = [*tips, *(f"^{sha}" for sha in common)]
    with tempfile.TemporaryFile() as pack:
        run("pack-objects", "--revs", "--stdout", "-q", lines=wanted, output=pack.fileno())
        pack.seek(0)
        client.send("PUT", f"remote/objects?{query}", pack)


@contextlib.contextmanager
def _interrupts() -> Iterator[list[int]]:
    received: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGINT, before)


def _follow(
    client: ApiClient, followers: dict[int, RunFollower], interrupts: list[int], show: events.Emit
) -> list[RunRecord]:
    heard, cancelled = time.monotonic(), 0
    while going := {run: one for run, one in followers.items() if not one.result}:
        try:
            while cancelled < len(interrupts):
                _cancel(client, list(going), show)
                cancelled += 1
            has_more = [_step(client, run, follower) for run, follower in going.items()]
            heard = time.monotonic()
        except Unavailable as error:
            if interrupts or time.monotonic() - heard > _OUTAGE_SECONDS:
                page = f"{client.url}/runs/{min(going)}"
                raise HotlapError(f"{error}; the run goes on at {page}") from None
            has_more = []
        if not any(has_more):
            time.sleep(_POLL_SECONDS)
    return [follower.result for follower in followers.values() if follower.result]


def _step(client: ApiClient, run: int, follower: RunFollower) -> bool:
    """Whether there is no need to wait before the next."""
    positions = msgspec.msgpack.encode(follower.positions)
    answer = client.send("POST", f"remote/runs/{run}/progress", positions)
    progress = msgspec.msgpack.decode(answer, type=RunProgress)
    follower.take(progress)
    return bool(progress.unread or follower.result)


def _cancel(client: ApiClient, runs: list[int], show: events.Emit) -> None:
    for run in runs:
        show(events.RunWaiting(run, "cancelling; a second request kills it"))
        try:
            client.call("POST", f"runs/{run}/cancel", {})
        except Unavailable:
            raise
        except HotlapError:
            pass  # It has just ended.
