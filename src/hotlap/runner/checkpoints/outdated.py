"""Finds the steps that would now do something else, though they are written as before."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.engine.spec import JobSpec
from hotlap.runner.actions.dispatch import is_built_in
from hotlap.runner.checkpoints.checkpoint import Checkpoint, DoneStep, without_positions
from hotlap.runner.job_set_up import env_and_defaults
from hotlap.runner.steps import contexts
from hotlap.runner.steps.running_job import RunningJob
from hotlap.sandbox.inside.tasks import globs
from hotlap.workflow.model import Reference, Script, Step, Use
from hotlap.workflow.named_contexts import expression_sources, first_names, named_contexts, value_at
from hotlap.workflow.nodes import text_of

_HASH_FILES = re.compile(r"hashfiles\(((?:\s*'[^']*'\s*,?)+)\)", re.IGNORECASE)
_OF_CONTAINERS = re.compile(r"job\.(container|services)\b")
# These take the source from git's objects, which leaves no trace on its files.
_COPIES_BY_GIT = re.compile(
    r"""git\+file: | \bgit\s(.*\s)?(archive | worktree\s+add
      | clone\s(.*\s)?"?(\.|file://\S*|\$\{?(PWD|GITHUB_WORKSPACE)\}?)"?\s+[^\s&;|])""",
    re.VERBOSE,
)


class JobChanges:
    """Between a job's checkpoint and now, apart from its steps and its checkouts."""

    def __init__(self, job: RunningJob, checkpoint: Checkpoint) -> None:
        self._job = job
        earlier = checkpoint.spec
        self._own_actions = checkpoint.own_actions
        self._actions: set[str] = set()  # those that have changed, by their references
        scope, given = contexts.scope_of(job, job.frame), checkpoint.given_env
        self._now = scope.contexts
        # The rest of `github` is new in every attempt.
        event = job.github["event"] | {"inputs": value_at(earlier.contexts, "github.event.inputs")}
        github = self._now["github"] | ({"event": event} if event["inputs"] else {})
        secrets = _earlier_secrets(checkpoint.given_secrets, job.secrets)
        old_scope = scope.extended(**earlier.contexts | {"github": github, "secrets": secrets})
        self._then = old_scope.contexts
        old_env, old_defaults = env_and_defaults(
            earlier, job.run.env if given is None else given, old_scope
        )
        env, defaults = env_and_defaults(job.spec, job.run.env, scope)
        self.variables = sorted({name for name, _ in env.items() ^ old_env.items()})
        self._has_new_defaults = defaults != old_defaults
        then = _machine(earlier, self._then, old_env)
        has_new_image = checkpoint.platform_image not in (None, job.platform_image)
        self._has_new_machine = has_new_image or then != _machine(job.spec, self._now, env)

    async def update_actions(self) -> None:
        """Gives the job the user's own actions as they are now. Its post steps may need them."""
        if self._own_actions is None:
            return
        loader, origin = self._job.actions, self._job.frame.origin
        versions = {text: one.version for text, one in self._own_actions.items()}
        loaded = [one.reference for one in self._own_actions.values()]
        for reference in (*loaded, *self._used_directly()):
            if await loader.version_of(reference, origin) != versions.get(reference.text, ""):
                self._actions.add(reference.text)
                loader.drop_replacement(reference)
        for reference in loaded:
            with contextlib.suppress(HotlapError):  # A step that needs it will say why.
                await loader.load(reference, origin)

    def why_outdated(self, step: Step, done: DoneStep, edited: Collection[str]) -> str:
        return done.outdated or next(self._reasons(step, done, edited), "")

    def _reasons(self, step: Step, done: DoneStep, edited: Collection[str]) -> Iterator[str]:
        for path in named_contexts(step):
            if value_at(self._then, path) != value_at(self._now, path):
                yield f"{path} has changed"
        yield from (f"it hashes {one}, which you have edited" for one in self._hashed(step, edited))
        words = set(re.findall(r"\w+", ascii(msgspec.to_builtins(step)).replace("\\n", " ")))
        yield from (f"the variable {name} has changed" for name in self.variables if name in words)
        if done.outcome == "skipped":
            return
        if self._has_new_machine:
            yield "the job's runs-on, image, container or services have changed"
        if used := next(filter(_OF_CONTAINERS.match, named_contexts(step)), None):
            yield f"it uses {used}, and containers start afresh"
        if isinstance(step.work, Script):
            if self._has_new_defaults:
                yield "the defaults for scripts have changed"
            if edited and _COPIES_BY_GIT.search(text_of(step.work.text)):
                yield f"it may have had {min(edited)} from git, which you have edited"
        elif isinstance(step.work, Use):
            yield from self._changed_actions(self._job.run.overrides.action_for(step.work.action))

    def _hashed(self, step: Step, edited: Collection[str]) -> list[str]:
        """A file that has been added was not there to be read."""
        calls = _HASH_FILES.findall("\n".join(expression_sources(step))) if edited else []
        workspace = str(self._job.folder.workspace)
        patterns = ("\n".join(call.split("'")[1::2]) for call in calls)
        files = (file for one in patterns for file in globs.matching_files(one, workspace))
        return [path for file in files if (path := os.path.relpath(file, workspace)) in edited]

    def _changed_actions(self, action: Reference) -> Iterator[str]:
        if action.text in self._actions:
            yield "its action has changed"
        if not is_built_in(action, self._job.run.overrides):
            inner = self._actions - {one.text for one in self._used_directly()}
            yield from (f"it may use {text}, which has changed" for text in sorted(inner))

    def _used_directly(self) -> list[Reference]:
        uses = (step.work for step in self._job.spec.job.steps if isinstance(step.work, Use))
        return [self._job.run.overrides.action_for(use.action) for use in uses]


def _earlier_secrets(given: Collection[str] | None, now: dict[str, str]) -> dict[str, str]:
    """Only their names were stored, so one that had a value is taken to have the same."""
    if given is None:
        return now
    still_empty = {name: "" for name, secret in now.items() if not secret}
    return still_empty | {name: now.get(name) or "***" for name in given}


def _machine(spec: JobSpec, values: Mapping[str, Any], env: Mapping[str, str]) -> object:
    """All that says where its steps run."""
    nodes = spec.job.container, spec.job.services
    named = [value_at(values, path) for path in named_contexts(*nodes)]
    named += [env] if "env" in first_names(*nodes) else []
    return spec.runs_on, without_positions(msgspec.to_builtins(nodes)), named
