"""A JavaScript action, run by the machine's Node.js."""

import subprocess
from functools import cache

from hotlap.common.errors import HotlapError
from hotlap.runner.actions.manifests import LoadedAction, action_inputs, input_variables
from hotlap.runner.programs import find_node
from hotlap.runner.steps.running_step import RunningStep

# GitHub itself runs actions that ask for an older Node on this one or a newer.
_OLDEST = 20


async def run_javascript(step: RunningStep, located: LoadedAction, entry: str) -> None:
    script = located.folder / entry
    if not script.is_file():
        raise HotlapError(f"the action names {entry}, which it does not have; was it built?")
    node = await step.place.program(_node(step, int(located.action.using.removeprefix("node"))))
    env = await _service_variables(step) | input_variables(action_inputs(step, located.action))
    if status := await step.execute([*node, step.place.path(script)], env=env):
        raise HotlapError(f"The action failed with exit code {status}.")


async def _service_variables(step: RunningStep) -> dict[str, str]:
    from hotlap.runner.services.job_services import open_services

    services = open_services(step.job)
    step.job.service_user = step.address[0]
    if step.job.has_container and not services.is_forwarded:
        services.is_forwarded = True
        await step.run_inside(
            "service_forwarder", step.place.path(services.socket), str(services.port)
        )
    return services.variables(step.env)


def _node(step: RunningStep, wanted: int) -> str:
    fix = f"install Node.js {max(wanted, _OLDEST)} and put it on PATH, or use --skip-action"
    node = find_node(step.job.machine.env["PATH"])
    if node is None:
        raise HotlapError(f"this action needs Node.js, which is not on PATH; {fix}")
    major = _major_version(node)
    if major < min(wanted, _OLDEST):
        raise HotlapError(f"this action needs Node.js {wanted}, but {node} is {major}; {fix}")
    if major < wanted:
        step.job.note(f"ran actions written for Node.js {wanted} on Node.js {major}")
    return node


@cache
def _major_version(node: str) -> int:
    answer = subprocess.run([node, "--version"], capture_output=True, text=True, check=False).stdout
    major = answer.removeprefix("v").partition(".")[0]
    return int(major) if major.isdigit() else 0
