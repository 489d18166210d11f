"""Drafts a hotlap.toml from a repository's labels and this machine's devices."""

import json
import textwrap
from collections.abc import Collection, Iterator
from typing import Any

from hotlap.common.errors import HotlapError, Problems
from hotlap.config import Runner, Settings
from hotlap.devices.hardware import Hardware
from hotlap.devices.labels import read_labels
from hotlap.devices.matching import find_runner
from hotlap.devices.model import Device
from hotlap.engine.preview import JobPreview, preview
from hotlap.engine.selection import Selection
from hotlap.engine.spec import RunsOn
from hotlap.expressions import Scope
from hotlap.source.workflow_files import WorkflowFiles, find_workflows
from hotlap.source.working_tree import WorkingTree
from hotlap.worker.capacity import WorkerCapacity
from hotlap.workflow.inputs import typed_inputs
from hotlap.workflow.model import Workflow

_HEAD = """\
# Hotlap's settings for this repository. `hotlap check` validates them.

# share = ["/data", "/blob=~/blob"]   # real, writable paths in the sandbox
# pass-env = ["WANDB_*"]              # more of your variables for jobs
# concurrent-jobs = 8
"""
_RUNNERS = """\
# A job goes to the first runner that has all its labels, and gets that many `devices`. Without
# one, the labels themselves are read. A runner also takes kind, model, device-memory, cpus,
# memory, network, exclusive, priority and env. With `enforce`, cpus and memory are limits.
"""
_EXAMPLE_RUNNER = """\
# [[runners]]
# labels = ["self-hosted", "gpu"]
# devices = 1
# enforce = true
"""
_TAIL = """\
# [actions]
# skip = ["codecov/codecov-action"]
# replace = { "some/action" = "./ci/my-copy" }

# What runs here do differently from a workflow's file. Also: env, vars, matrix, run, uses, with.
# [[changes]]
# step = "Free disk space"
# skip = true

# Your own signs of why a job failed, for `hotlap why`.
# [[causes]]
# pattern = 'loss is nan'
# kind = "divergence"
# hint = "Lower the learning rate."
"""


def draft_settings(tree: WorkingTree, settings: Settings) -> tuple[str, list[str]]:
    """The text, and the workflows that could not be read."""
    jobs, unread = _jobs_by_runner(tree)
    hardware = Hardware(settings.devices)
    capacity = WorkerCapacity.here(hardware)
    runners = [_runner(one, jobs[one], capacity) for one in _worth_a_runner(jobs, capacity)]
    devices = _devices(hardware.found.devices)
    return "\n".join([_HEAD, _RUNNERS, *(runners or [_EXAMPLE_RUNNER]), *devices, _TAIL]), unread


def _worth_a_runner(wanted: Collection[RunsOn], capacity: WorkerCapacity) -> list[RunsOn]:
    """Those that get devices here, and others only if they would go to one of those runners."""
    served = [one for one in wanted if _count(one) and not capacity.fit(one).unavailable]
    runners = [Runner(labels=one.labels, group=one.group) for one in served]
    caught = (one for one in wanted if find_runner(runners, one.labels, one.group))
    # The fewest labels first, or a job would go to a runner that has more than its own.
    return sorted(caught, key=lambda one: (len(one.labels), one.group, one.labels))


def _count(runs_on: RunsOn) -> int:
    wish = read_labels([*runs_on.labels, *filter(None, [runs_on.group])])
    return wish.count if wish else 0


def _jobs_by_runner(tree: WorkingTree) -> tuple[dict[RunsOn, list[str]], list[str]]:
    files = WorkflowFiles(tree.root, tree.root)
    jobs: dict[RunsOn, list[str]] = {}
    unread = []
    for file in find_workflows(tree.root):
        try:
            previews = _previews(files.load(file), tree.name)
        except HotlapError:
            unread.append(file.name)
            continue
        for job in previews:
            if job.runs_on and job.runs_on.names:
                labels = tuple(sorted({label.lower() for label in job.runs_on.labels}))
                jobs.setdefault(RunsOn(labels, job.runs_on.group), []).append(job.id)
    return jobs, unread


def _previews(workflow: Workflow, repository: str) -> list[JobPreview]:
    """With the inputs' defaults, since labels are often chosen by one."""
    github = {"repository": repository, "repository_owner": repository.partition("/")[0]}
    contexts = {"github": github, "vars": {}}
    inputs: dict[str, Any] = {}
    for trigger in workflow.triggers.values():
        inputs |= typed_inputs(trigger.inputs, {}, Scope(contexts), Problems())
    return preview(workflow, contexts | {"inputs": inputs}, Selection())


def _runner(runs_on: RunsOn, jobs: list[str], capacity: WorkerCapacity) -> str:
    names = list(dict.fromkeys(jobs))
    users = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
    fit = capacity.fit(runs_on)
    here = f"Here: {fit.summary}." if fit.summary else ""
    here = f"Not here: {fit.unavailable.partition(';')[0]}." if fit.unavailable else here
    lines = [
        _comment(f"For {users}. {here}"),
        "[[runners]]",
        f"labels = [{', '.join(map(_quoted, runs_on.labels))}]" if runs_on.labels else "",
        f"group = {_quoted(runs_on.group)}" if runs_on.group else "",
        f"devices = {_count(runs_on)}",
        "enforce = true",
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _devices(devices: tuple[Device, ...]) -> Iterator[str]:
    """As comments: declared devices replace discovery, for all who share the file."""
    found = "These are this machine's devices." if devices else "This machine shows no accelerator."
    advice = "Declare devices only to use fewer or those that have no probe, in your own file."
    yield _comment(f"{found} {advice}") + "\n"
    for one in devices or [Device("cuda", "0", 0, "Tesla V100", 32 << 30)]:
        values = {"kind": one.kind, "id": one.id, "model": one.model}
        values["memory"] = f"{one.memory >> 20}MiB" if one.memory else ""
        lines = [f"# {key} = {_quoted(value)}\n" for key, value in values.items() if value]
        yield "".join(["# [[devices]]\n", *lines])


def _comment(text: str) -> str:
    printable = "".join(one if one.isprintable() else " " for one in text)
    return textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")


def _quoted(text: str) -> str:
    """JSON's escapes are TOML's too, but JSON leaves DEL as it is."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
