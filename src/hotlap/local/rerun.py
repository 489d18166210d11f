"""Repeats a run: all of it, its failed jobs, or those from their failed steps."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from hotlap.common.errors import HotlapError, suggest
from hotlap.common.masking import each_text
from hotlap.local.added_flags import Flags
from hotlap.local.driver.session import Extent, Repeat, Session
from hotlap.local.run import Result, result_of
from hotlap.local.runtime import Runtime
from hotlap.local.saved_run import LocalRun, load_run
from hotlap.local.user import User
from hotlap.planning.choice import only_where_needed
from hotlap.planning.plan import RunPlan
from hotlap.planning.project import Project
from hotlap.planning.request import RunRequest
from hotlap.source.snapshot import (
    Snapshot,
    base_of,
    has_same_files,
    is_whole,
    link_snapshot,
    merged_into,
    publish,
)
from hotlap.source.workflow_files import WorkflowFiles
from hotlap.store.database import Database
from hotlap.store.history import commit_of, read_run
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.reruns import attempt_with_saved_jobs
from hotlap.worker.state import resolve_run
from hotlap.workflow.model import Job, Workflow
from hotlap.workflow.step_names import find_step, written_name

_INHERITED = "in an earlier attempt, "
_UNSEEN_BY_STEPS = {"secrets", "secret_files", "jobs", "matrix", "concurrent_jobs", "require_all"}


def rerun(
    name: str, extent: Extent, flags: Flags, user: User, runtime: Runtime, from_step: str = ""
) -> Result:
    database = runtime.database
    named = resolve_run(database, name)
    newest = attempt_with_saved_jobs(database, named) if extent == "from-step" else named
    run = read_run(database, newest)
    _check(run, extent)
    local, project = load_run(database.home, run.id, flags, user.ask_secret)
    session = Session(project, user, runtime)
    takes_edits = not project.request.pull_request  # Its code is not the working tree's.
    if extent == "from-step" and takes_edits:
        local = _with_edits(local, project, session, user)
    else:
        local = with_own_source(local, run.id, session.origin)
    if from_step:
        _check_step(from_step, local.plan.workflow, run)
    has_flags = local.has_late_flags or bool(flags.keys() - _UNSEEN_BY_STEPS)
    local = structs.replace(local, has_late_flags=has_flags and extent != "all")
    sha = local.snapshot.sha
    repeat = Repeat(run.id, extent, "" if sha == run.sha else sha, from_step)
    runs = session.run([local], repeat)
    notes = [*session.remotes.caveats(), *session.notes]
    notes += session.unused_skips(RunRequest(**flags))
    if newest != named:
        notes.append(f"went on from run {newest}, which had taken over from run {named}")
    notes += _notes_on_unseen(database, runs[0], local)
    branch = project.tree.status.branch if repeat.new_sha else ""
    if branch and run.ref.startswith("refs/heads/") and run.ref != f"refs/heads/{branch}":
        notes.append(f"the files are those of {branch}, but github.ref is still {run.ref}")
    notes += _notes_on_same_failures(run, runs[0]) if not from_step else []
    failed_again = extent != "from-step" and runs[0].conclusion == "failure"
    if failed_again and takes_edits and _is_edited(project, local.snapshot):
        ways = f"`hotlap rerun {runs[0].id} --from-step` and `hotlap run` take them"
        notes.append(f"this was run {run.id}'s source, without your changes since; {ways}")
    return result_of(run.event, runs, [], notes, interrupted=session.interrupted)


def _notes_on_unseen(database: Database, run: RunRecord, local: LocalRun) -> Iterator[str]:
    earlier = {job.kept_from for job in run.jobs if job.kept_from}
    if any(commit_of(database, one) != run.sha for one in earlier):
        yield "the jobs that were kept have not seen the edits; `hotlap run` runs them"
    if local.has_late_flags and (earlier or run.resumed):
        yield "what did not run again has not seen the new flags; `hotlap rerun` runs it all"


def _notes_on_same_failures(earlier: RunRecord, run: RunRecord) -> Iterator[str]:
    """The fix may be in a file that an earlier step had copied, and nothing could tell."""
    before = {(job.name, _failed_step(job)) for job in earlier.jobs}
    for job in (one for one in run.jobs if one.resumed_at):
        names = [step.name for step in job.steps if step.outcome != "skipped"]
        names = [name for name in names if name != "Set up job"]
        names = names[: names.index(job.resumed_at)] if job.resumed_at in names else []
        if names and (failed := _failed_step(job)) and (job.name, failed) in before:
            command = f"hotlap rerun {run.id} --from {shlex.quote(names[-1])}"
            yield f'{job.name} failed at "{failed}" again; to repeat an earlier step too: {command}'


def _failed_step(job: JobRecord) -> str:
    return next((step.name for step in job.steps if step.conclusion == "failure"), "")


def _check_step(wanted: str, workflow: Workflow, run: RunRecord) -> None:
    failed = {job.id for job in run.jobs if job.conclusion in ("failure", "cancelled")}
    steps = tuple(step for path, job in _jobs(workflow) if path in failed for step in job.steps)
    if not find_step(steps, wanted):
        hint = suggest(wanted, dict.fromkeys(map(written_name, steps)))
        raise HotlapError(f'no failed job of run {run.id} has a step "{wanted}"{hint}')


def _jobs(workflow: Workflow, path: str = "") -> Iterator[tuple[str, Job]]:
    for job in workflow.jobs.values():
        yield path + job.id, job
        if job.call and job.call.workflow:
            yield from _jobs(job.call.workflow, f"{path}{job.id}/")


def with_own_source(local: LocalRun, run: int, origin: Path) -> LocalRun:
    """Puts the run's snapshot at `origin`, where jobs may change it."""
    if not is_whole(local.snapshot):
        raise HotlapError(
            f"the commit {local.snapshot.sha[:12]} of run {run} is no longer whole in "
            f"{local.request['directory']}; fetch it, or start afresh with `hotlap run`"
        )
    return structs.replace(local, snapshot=link_snapshot(local.snapshot, origin))


