"""A Docker action: an image, or a Dockerfile that is built first."""

import contextlib
import hashlib
import json
import re
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.expressions import Scope
from hotlap.runner.action_loader import LoadedAction
from hotlap.runner.actions.script import split_words
from hotlap.runner.containers.client import WORK, DockerClient
from hotlap.runner.steps.contexts import input_variables
from hotlap.runner.steps.running_step import RunningStep
from hotlap.runner.steps.workflow_commands import execute
from hotlap.sandbox.docker import host_programs
from hotlap.sandbox.inside.arguments import Arguments
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.target import SANDBOX_PACKAGE, inside_arguments, own_python
from hotlap.workflow.nodes import scalars
from hotlap.workflow.shapes import TEXT, list_of
from hotlap.workflow.templates import render, render_texts


async def run_docker_action(step: RunningStep, loaded: LoadedAction, entrypoint: str) -> None:
    job, action = step.job, loaded.action
    docker = await DockerClient.connect(job.environment, job.run.snapshot)
    image = await _image(step, docker, loaded)
    inputs = step.action_inputs(action)
    scope = Scope({"inputs": inputs})
    if action.args:
        arguments = [item.text for item in scalars(render(action.args, list_of(TEXT), scope))]
    else:
        arguments = split_words(inputs.get("args", ""))
    command = await _command(docker, image, entrypoint or inputs.get("entrypoint", ""), arguments)
    services = job.services()
    if host_programs.IS_POSSIBLE:
        python = host_programs.with_host_libraries(own_python())
        package = f"{host_programs.EXTERNALS}{SANDBOX_PACKAGE}"
        forwarder = inside_arguments("service_forwarder", package)
        socket = f"{WORK}/{services.socket.relative_to(job.folder.work)}"
        command = [*python, *forwarder, socket, str(services.port), *command]
    paths = _paths(step)
    env = render_texts(action.env, scope)
    env |= services.variables(step.address[0], job.target.env, step.env)
    env |= step.api_variables(f"{WORK}/{job.folder.job_dir.relative_to(job.folder.work)}", {})
    env |= step.own_variables() | input_variables(inputs)
    translated = {name: _translated(step, value, paths) for name, value in env.items()}
    translated.pop("PATH", None)  # It is the host's, and the image has its own.
    lease = job.environment.devices.container_env()
    options, values = docker.env_options(translated | docker.base_env() | lease)
    name = f"hotlap-{job.folder.id}-{job.environment.file_number()}"
    options += [*docker.job_mounts(), *(f"--volume={host}:{seen}" for host, seen in paths.items())]
    options += [f"--network={job.context.get('container', {}).get('network', 'bridge')}"]
    options += [docker.label, f"--name={name}", "--workdir=/github/workspace"]
    options += map("=".join, job.environment.limits.container_options(Arguments([])))
    run = docker.command(
        "run", *options, f"--entrypoint={command[0]}", image, *command[1:], env=values
    )
    try:
        status = await execute(step, run, docker.target)
    finally:
        with contextlib.suppress(HotlapError):  # The job's own clean-up tries again.
            await docker.briefly("rm", "--force", "--volumes", name)
    if status:
        raise HotlapError(f"The Docker action failed with exit code {status}.")


async def _image(step: RunningStep, docker: DockerClient, loaded: LoadedAction) -> str:
    named = loaded.action.image
    if not re.search(r"(^|/)dockerfile[^/]*$|dockerfile$", named, re.IGNORECASE) or "://" in named:
        image = named.removeprefix("docker://")
        await docker.ensure_image(image, step.log)
        return image
    file = loaded.folder / named
    if not file.is_file():
        raise HotlapError(f"the action names {named}, which it does not have")
    # One name for each action, so that builds replace each other instead of piling up.
    source = f"{step.job.github['repository']} {file.relative_to(step.job.folder.work)}"
    tag = f"hotlap-action:{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    built = step.job.environment.scratch_file(".image")
    step.log.line("##[group]Building the action's image")
    options = ("--force-rm", f"--tag={tag}", f"--iidfile={built}", f"--file={file}")
    status = await docker.logged(step.log, "build", *options, str(file.parent))
    step.log.line("##[endgroup]")
    if status:
        raise HotlapError(f"Docker build failed with exit code {status}")
    return built.read_text().strip()


async def _command(
    docker: DockerClient, image: str, entrypoint: str, arguments: list[str]
) -> list[str]:
    if entrypoint:
        return [entrypoint, *arguments]
    config = json.loads(await docker.output("image", "inspect", image))[0]["Config"] or {}
    arguments = arguments or config.get("Cmd") or []
    command: list[str] = [*(config.get("Entrypoint") or []), *arguments]
    if not command:
        raise HotlapError(f"the image {image} has no command; give the step args or an entrypoint")
    return command


def _paths(step: RunningStep) -> dict[Path, str]:
    """Where a Docker action sees the job's folders, the innermost first."""
    folder = step.job.folder
    return {
        folder.workspace: "/github/workspace",
        folder.command_files: "/github/file_commands",
        folder.temp: "/github/runner_temp",
    }


def _translated(step: RunningStep, value: str, paths: dict[Path, str]) -> str:
    for host, seen in ({step.job.folder.event_file.parent: "/github/workflow"} | paths).items():
        if is_within(value, prefix := step.target.path(host)):
            return seen + value[len(prefix) :]
    return value
