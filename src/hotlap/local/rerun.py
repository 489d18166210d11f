"""Repeats a run: all of it, its failed jobs, or those from their failed steps."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.common.masking import each_text
from hotlap.expressions import Scope
from hotlap.local.driver.session import Extent, Repeat, Session
from hotlap.local.run import Result, result_of
from hotlap.local.runtime import open_runtime
from hotlap.local.saved_run import LocalRun, load_run
from hotlap.local.user import User
from hotlap.planning.choice import only_where_needed
from hotlap.planning.plan import RunPlan
from hotlap.planning.project import Project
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
from hotlap.store.history import read_run
from hotlap.store.records import RunRecord
from hotlap.store.reruns import attempt_with_saved_jobs
from hotlap.worker.state import resolve_run
from hotlap.workflow.inputs import typed_inputs
from hotlap.workflow.model import Trigger, Workflow

_INHERITED = "in an earlier attempt, "


def rerun(name: str, extent: Extent, secrets: Mapping[str, str], user: User) -> Result:
    with open_runtime() as runtime:
        database = runtime.database
        named = resolve_run(database, name)
        newest = attempt_with_saved_jobs(database, named) if extent == "from-step" else named
        run = read_run(database, newest)
        _check(run, extent)
        local, project = load_run(database.home, run.id, secrets, user.ask_secret)
        session = Session(project, user, runtime)
        takes_edits = not project.request.pull_request  # Its code is not the working tree's.
        if extent == "from-step" and takes_edits:
            local = _with_edits(local, project, session, user)
        else:
            local = with_own_source(local, run.id, session.origin)
        sha = local.snapshot.sha
        repeat = Repeat(run.id, extent, "" if sha == run.sha else sha)
        runs = session.run([local], repeat)
        notes = [*session.remotes.caveats(), *session.notes]
        if newest != named:
            notes.append(f"went on from run {newest}, which had taken over from run {named}")
        if repeat.new_sha and any(job.kept_from for job in runs[0].jobs):
            notes.append("the jobs that were kept have not seen the edits; `hotlap run` runs them")
        failed_again = extent != "from-step" and runs[0].conclusion == "failure"
        if failed_again and takes_edits and _is_edited(project, local.snapshot):
            ways = f"`hotlap rerun {runs[0].id} --from-step` and `hotlap run` take them"
            notes.append(f"this was run {run.id}'s source, without your changes since; {ways}")
        return result_of(run.event, runs, [], notes, interrupted=session.interrupted)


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
    workflow = files.load(file, fetch)
    if plan.selection.jobs and not plan.selection.job_ids(workflow):
        named = ", ".join(plan.selection.jobs)
        raise HotlapError(f"{workflow.path} no longer has the job {named}; use `hotlap run`")
    workflow = _with_local_changes(workflow, plan, project)
    snapshot = merged_into(base_of(old), project.take_snapshot(session.origin, user.warn))
    head, heads = snapshot.head or snapshot.sha, plan.source.more_refs
    publish(tree, snapshot, plan.source.pushed, heads)
    github = each_text(plan.github, lambda text: text.replace(old.sha, snapshot.sha))
    if old.head:
        github = each_text(github, lambda text: text.replace(old.head, head))
    contexts = plan.contexts | {"github": github}
    trigger = workflow.triggers.get(github["event_name"]) or workflow.triggers.get("workflow_call")
    known = contexts["inputs"]
    added = {name: one for name, one in (trigger or Trigger()).inputs.items() if name not in known}
    contexts["inputs"] = known | typed_inputs(added, {}, Scope(contexts), project.problems)
    project.problems.raise_errors()
    plan = structs.replace(
        plan,
        source=structs.replace(plan.source, sha=snapshot.sha, more_refs=dict.fromkeys(heads, head)),
        workflow=workflow,
        contexts=contexts,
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
