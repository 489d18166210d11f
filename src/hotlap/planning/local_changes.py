"""Applies the `[[changes]]` of hotlap.toml to a workflow's model, and says what they did."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError, Problem, Problems
from hotlap.config import LocalChange
from hotlap.expressions import Value
from hotlap.planning.overrides import names_action
from hotlap.source.workflow_files import WorkflowFiles, find_action, find_workflows
from hotlap.source.working_tree import WORKFLOWS, WorkingTree
from hotlap.workflow import nodes
from hotlap.workflow.calls import Loader
from hotlap.workflow.interpolation import INSERT
from hotlap.workflow.matrix import describe_value, lacked, with_values
from hotlap.workflow.model import Job, Reference, Script, Step, Use, Workflow
from hotlap.workflow.nodes import Expression, Mapping, Node, Scalar, from_value, text_of
from hotlap.workflow.schema import JOB_ENV, STEP_TEXT
from hotlap.workflow.shapes import Checker, Shape, mapping_of
from hotlap.workflow.step_names import written_name
from hotlap.workflow.steps import read_reference


class _Parsed(Struct, frozen=True, eq=False):
    """A change, with its values as a workflow would hold them."""

    change: LocalChange
    env: Node
    inputs: Node
    run: Node | None
    uses: Reference | None


class ChangedWorkflow(Struct, frozen=True):
    workflow: Workflow  # Its `changes` name what was done to it.
    vars: dict[str, str]


class LocalChanges:
    """Remembers which of the changes have found something to change."""

    def __init__(
        self, changes: Sequence[LocalChange], tree: WorkingTree, problems: Problems
    ) -> None:
        self._root = tree.root
        parsed = (_parse(change, problems) for change in changes)
        self._changes = [one for one in parsed if _fits(one.change.repository, [tree.name])]
        self._used: set[tuple[_Parsed, str]] = set()

    def apply(
        self, workflow: Workflow, job_ids: Collection[str], fixed_vars: Collection[str] = ()
    ) -> ChangedWorkflow:
        """Changes only those jobs. `fixed_vars` have values that stand above the settings."""
        editor = _Editor(self._changes, self._root)
        variables: dict[str, str] = {}
        for one in self._changes:
            for name, value in one.change.vars.items() if _in_workflow(one, [workflow]) else ():
                editor.used.add((one, "vars"))
                if name.upper() not in (*variables, *fixed_vars):
                    variables[name.upper()] = value
                    editor.record(one, "vars", f"set vars.{name.upper()}")
        changed = editor.workflow(workflow, job_ids, (), ())
        self._used |= editor.used
        return ChangedWorkflow(structs.replace(changed, changes=editor.descriptions()), variables)

    def unmatched(self, fetch: Loader) -> list[Problem]:
        """A change may well be meant for a workflow that was not started, so all are tried."""
        root = self._root
        files = WorkflowFiles(root, root)
        for file in find_workflows(root) if (root / WORKFLOWS).is_dir() else ():
            if not any(self._unused()):
                break
            try:
                workflow = files.load(file, fetch)
            except HotlapError:  # Its mistakes are reported where it is to run, and by `check`.
                continue
            self.apply(workflow, workflow.jobs)
        return list(self._unused())

    def _unused(self) -> Iterator[Problem]:
        for one in self._changes:
            change = one.change
            limits = {name: getattr(change, name) for name in ("workflow", "job", "step", "action")}
            where = ", ".join(f'{name} "{text}"' for name, text in limits.items() if text)
            for key in (key for key in change.keys if (one, key) not in self._used):
                message = f'the change of "{key}" matches nothing{where and f" in {where}"}'
                fix = _FIXES.get(key.partition(".")[0], "correct its names, or remove it")
                yield Problem(change.at, f"{message}; {fix}", "warning")


_FIXES = {
    "matrix": "it needs a job whose matrix has that key",
    "with": "it needs a step that uses an action",
}


def _parse(change: LocalChange, problems: Problems) -> _Parsed:
    def checked(value: Value, shape: Shape) -> Node:
        return Checker(problems).check(from_value(value, change.at), shape)

    uses = None
    with problems:
        uses = read_reference(Scalar(change.at, change.uses)) if change.uses else None
    return _Parsed(
        change,
        env=checked(dict(change.env), mapping_of(STEP_TEXT) if change.names_steps else JOB_ENV),
        inputs=checked(dict(change.inputs), mapping_of(STEP_TEXT)),
        run=checked(change.run, STEP_TEXT) if change.run else None,
        uses=uses,
    )


class _Editor:
    """Changes one run's workflow and those that it calls. The earliest change is applied last."""

    def __init__(self, changes: Sequence[_Parsed], root: Path) -> None:
        self._root = root
        self.used: set[tuple[_Parsed, str]] = set()
        self._changes = changes
        self._done: dict[_Parsed, dict[str, dict[str, None]]] = {one: {} for one in changes}

    def record(self, one: _Parsed, key: str, what: str, job: str = "") -> None:
        self.used.add((one, key))
        self._done[one].setdefault(what, {})[job] = None

    def descriptions(self) -> tuple[str, ...]:
        """Values are left out, since one may be a credential."""
        return tuple(
            f"{what}{' in ' if any(jobs) else ''}{', '.join(jobs)} ({at.file}:{at.line})"
            for one, done in self._done.items()
            for at in [one.change.at]
            for what, jobs in done.items()
        )

    def workflow(
        self,
        workflow: Workflow,
        job_ids: Collection[str],
        outer: tuple[Workflow, ...],
        callers: tuple[Job, ...],
    ) -> Workflow:
        jobs = {
            name: self._job((*outer, workflow), (*callers, workflow.jobs[name])) for name in job_ids
        }
        return structs.replace(workflow, jobs=workflow.jobs | jobs)

    def _job(self, workflows: tuple[Workflow, ...], jobs: tuple[Job, ...]) -> Job:
        """The last of `jobs`, which the others have called."""
        job, place = jobs[-1], "/".join(one.id for one in jobs)
        names = [place, *(name for one in jobs for name in (one.id, text_of(one.name)))]
        in_workflow = (one for one in reversed(self._changes) if _in_workflow(one, workflows))
        changes = [one for one in in_workflow if _fits(one.change.job, names)]
        steps = tuple(self._step(step, changes, place) for step in job.steps)
        call = job.call
        if call and call.workflow:
            called = self.workflow(call.workflow, call.workflow.jobs, workflows, jobs)
            call = structs.replace(call, workflow=called)
        env = job.env
        for one in changes:
            job = self._with_matrix(job, one, place)
            if one.change.env and not one.change.names_steps and not call:
                env = _merged(env, one.env)
                self.record(one, "env", f"set {_listed('env', one.change.env)}", place)
        return structs.replace(job, steps=steps, call=call, env=env)

    def _with_matrix(self, job: Job, one: _Parsed, place: str) -> Job:
        at = one.change.at
        for key, values in one.change.matrix.items():
            matrix, name = nodes.field(job.strategy, "matrix"), Scalar(at, key)
            old = next((v for k, v in nodes.entries(matrix) if k.text.lower() == key.lower()), None)
            is_new, more = key in ("include", "exclude"), from_value(list(values), at)
            if any(isinstance(node, Expression) for node in (job.strategy, matrix)):
                pairs = (*nodes.entries(job.more_matrix), (name, more))
                job = structs.replace(job, more_matrix=Mapping(at, pairs))
                where = f"matrix.{key}" if is_new else f"any matrix.{key}"
                self.record(one, f"matrix.{key}", f"added {_shown(values)} to {where}", place)
            elif isinstance(matrix, Mapping) and (old or is_new):
                self.used.add((one, f"matrix.{key}"))
                if added := lacked(old, values):
                    longer = Mapping(at, ((Scalar(at, "matrix"), with_values(matrix, name, more)),))
                    job = structs.replace(job, strategy=_merged(job.strategy, longer))
                    self.record(
                        one, f"matrix.{key}", f"added {_shown(added)} to matrix.{key}", place
                    )
        return job

    def _step(
        self, step: Step, changes: Sequence[_Parsed], place: str, outer: tuple[str, ...] = ()
    ) -> Step:
        """`outer` has the paths of the composite actions that it is in."""
        if not isinstance(step.work, Script | Use):
            return step
        name, changed = written_name(step), step
        own = [one for one in changes if _selects(one.change, step)]
        if skip := next((one for one in reversed(own) if one.change.skip), None):
            self.used.update((one, key) for one in own for key in one.change.keys)
            self.record(skip, "skip", f'skipped "{name}"', place)
            return _skipped(step)
        for one in changes:
            if one in own:
                changed = self._edited(changed, one, f'"{name}"', place)
            elif not one.change.names_steps:  # The step's own value would hide the job's new one.
                hiding = {key.text for key, _ in nodes.entries(changed.env)} & set(one.change.env)
                changed = structs.replace(changed, env=_without(changed.env, hiding))
        use = changed.work
        if changes and isinstance(use, Use) and use.action.kind in ("local", "self"):
            return structs.replace(changed, work=self._inside(use, changes, place, outer))
        return changed

    def _inside(
        self, use: Use, changes: Sequence[_Parsed], place: str, outer: tuple[str, ...]
    ) -> Use:
        """Changes the steps of one of the repository's own composite actions."""
        path = use.action.path
        action = None if path in outer else find_action(self._root / path)
        steps = action.steps if action else ()
        edited = (self._step(step, changes, place, (*outer, path)) for step in steps)
        changed = tuple(step for step in edited if step not in steps)
        return structs.replace(use, changed_steps=changed) if changed else use

    def _edited(self, step: Step, one: _Parsed, name: str, place: str) -> Step:
        change, work, env = one.change, step.work, step.env
        if one.run:
            work = (
                structs.replace(work, text=one.run) if isinstance(work, Script) else Script(one.run)
            )
            self.record(one, "run", f"replaced {name} with another script", place)
        if one.uses:
            work = Use(one.uses, work.inputs if isinstance(work, Use) else None)
            self.record(one, "uses", f"replaced {name} with {one.uses.text}", place)
        if change.inputs and isinstance(work, Use):
            work = Use(work.action, _merged(work.inputs, one.inputs))
            self.record(one, "with", f"set {_listed('with', change.inputs)} of {name}", place)
        if change.env:
            env = _merged(env, one.env)
            self.record(one, "env", f"set {_listed('env', change.env)} of {name}", place)
        return structs.replace(step, work=work, env=env)


