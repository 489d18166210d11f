"""Makes a stored layer of what some steps wrote, unless that holds a secret."""

import itertools
import re
import stat
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from hotlap.common.errors import HotlapError
from hotlap.common.layer_folders import new_layer_name
from hotlap.common.masking import Masker, encode, for_names
from hotlap.runner.resources import WarmOptions
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.warm.facts import JobFacts
from hotlap.runner.warm.finder import layer_key
from hotlap.runner.warm.layer import KeptStep, LayerRecord, write_record
from hotlap.runner.warm.source import SourceFolder, counting_sizes
from hotlap.sandbox.host_environment import credentials_in, passwords_in
from hotlap.sandbox.inside.tasks.uv_records import RECORD, is_from_job
from hotlap.sandbox.layers.contents import Entry, layer_entries, status_digest, texts_found
from hotlap.sandbox.layers.stack import LayerStack
from hotlap.workflow.model import Step

_USES_SIZES = re.compile(rb"getsize|st_size|ST_SIZE|stat\(")
_SHORT_SHA = 7


class ObservedStep(NamedTuple):
    """One that has run since the job's last layer."""

    step: Step
    name: str
    began: float
    seconds: float
    facts: dict[str, str]
    accesses: dict[bytes, int]
    state: bytes
    has_token: bool


class LayerMaker:
    def __init__(
        self, job: RunningJob, options: WarmOptions, facts: JobFacts, source: SourceFolder
    ) -> None:
        self._job = job
        self._options = options
        self._facts = facts
        self._source = source

    def store(
        self, stack: LayerStack, parent: str, label: str, steps: Sequence[ObservedStep]
    ) -> str:
        """Gives the new name of the stack's top layer, or raises HotlapError or OSError."""
        options, entries = self._options, layer_entries(stack.top)
        secrets, commit = self._secrets(), encode(self._job.github["sha"][:_SHORT_SHA])
        fleeting = {encode(self._job.github["api_url"])} if self._job.api else set()
        given = secrets if self._may_hold_secrets(steps) else set()
        found = texts_found(entries, given, {*secrets, *fleeting, commit} - given)
        state = b"".join(one.state for one in steps)
        found |= {text for text in (*fleeting, commit) if text in state}
        if found & secrets or Masker(map(bytes.decode, secrets)).finds(state.decode()):
            raise HotlapError("it leaves a secret or the job's token in a file or variable")
        if found & fleeting:
            raise HotlapError("it keeps the address of the job's API, which ends with the job")
        kept = list(self._kept(steps))
        if commit in found:
            kept[-1].facts.update(self._facts.values(steps[-1].step, ["context github.sha"]))
        now, run = time.time(), self._job.run.id
        times, contents = (steps[0].began, now), status_digest(entries)
        facts, builds = self._facts.of_job, self._uv_builds(entries)
        write_record(stack.top, LayerRecord(label, run, *times, facts, kept, contents, builds))
        name = new_layer_name(layer_key(options.scopes[0], parent), now + options.lifetime + 1)
        stack.move_top(options.folder / name)
        return name

    def _uv_builds(self, entries: Sequence[Entry]) -> list[int]:
        return [
            status.st_mtime_ns
            for path, status in entries
            if path.endswith(f"/{RECORD}") and stat.S_ISREG(status.st_mode)
            if is_from_job(path, self._facts.job_began)
        ]

    def _secrets(self) -> set[bytes]:
        """Those that steps can have come by: of the run's, only its token and the checkouts'."""
        job = self._job
        given = (text for name, text in job.run.secrets.items() if name != "GITHUB_TOKEN")
        others = Masker(text for text in given if text.strip() not in self._checkout_tokens())
        masked = Masker([*job.log.masker.secrets, *credentials_in(job.environment.machine.env)])
        return {encode(one) for one in for_names(masked).secrets - others.secrets if one.isascii()}

    def _checkout_tokens(self) -> set[str]:
        return {one.token for one in self._job.checkouts.values() if one.token}

    def _may_hold_secrets(self, steps: Sequence[ObservedStep]) -> bool:
        variables = self._job.environment.machine.env
        has_config = any(path.endswith(b".git/config") for one in steps for path in one.accesses)
        return bool(
            any(one.has_token for one in steps)
            or (has_config and self._checkout_tokens())
            or passwords_in(variables)
            or credentials_in(variables)
        )

    def _kept(self, steps: Sequence[ObservedStep]) -> Iterator[KeptStep]:
        uses_sizes = False
        for one in steps:
            own = encode(ascii((msgspec.to_builtins(one.step), [*self._facts.variables.values()])))
            names: set[str] = set()
            for text in itertools.chain([own], self._source.texts(one.accesses)):
                names.update(self._facts.named_in(text))
                uses_sizes |= bool(_USES_SIZES.search(text))
            facts = one.facts | self._facts.values(one.step, sorted(names))
            accesses = counting_sizes(one.accesses) if uses_sizes else one.accesses
            yield KeptStep(one.name, one.seconds, facts, self._source.describe(accesses), one.state)
