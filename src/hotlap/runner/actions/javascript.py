"""A JavaScript action, run by the machine's Node.js."""

import subprocess
from functools import cache

from hotlap.common.errors import HotlapError
from hotlap.runner.action_loader import LoadedAction
from hotlap.runner.programs import find_node
from hotlap.runner.steps.contexts import input_variables
from hotlap.runner.steps.running_step import RunningStep
from hotlap.runner.steps.workflow_commands import execute

# GitHub itself runs actions that ask for an older Node on this one or a newer.
_OLDEST = 20


async def run_javascript(step: RunningStep, loaded: LoadedAction, entry: str) -> None:
    script = loaded.folder / entry
    if not script.is_file():
        raise HotlapError(f"the action names {entry}, which it does not have; was it built?")
    node = await step.target.program(_node(step, int(loaded.action.using.removeprefix("node"))))
    env = step.job.services().variables(step.address[0], step.target.env, step.env)
    env |= input_variables(step.action_inputs(loaded.action))
    await step.forward_services()
    if status := await execute(step, step.command([*node, step.target.path(script)], env=env)):
        raise HotlapError(f"The action failed with exit code {status}.")


def _node(step: RunningStep, wanted: int) -> str:
    fix = f"install Node.js {max(wanted, _OLDEST)} and put it on PATH, or use --skip-action"
    node = find_node(step.job.environment.machine.env["PATH"])
    if node is None:
        raise HotlapError(f"this action needs Node.js, which is not on PATH; {fix}")
    major = _major_version(node)
    if major < min(wanted, _OLDEST):
        raise HotlapError(f"this action needs Node.js {wanted}, but {node} is {major}; {fix}")
    if major < wanted:
        step.job.log.note(f"ran actions written for Node.js {wanted} on Node.js {major}")
    return node


@cache
def _major_version(node: str) -> int:
    answer = subprocess.run([node, "--version"], capture_output=True, text=True, check=False).stdout
    major = answer.removeprefix("v").partition(".")[0]
    return int(major) if major.isdigit() else 0