def _fits(pattern: str, names: Iterable[str]) -> bool:
    """No pattern sets no limit. A name may have brackets of its own."""
    wanted = pattern.lower().replace("[", "[[]")
    return not pattern or any(name and fnmatchcase(name.lower(), wanted) for name in names)


def _in_workflow(one: _Parsed, workflows: Iterable[Workflow]) -> bool:
    names = (name for w in workflows for name in (w.path, PurePath(w.path).name, w.name))
    return _fits(one.change.workflow, names)


def _selects(change: LocalChange, step: Step) -> bool:
    work = step.work
    by_action = not change.action or (
        isinstance(work, Use) and names_action(change.action, work.action)
    )
    names = ["" if step.id.startswith("__") else step.id, written_name(step)]
    return change.names_steps and by_action and _fits(change.step, names)


def _skipped(step: Step) -> Step:
    """Its action goes too, or that would be fetched and its pre step would run."""
    never, name = Expression(step.at, "false", "false"), Scalar(step.at, written_name(step))
    nothing = Script(Scalar(step.at, ""))
    return Step(step.at, step.id, nothing, never, step.name or name, background=step.background)


def _merged(old: Node | None, new: Node) -> Mapping:
    """Keys keep their order, which in a matrix makes the jobs' names."""
    if isinstance(old, Expression):
        old = Mapping(old.at, ((Expression(old.at, INSERT, "${{ insert }}"), old),))
    pairs = {key.text.lower(): (key, value) for key, value in nodes.entries(new)}
    before = old.pairs if isinstance(old, Mapping) else ()
    kept = [pairs.pop(key.text.lower(), (key, value)) for key, value in before]
    return Mapping(new.at, (*kept, *pairs.values()))


def _without(env: Node | None, names: Collection[str]) -> Node | None:
    if not names or not isinstance(env, Mapping):
        return env
    return Mapping(env.at, tuple(pair for pair in env.pairs if pair[0].text not in names))


def _listed(context: str, names: Iterable[str]) -> str:
    return ", ".join(f"{context}.{name}" for name in names)


def _shown(values: Iterable[Value]) -> str:
    return ", ".join(map(describe_value, values))
