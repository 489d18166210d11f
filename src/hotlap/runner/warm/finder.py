"""Finds a stored layer that is valid for a job's next steps, or else says why there is none."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from hotlap.common.layer_folders import drop_layer, expiry_of, hold_layer
from hotlap.runner.resources import WarmOptions
from hotlap.runner.warm.facts import JobFacts, changed
from hotlap.runner.warm.layer import LayerRecord, digest, read_record
from hotlap.runner.warm.source import SourceFolder
from hotlap.sandbox.layers.contents import layer_entries, status_digest
from hotlap.sandbox.layers.stack import LayerStack
from hotlap.workflow.model import Step

_MOST_KEPT = 5  # of one job's layers on one parent


class FoundLayer(NamedTuple):
    folder: Path
    record: LayerRecord
    hold: ExitStack  # keeps it from being dropped


class LayerMiss(NamedTuple):
    step: str  # the name of the first that is no longer valid
    why: str
    is_for_source: bool = False  # All else is as it was for that step.


def layer_key(scope: str, parent: str) -> str:
    """How the names of the layers start that can lie on `parent`."""
    return digest((scope, parent))


class LayerFinder:
    def __init__(
        self,
        options: WarmOptions,
        run: int,
        job: str,
        facts: JobFacts,
        source: SourceFolder,
        stack: LayerStack,
    ) -> None:
        self._options = options
        self._run = run
        self._job = job
        self._facts = facts
        self._source = source
        self._stack = stack

    def find(self, parent: str, steps: Sequence[Step], least: int) -> FoundLayer | LayerMiss | None:
        """The newest layer of at least `least` of these steps.

        A miss is told against the newest that the same job has made, or would have shared.
        """
        miss = None
        for folder, record in self._candidates(parent, self._options.scopes):
            if len(record.steps) < least:
                continue
            found = self._mismatch(folder, record, steps) or self._held(folder, record)
            if isinstance(found, FoundLayer):
                return found
            if found and (record.job == self._job or found.is_for_source):
                miss = miss or found
        return miss

    def drop_superseded(self, parent: str) -> None:
        """A step that reads all the source gets a new layer at every edit."""
        found = self._candidates(parent, self._options.scopes[:1])
        for folder in [folder for folder, record in found if record.job == self._job][_MOST_KEPT:]:
            self._drop(folder)

    def _drop(self, folder: Path) -> None:
        drop_layer(folder, self._options.folder.with_name("dropped"))

    def _candidates(self, parent: str, scopes: Sequence[str]) -> list[tuple[Path, LayerRecord]]:
        patterns = (f"{layer_key(scope, parent)}-*" for scope in scopes)
        folders = (one for pattern in patterns for one in self._options.folder.glob(pattern))
        found = [(folder, record) for folder in folders if (record := read_record(folder))]
        return sorted(found, key=lambda one: -one[1].made)

    def _mismatch(
        self, folder: Path, record: LayerRecord, steps: Sequence[Step]
    ) -> LayerMiss | None:
        if why := self._unfit_for_job(folder, record):
            return LayerMiss(self._facts.name_of(steps[0]), why)
        for kept, step in zip(record.steps, steps, strict=False):
            now = self._facts.values(step, kept.facts)
            why = next((changed(name) for name in now if now[name] != kept.facts[name]), "")
            if why:
                return LayerMiss(self._facts.name_of(step), why)
            if why := self._source.first_change(kept.seen):
                return LayerMiss(kept.name, why, is_for_source=True)
        if len(record.steps) > len(steps):
            return LayerMiss(record.steps[len(steps)].name, "the job's steps changed")
        return None

    def _unfit_for_job(self, folder: Path, record: LayerRecord) -> str:
        options, now = self._options, self._facts.of_job
        # The jobs of one run start a moment apart, and share a layer all the same.
        if (record.made if record.run == self._run else record.began) < options.not_before:
            return "this run makes its layers afresh"
        if not record.made <= time.time() < min(expiry_of(folder), record.made + options.lifetime):
            return "its layer has expired"
        differing = (name for name in now | record.facts if now.get(name) != record.facts.get(name))
        return next((f"{name} changed" for name in differing), "")

    def _held(self, folder: Path, record: LayerRecord) -> FoundLayer | LayerMiss:
        with ExitStack() as hold:
            try:
                hold.enter_context(hold_layer(folder))
                if not self._stack.can_mount(folder):
                    return LayerMiss(record.steps[0].name, "the machine's mounts changed")
                if status_digest(layer_entries(folder)) == record.contents:
                    os.utime(folder)  # The size cap drops what was used longest ago.
                    return FoundLayer(folder, record, hold.pop_all())
            except OSError:
                pass
        self._drop(folder)
        return LayerMiss(record.steps[0].name, "its layer was damaged or removed")
