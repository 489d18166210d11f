"""A JavaScript action, run by the Node.js that it asks for."""

import asyncio

from hotlap.common.errors import HotlapError
from hotlap.runner import node
from hotlap.runner.action_loader import LoadedAction
from hotlap.runner.programs import find_node
from hotlap.runner.steps.contexts import input_variables
from hotlap.runner.steps.running_step import RunningStep
from hotlap.runner.steps.workflow_commands import execute
from hotlap.sandbox.downloads import DOWNLOADS, KEPT_TOOLS, complete_tools


async def run_javascript(step: RunningStep, loaded: LoadedAction, entry: str) -> None:
    script = loaded.folder / entry
    if not script.is_file():
        raise HotlapError(f"the action names {entry}, which it does not have; was it built?")
    program = await step.target.program(await _node(step, loaded.action.using))
    env = step.job.services().variables(step.address[0], step.target.env, step.env)
    env |= input_variables(step.action_inputs(loaded.action))
    await step.forward_services()
    tools = complete_tools(step.job.folder)
    if status := await execute(step, step.command([*program, step.target.path(script)], env=env)):
        raise HotlapError(f"The action failed with exit code {status}.")
    await _keep_tools(step, complete_tools(step.job.folder) - tools)


async def _keep_tools(step: RunningStep, names: set[str]) -> None:
    """At once, before later steps install into them. A container's may suit only its image."""
    if names and step.job.environment.machine.sandbox and not step.job.has_container:
        tool_cache = step.target.path(step.job.folder.tools)
        try:
            await step.run_inside("tasks.tools", tool_cache, f"{DOWNLOADS}/{KEPT_TOOLS}", *names)
        except HotlapError as error:
            step.log.warning(f"Its tools were not kept for the next run: {error}")


async def _node(step: RunningStep, using: str) -> str:
    """If the one that is asked for cannot be had, another that GitHub could have used will do."""
    machine, oldest = step.job.environment.machine, node.MAJORS[0]
    is_forced = step.env.get("FORCE_JAVASCRIPT_ACTIONS_TO_NODE24", "").lower() == "true"
    wanted = 24 if is_forced else node.asked_for(using)
    if installed := node.installed_node(machine.env, wanted):
        return installed
    try:
        return await asyncio.to_thread(
            node.official_node, machine.home, wanted, offline=machine.offline
        )
    except HotlapError as error:
        cause = str(error)
    other = find_node(machine.env["PATH"])
    if other and (major := node.major_version(other)) >= oldest:
        step.job.log.note(f"ran actions written for Node.js {wanted} on Node.js {major}: {cause}")
        return other
    here = f"{other} is {major}" if other else "there is none on PATH"
    fix = f"install Node.js {wanted} and put it on PATH, or use --skip-action"
    raise HotlapError(f"this action needs Node.js {wanted}, and {cause}. Here {here}; {fix}")