def _is_edited(project: Project, snapshot: Snapshot) -> bool:
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(HotlapError):
        return not has_same_files(snapshot, project.take_snapshot(Path(scratch, "origin")))
    return False


def _check(run: RunRecord, extent: Extent) -> None:
    if run.conclusion is None:
        raise HotlapError(f"run {run.id} is still going; wait, or use `hotlap cancel {run.id}`")
    has_failure = any(job.conclusion == "failure" for job in run.jobs)
    if extent != "all" and run.conclusion in ("success", "skipped") and not has_failure:
        raise HotlapError(f"no job of run {run.id} failed; without --{extent}, all are repeated")


def _with_edits(local: LocalRun, project: Project, session: Session, user: User) -> LocalRun:
    """The same event, as if it had been about the working tree as it is now."""
    tree, plan, old = project.tree, local.plan, local.snapshot
    files, file = WorkflowFiles(tree.root, tree.root), Path(local.file)
    fetch = only_where_needed(session.remotes.load_workflow, files.parse(file), plan.selection)
    workflow = _with_local_changes(files.load(file, fetch), plan, project)
    snapshot = merged_into(base_of(old), project.take_snapshot(session.origin, user.warn))
    head, heads = snapshot.head or snapshot.sha, plan.source.more_refs
    publish(tree, snapshot, plan.source.pushed, heads)
    github = each_text(plan.github, lambda text: text.replace(old.sha, snapshot.sha))
    if old.head:
        github = each_text(github, lambda text: text.replace(old.head, head))
    project.problems.raise_errors()
    plan = structs.replace(
        plan.with_contexts(github=github).with_edited(workflow),
        source=structs.replace(plan.source, sha=snapshot.sha, more_refs=dict.fromkeys(heads, head)),
        # Jobs that are kept or resumed have not seen all of a new commit, so cannot speak for it.
        trust=plan.trust if snapshot.sha == old.sha else "uncommitted",
    )
    return structs.replace(local, plan=plan, snapshot=snapshot)


def _with_local_changes(workflow: Workflow, earlier: RunPlan, project: Project) -> Workflow:
    """Those that the settings have now. The earlier ones still show in what does not run again."""
    if changes := project.local_changes(with_vars=False):
        workflow = changes.apply(workflow, earlier.selection.job_ids(workflow)).workflow
    gone = (one for one in earlier.workflow.changes if one not in workflow.changes)
    inherited = (f"{_INHERITED}{one.removeprefix(_INHERITED)}" for one in gone)
    return structs.replace(workflow, changes=(*workflow.changes, *inherited))
