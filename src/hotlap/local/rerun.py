"""Repeats a run: all of it, its failed jobs, or those from their failed steps."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from hotlap.common.blanks import each_text
from hotlap.common.errors import HotlapError
from hotlap.expressions import Scope
from hotlap.local.driver.session import Extent, Repeat, Session
from hotlap.local.run import Result, result_of
from hotlap.local.runtime import open_runtime
from hotlap.local.saved_run import Recipe, recall
from hotlap.local.user import User
from hotlap.planning.choice import only_where_needed
from hotlap.planning.project import Project
from hotlap.source.snapshot import Snapshot, has_same_files, is_whole, link_snapshot, publish
from hotlap.source.workflow_files import WorkflowFiles
from hotlap.store.history import read_run
from hotlap.store.records import RunRecord
from hotlap.store.reruns import attempt_with_saved_jobs
from hotlap.worker.state import resolve_run
from hotlap.workflow.inputs import typed_inputs
from hotlap.workflow.model import Trigger


def rerun(name: str, extent: Extent, secrets: Mapping[str, str], user: User) -> Result:
    with open_runtime() as (launcher, database, presence):
        named = resolve_run(database, name)
        newest = attempt_with_saved_jobs(database, named) if extent == "from-step" else named
        run = read_run(database, newest)
        _check(run, extent)
        recipe, project = recall(database.home, run.id, secrets, user.ask_secret)
        session = Session(project, user, launcher, database, presence)
        if extent == "from-step":
            recipe = _with_edits(recipe, project, session)
        else:
            recipe = with_own_source(recipe, run.id, session.origin)
        sha = recipe.snapshot.sha
        repeat = Repeat(run.id, extent, "" if sha == run.sha else sha)
        runs = session.carry_out([recipe], repeat)
        notes = [*session.remotes.caveats(), *session.set_up.notes]
        if newest != named:
            notes.append(f"went on from run {newest}, which had taken over from run {named}")
        if repeat.new_sha and any(job.kept_from for job in runs[0].jobs):
            notes.append("the jobs that were kept have not seen the edits; `hotlap run` runs them")
        failed_again = extent != "from-step" and runs[0].conclusion == "failure"
        if failed_again and _is_edited(project, recipe.snapshot):
            ways = f"`hotlap rerun {runs[0].id} --from-step` and `hotlap run` take them"
            notes.append(f"this was run {run.id}'s source, without your changes since; {ways}")
        return result_of(run.event, runs, [], notes, interrupted=session.interrupted)


def with_own_source(recipe: Recipe, run: int, origin: Path) -> Recipe:
    """Puts the run's snapshot at `origin`, where jobs may change it."""
    if not is_whole(recipe.snapshot):
        raise HotlapError(
            f"the commit {recipe.snapshot.sha[:12]} of run {run} is no longer whole in "
            f"{recipe.options['directory']}; fetch it, or start afresh with `hotlap run`"
        )
    return structs.replace(recipe, snapshot=link_snapshot(recipe.snapshot, origin))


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


def _with_edits(recipe: Recipe, project: Project, session: Session) -> Recipe:
    """The same event, as if it had been about the working tree as it is now."""
    tree, old = project.tree, recipe.snapshot.sha
    files = WorkflowFiles(tree.root, tree.root)
    file, selection = Path(recipe.file), project.request.selection
    fetch = only_where_needed(session.remotes.load_workflow, files.parse(file), selection)
    workflow = files.load(file, fetch)
    if project.request.jobs and not selection.job_ids(workflow):
        named = ", ".join(project.request.jobs)
        raise HotlapError(f"{workflow.path} no longer has the job {named}; use `hotlap run`")
    snapshot = project.take_snapshot(session.origin)
    publish(tree, snapshot, recipe.pushed)
    github = each_text(recipe.contexts["github"], lambda text: text.replace(old, snapshot.sha))
    contexts = recipe.contexts | {"github": github}
    trigger = workflow.triggers.get(github["event_name"]) or workflow.triggers.get("workflow_call")
    known = contexts["inputs"]
    added = {name: one for name, one in (trigger or Trigger()).inputs.items() if name not in known}
    contexts["inputs"] = known | typed_inputs(added, {}, Scope(contexts), project.problems)
    project.problems.raise_errors()
    # Jobs that are kept or resumed have not seen all of this commit, so they cannot speak for it.
    is_committed = recipe.is_committed and snapshot.sha == old
    return structs.replace(
        recipe, workflow=workflow, contexts=contexts, snapshot=snapshot, is_committed=is_committed
    )
