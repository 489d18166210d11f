"""What keeps a job from using layers at all, or a step from being kept in one."""

import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence

from hotlap.common.masking import for_names
from hotlap.runner.actions.dispatch import is_built_in
from hotlap.runner.github_api.tokens import for_other_hosts
from hotlap.runner.steps.last_script import may_run
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.warm.docker_commands import docker_command
from hotlap.runner.warm.facts import MAX_SHARED_FILES
from hotlap.sandbox.layers.contents import entries_of
from hotlap.workflow.action import Action
from hotlap.workflow.model import Script, Step, Use

# The other built-in actions pass files between jobs, or check out from inside another action.
_HELD_BUILT_INS = re.compile(r"actions/cache|.*/(setup-.*|retry)")
_CACHE_READ = re.compile(r"GET /(_apis/artifactcache/cache|hotlap/blobs/)|.*/GetCacheEntry")
_REPORT = re.compile(r"(?!wrappers\.)[a-z].*\.json")
_LEAST_ROOM = 64 << 20
_CLOCK_TICK, _CLOCK_SKEW = 0.02, 300  # in seconds; the second is a file server's


def is_checkout(job: RunningJob, step: Step) -> bool:
    return built_in_name(job, step) == "actions/checkout" and not step.background


def counts_caches(job: RunningJob, step: Step) -> bool:
    """A set-up action's cache only spares downloads, unless later steps can ask if it was hit."""
    return not (step.id.startswith("__") and "/setup-" in built_in_name(job, step))


def job_obstacle(job: RunningJob, has_pre_steps: bool) -> str:
    """After its set-up, which has loaded its actions."""
    layer, actions = job.folder.layer, job.actions.loaded
    steps = [step for step in job.spec.job.steps if may_run(step, job.spec.contexts)]
    steps += (step for action in actions for step in action.steps)
    if job.environment.machine.sandbox is None:
        return "it has no sandbox"
    if job.has_container or job.context.get("services"):
        return "it has a container or services"
    if any(action.using == "docker" for action in actions):
        return "it uses Docker"
    if command := docker_command(steps):
        return f"it uses Docker, in `{command}`"
    if "read" not in job.spec.cache_access:
        return "its cache-mode does not allow reading"
    if has_pre_steps:
        return "one of its actions has a pre step"
    if any(layer.glob("memory-*")):
        return "the state folder's file system cannot hold them"
    if any(layer.glob("entries-*")):
        return "a disk is mounted inside home"
    return ""


def secret_among(job: RunningJob, given: Mapping[str, str]) -> str:
    """The name of a value that holds a secret other than the job's token."""
    token = job.secrets["GITHUB_TOKEN"]
    others = for_names(job.log.masker).secrets.intersection(job.run.secrets.values()) - {token}
    for name, text in given.items():
        is_secret = name.split(".")[0] == "secrets" and text != json.dumps(token)
        if is_secret or any(one in text or json.dumps(one)[1:-1] in text for one in others):
            return name
    return ""


def step_obstacle(
    job: RunningJob,
    step: Step,
    actions: Sequence[Action],
    given: Mapping[str, str],
    *,
    is_skipped: bool,
) -> str:
    """For one that is over, with the `actions` that it loaded and the values it was `given`."""
    if name := secret_among(job, given):
        return f"it is given a secret, in {name}"
    if is_skipped:
        return ""
    if step.background or not isinstance(step.work, Script | Use):
        return "it runs beside other steps"
    if job.frame.results[step.id].outcome != "success":
        return "it failed"
    if job.has_failed_step:
        return "a step of its action failed"
    for one in (step, *(inner for action in actions for inner in action.steps)):
        if (name := built_in_name(job, one)) and not _HELD_BUILT_INS.fullmatch(name):
            return f"it uses {name}"
    real_token = for_other_hosts(job.secrets["GITHUB_TOKEN"])
    runs_commands = not built_in_name(job, step) or built_in_name(job, step).endswith("/retry")
    if real_token and runs_commands and any(real_token in text for text in given.values()):
        return "it is given a token for the real GitHub, where its writes cannot be seen"
    return ""


def built_in_name(job: RunningJob, step: Step) -> str:
    if not isinstance(step.work, Use):
        return ""
    action = job.run.overrides.action_for(step.work.action)
    return action.name if is_built_in(action, job.run.overrides) else ""


def effect(job: RunningJob, *, used_remote: bool, used_git: bool) -> str:
    """What the job has done, or met with, that keeps its last step out of a layer."""
    if job.log.has_added_masks:
        return "it masks a value"
    if used_remote:
        return "it fetches from the repository or pushes to it"
    if used_git and any(checkout.token for checkout in job.checkouts.values()):
        return "it runs git with a token for the real GitHub, and may push"
    if shutil.disk_usage(job.folder.slot).free < _LEAST_ROOM:
        return "the disk is nearly full, so its files may be incomplete"
    if any(_REPORT.fullmatch(name) for name in os.listdir(job.folder.job_dir)):
        return "it leaves a report for the run"
    calls = (" ".join(request) for request in job.requests())
    call = next((one for one in calls if not _CACHE_READ.match(one)), "")
    return call and f"it calls the job's API or uploads something ({call})"


def share_obstacle(job: RunningJob, used: Iterable[str], since: float) -> str:
    """A step may read a shared path, if that is small enough to check before each reuse."""
    sandbox = job.environment.machine.sandbox
    assert sandbox
    found = (_unfit_share(path, sandbox.shares[path], since) for path in used)
    return next(filter(None, found), "")


def _unfit_share(path: str, folder: str, since: float) -> str:
    try:
        entries = list(itertools.islice(entries_of(folder), MAX_SHARED_FILES + 1))
    except OSError as error:
        return f"it uses the shared path {path}, which cannot be checked: {error.strerror}"
    if len(entries) > MAX_SHARED_FILES:
        return f"it uses the shared path {path}, which has too many files to check"
    for _, found in entries:
        margin = _CLOCK_TICK if os.major(found.st_dev) else _CLOCK_SKEW
        if found.st_ctime > since - margin:
            return f"it uses the shared path {path}, which has just been written"
    return ""
