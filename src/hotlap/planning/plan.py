"""A run's plan: all that the run is made from, frozen when it starts. Both drivers store it."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from msgspec import Struct, structs

from hotlap.common.errors import HotlapError, Problems
from hotlap.common.job_settings import text_digest
from hotlap.common.masking import Masker
from hotlap.common.versioned import StoredFormat
from hotlap.engine.selection import Selection
from hotlap.engine.state_machine import Engine
from hotlap.events import RunStarted
from hotlap.expressions import Scope, lookup, to_text
from hotlap.source.payloads import run_title
from hotlap.workflow.inputs import typed_inputs
from hotlap.workflow.model import Trigger, Workflow

# Whose code it is: a commit of the repository, a fork's, a working tree's that was sent with
# `hotlap run --remote`, or a working tree's here that has changes.
Trust = Literal["own", "fork", "remote", "uncommitted"]
EVENTS_WITH_INPUTS = ("workflow_dispatch", "workflow_call")


class RunSource(Struct, frozen=True):
    """The commit that a run is about, and its repository."""

    identity: str
    name: str
    server_url: str
    default_branch: str
    sha: str
    pushed: tuple[str, ...]  # the refs that jobs find at that commit, wherever they are by now
    more_refs: dict[str, str] = {}  # beside the repository's branches and tags


class JobOptions(Struct, frozen=True):
    """The flags of `hotlap run` that reach the jobs on any machine."""

    env: dict[str, str] = {}
    skip_steps: tuple[str, ...] = ()
    skip_actions: tuple[str, ...] = ()


class NotStarted(Struct, frozen=True):
    """A workflow that gets no plan."""

    path: str
    reason: str
    events: list[str]  # those that it runs on
    problems: list[str]


class RunPlan(Struct, frozen=True):
    """It holds no secret in the clear."""

    source: RunSource
    workflow: Workflow  # with those that it calls
    contexts: dict[str, Any]
    trust: Trust = "own"
    selection: Selection = Selection()
    options: JobOptions = JobOptions()
    replaces_actions: bool = False  # by --action, whose folders only this machine has
    # Only a server sets the rest.
    status_sha: str = ""  # the commit that gets the result as a status
    depth: int = 0  # how many runs led to it through workflow_run
    sealed_secrets: bytes = b""  # those that came with a working tree
    keeps_from: int | None = None  # the run whose successful jobs need not run again
    resumes_at: str | None = None  # the step at which its failed jobs go on; "" is the failed one
    is_cold: bool = False  # whatever the settings say of layers
    mistakes: str = ""  # why the workflow cannot start
    is_github_runner: bool = False  # Its one job is not its workflow's, but what GitHub sends.

    @property
    def github(self) -> dict[str, Any]:
        github: dict[str, Any] = self.contexts["github"]
        return github

    @property
    def trigger(self) -> Trigger:
        """The one that declares the run's inputs."""
        triggers = self.workflow.triggers
        return triggers.get(self.github["event_name"]) or triggers.get("workflow_call") or Trigger()

    @property
    def is_altered(self) -> bool:
        """Whether this run's flags or the user's changes make its steps differ from the file's."""
        skips = self.options.skip_steps or self.options.skip_actions
        return bool(self.workflow.changes or skips or self.replaces_actions)

    @property
    def gets_secrets(self) -> bool:
        """Those that a server keeps for the repository."""
        return self.trust == "own" and self.github["secret_source"] == "Actions"

    @property
    def cache_scopes(self) -> list[str]:
        """The refs whose caches the run sees, in order. It saves only to the first.

        A fork's own is its pull request's, whatever the event.
        """
        own = self.github["ref"]
        if self.trust == "fork":
            own = f"refs/pull/{self.github['event']['pull_request']['number']}/merge"
        branches = (self.github["base_ref"], self.source.default_branch)
        return [own, *(f"refs/heads/{one}" for one in branches if one)]

    def describe_inputs(self) -> str:
        """For the names of configurations. Free text may be private, so it is only told apart."""
        trigger = self.workflow.triggers.get(self.github["event_name"], Trigger())

        def shown(name: str, text: str) -> str:
            is_free = name not in trigger.inputs or trigger.inputs[name].type == "string"
            return text_digest(text) if is_free else text

        texts = {name: to_text(one) for name, one in (self.contexts.get("inputs") or {}).items()}
        return " ".join(f"{name}={shown(name, one)}" for name, one in sorted(texts.items()) if one)

    def with_contexts(self, **contexts: Any) -> Self:
        return structs.replace(self, contexts=self.contexts | contexts)

    def with_edited(self, workflow: Workflow) -> Self:
        """An input gets its new default if it is new, or had the old one."""
        if self.selection.jobs and not self.selection.job_ids(workflow):
            named = ", ".join(self.selection.jobs)
            raise HotlapError(f"{workflow.path} no longer has the job {named}; use `hotlap run`")
        edited = structs.replace(self, workflow=workflow)
        old, new = (
            typed_inputs(one.trigger.inputs, {}, Scope(self.contexts), Problems())
            for one in (self, edited)
        )
        if old == new:
            return edited
        texts = self.github["event"].get("inputs") or {}
        given = {
            name: to_text(texts.get(name, value))
            for name, value in self.contexts["inputs"].items()
            if value != old.get(name) or value == new.get(name)
        }
        problems = Problems()
        contexts = run_contexts(self.github, self.contexts["vars"], edited.trigger, given, problems)
        problems.raise_errors()
        return edited.with_contexts(**contexts)

    def start_event(self, run: int, masker: Masker) -> RunStarted:
        title = masker.text(run_title(self.workflow, self.contexts))
        changes = tuple(map(masker.text, self.workflow.changes))
        given = self.github["event"].get("inputs") if self.contexts.get("inputs") else None
        inputs = {name: masker.text(to_text(text)) for name, text in (given or {}).items()}
        is_uncommitted = self.trust == "uncommitted"
        return RunStarted(run, self.github["workflow"], title, changes, inputs, is_uncommitted)

    def engine(self) -> Engine:
        return Engine(self.workflow, self.contexts, self.selection)


PLAN_FORMAT = StoredFormat[RunPlan]("plan", RunPlan)


def run_contexts(
    github: dict[str, Any],
    variables: Mapping[str, str],
    trigger: Trigger,
    given_inputs: Mapping[str, str],
    problems: Problems,
) -> dict[str, Any]:
    """What a run starts with. As on GitHub, `inputs` is typed, and the event has them as text."""
    contexts = {"github": github, "vars": variables}
    inputs = typed_inputs(trigger.inputs, given_inputs, Scope(contexts), problems)
    if github["event_name"] in EVENTS_WITH_INPUTS:
        # A number keeps its own digits, of which a float holds only 15.
        texts = {
            name: (type(value) in (int, float) and lookup(given_inputs, name)) or to_text(value)
            for name, value in inputs.items()
        }
        contexts["github"] = github | {"event": github["event"] | {"inputs": texts or None}}
    return contexts | {"inputs": inputs}
