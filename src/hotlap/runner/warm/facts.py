"""What a step depends on beside the source: its own text, and the values that it names.

A fact has a name, from which its value is found again in any later job.
"""

import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import INPUTS
from hotlap.devices.visible import LISTS
from hotlap.runner.checkpoints.checkpoint import fingerprint
from hotlap.runner.github_api.tokens import is_job_token
from hotlap.runner.steps import contexts
from hotlap.runner.steps.lifecycle import name_in_job
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.storage import CacheLookup, EventLoopBridge
from hotlap.runner.warm.layer import digest
from hotlap.runner.warm.machine import machine_facts
from hotlap.sandbox.downloads import kept_models
from hotlap.sandbox.layers.contents import entries_of, status_digest
from hotlap.workflow.action import Action
from hotlap.workflow.model import Origin, Step, Use
from hotlap.workflow.named_contexts import named_contexts, value_at
from hotlap.workflow.step_names import written_name

MAX_SHARED_FILES = 20_000

_VARIABLE = re.compile(rb"(GITHUB|RUNNER)_([A-Z_]+)")
_MAX_SHARED_NAMES = 2_000
_PER_RUN = ("GIT_CONFIG_VALUE_0",)  # It leads to the snapshot, whose use is observed.


class JobFacts:
    def __init__(self, job: RunningJob, checkouts: Iterable[str]) -> None:
        """Before the job's first step. `checkouts` are the ids of the steps that always run."""
        self._job = job
        self.job_began = time.time()
        self._checkouts = list(checkouts)
        self._bridge = EventLoopBridge()
        own = {name: text for name, text in job.environment.env.items() if name not in _PER_RUN}
        sandbox = job.environment.machine.sandbox
        assert sandbox
        self._env_nodes: tuple[object, ...] = (job.spec.workflow_env, job.spec.job.env)
        self.shares = sandbox.shares
        self._downloads = sandbox.downloads
        self.variables = {**sandbox.env, **own, **job.frame.layers[0].env}
        self._per_job = job.target.env.keys() - self.variables.keys()  # such as its devices
        self._per_job |= {name for name in LISTS if name in job.target.env}
        self.of_job = machine_facts(job.environment) | {
            "the job's defaults": digest((job.frame.defaults, job.debug)),
            **{f"the variable {name}": self._digest(text) for name, text in self.variables.items()},
        }

    def evaluated(
        self, step: Step, actions: Sequence[Action], *, is_skipped: bool
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The facts of a step with these actions, and the values that it is given, as text."""
        if is_skipped:
            reads_env = "env" in step.condition.source.lower()
            parts: tuple[object, ...] = (step.condition, step.env if reads_env else None)
            spec_parts = self._env_nodes if reads_env else ()
        else:
            parts, spec_parts = (step, actions), self._env_nodes
        paths = named_contexts(*parts, *spec_parts)
        given = {path: json.dumps(value) for path in paths if (value := self._context(path))}
        variables = (
            {} if is_skipped else {f"${name}": text for name, text in self.variables.items()}
        )
        named = (f"context {path}" for path in named_contexts(*parts))
        return self.values(step, ["step", "overrides", *named]), given | variables

    def of_fetched(
        self, lookups: Iterable[CacheLookup], actions: Iterable[Origin]
    ) -> dict[str, str]:
        """As a step found them. To find their values again takes a thread."""
        found: dict[str, object] = {f"cache {json.dumps(one[:2])}": one.found for one in lookups}
        found |= {f"action {one.repository}@{one.ref}": one.sha for one in actions}
        found |= {f"download {name}": name for name in kept_models(self._downloads)}
        return {name: self._digest(value) for name, value in found.items()}

    def name_of(self, step: Step) -> str:
        return self._job.log.masker.text(name_in_job(self._job, step))

    def named_in(self, text: bytes) -> Iterator[str]:
        """Nothing shows which variables a process reads, so those count that its texts name."""
        yield from (f"context {b'.'.join(one).lower().decode()}" for one in _VARIABLE.findall(text))
        # The look for a missing file may be answered from the kernel's cache, past any probe.
        yield from (f"names {path}" for path in self.shares if _names_folder(text, path))
        yield from (f"variable {name}" for name in self._per_job if os.fsencode(name) in text)
        if b"hotlap " in text:  # Its commands are given these.
            yield from ("history", "context matrix", "context inputs")

    def values(self, step: Step, names: Iterable[str]) -> dict[str, str]:
        return {name: self._digest(self._value(step, *name.split(" ", 1))) for name in names}

    def _value(self, step: Step, kind: str, subject: str = "") -> object:
        match kind:
            case "step":
                return step.id, fingerprint(step)
            case "overrides":
                return self._overrides(step)
            case "context":
                return self._context(subject)
            case "variable":
                return self._job.target.env.get(subject)
            case "cache":
                return self._cache_entry(*json.loads(subject))
            case "action":
                return self._action_commit(*subject.split("@", 1))
            case "download":
                return subject if os.path.exists(f"{self._downloads}/{subject}") else None
            case "history":
                files = sorted((self._job.folder.job_dir / INPUTS).glob("*"))
                return [(file.name, digest(file.read_bytes())) for file in files]
            case "names":
                return _shared(self.shares[subject], only_names=True)
        return _shared(self.shares[subject], only_names=False)

    def _context(self, path: str) -> Any:
        """What earlier steps left is the same while they are valid, but checkouts run anew."""
        job = self._job
        steps = {name: one for name, one in job.frame.steps.items() if name in self._checkouts}
        return value_at({**contexts.scope_of(job, job.frame).contexts, "steps": steps}, path)

    def _cache_entry(self, version: str, keys: list[str]) -> object:
        try:
            return self._bridge.wait(self._job.caches.find_stored(version, keys, None))
        except HotlapError as error:
            return error

    def _action_commit(self, repository: str, ref: str) -> object:
        try:
            return self._job.environment.machine.remotes.fetch(repository, ref).origin.sha
        except HotlapError as error:
            return error

    def _overrides(self, step: Step) -> object:
        job, overrides = self._job, self._job.run.overrides
        name = name_in_job(job, step)
        is_skipped = overrides.skips_step(step.id, name)
        # Its name may need what the steps before it have yet to leave.
        computed = overrides.skip_steps if "${{" in written_name(step) else ()
        if not isinstance(step.work, Use):
            return is_skipped, computed
        # An action has steps of its own.
        action = step.work.action
        is_skipped |= overrides.skips(action)
        other = overrides.action_for(action).text, overrides.replacement(action)
        is_built_in = action.name.startswith("actions/") and not other[1]
        inner = (overrides.skip_steps, overrides.skip_actions, overrides.replace_actions)
        return is_skipped, computed, other, is_built_in or inner

    def _digest(self, value: object) -> str:
        """The job's token and the port of its API are new in each job, and mean the same."""
        job, text = self._job, ascii(value)
        if is_job_token(token := job.secrets["GITHUB_TOKEN"]):
            text = text.replace(token, "").replace(job.github["api_url"], "")
        return digest(job.log.masker.disguise(text))


def changed(name: str) -> str:
    """Says that a step's fact is no longer the same."""
    kind, _, subject = name.partition(" ")
    return {
        "step": "the step changed",
        "overrides": "the steps or actions to skip or replace changed",
        "context": f"{subject} changed",
        "variable": f"the variable {subject} changed",
        "cache": "a cache that it looks for has been saved or dropped since, or is another ref's",
        "action": f"{subject} has moved",
        "download": f"{subject} is not among this run's downloads",
        "history": "it may read the history of tests or benchmarks, which changed",
    }.get(kind, f"the shared path {subject} changed")


def _names_folder(text: bytes, path: str) -> bool:
    """By its last name, since what comes before may be `~`, a variable or code."""
    name = re.escape(os.fsencode(os.path.basename(path)))
    return bool(re.search(rb"""[/'"]%b(?![\w.-])""" % name, text))


def _shared(folder: str, *, only_names: bool) -> object:
    try:
        if only_names:
            return [path for path, _ in itertools.islice(entries_of(folder), _MAX_SHARED_NAMES)]
        return status_digest(itertools.islice(entries_of(folder), MAX_SHARED_FILES + 1))
    except OSError as error:
        return error.filename
