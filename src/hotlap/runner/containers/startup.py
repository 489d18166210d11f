"""Starts a job's `container` and its `services`."""

import asyncio
import json
import shlex
from typing import Any

import msgspec
from msgspec import Struct

from hotlap.common.errors import HotlapError
from hotlap.expressions import Scope
from hotlap.runner.containers.client import WORK, DockerClient
from hotlap.runner.containers.job_container import JobContainer
from hotlap.runner.logs.job_logger import StepLog
from hotlap.sandbox.devices import narrow_device_lists
from hotlap.sandbox.inside.docker.devices import NVIDIA_LIST
from hotlap.sandbox.inside.docker.options import make_name_unique, read_run_arguments
from hotlap.workflow.nodes import Node, Scalar, entries, to_value
from hotlap.workflow.schema import CONTAINER, SERVICES
from hotlap.workflow.shapes import NULL
from hotlap.workflow.templates import render


class ContainerDefinition(Struct, frozen=True):
    image: str = ""
    options: str = ""
    env: dict[str, str] = {}
    ports: list[str] = []
    volumes: list[str] = []
    credentials: dict[str, str] = {}
    entrypoint: str = ""
    command: str = ""
    is_job: bool = False  # not a service


def read_definitions(
    container: Node | None, services: Node | None, scope: Scope
) -> tuple[ContainerDefinition, dict[str, ContainerDefinition]]:
    """An empty image means no container: workflows use that to switch one off."""
    own = _definition(render(container, CONTAINER, scope)) if container else ContainerDefinition()
    listed = entries(render(services, SERVICES | NULL, scope)) if services else []
    named = {name.text: _definition(node) for name, node in listed}
    return own, {name: service for name, service in named.items() if service.image}


async def start_containers(
    docker: DockerClient,
    own: ContainerDefinition,
    services: dict[str, ContainerDefinition],
    github_login: tuple[str, str],
    log: StepLog,
) -> tuple[JobContainer | None, dict[str, Any]]:
    """The job's own container, if it has one, and what they all add to the `job` context."""
    network = f"hotlap_{docker.folder.id}" if services else ""
    if network:  # Networks are slow to make and few to be had, and only services need one.
        await docker.output("network", "create", docker.label, network)
    context: dict[str, Any] = {"container": {"network": network or "bridge"}, "services": {}}
    started = {
        name: await _start_service(docker, name, _logged_in(one, *github_login), network, log)
        for name, one in services.items()
    }
    container = None
    if own.image:
        container = await _start_job_container(docker, _logged_in(own, *github_login), network, log)
        context["container"]["id"] = container.id
    for name, container_id in started.items():
        facts = await _until_healthy(docker, name, container_id, log)
        published = (facts["NetworkSettings"]["Ports"] or {}).items()
        ports = {port.split("/")[0]: hosts[0]["HostPort"] for port, hosts in published if hosts}
        context["services"][name] = {"id": container_id, "network": network, "ports": ports}
    return container, context


def _definition(node: Node) -> ContainerDefinition:
    fields = {"image": node.text} if isinstance(node, Scalar) else to_value(node)
    definition = msgspec.convert(fields, ContainerDefinition)
    return msgspec.structs.replace(definition, image=definition.image.removeprefix("docker://"))


async def _start_service(
    docker: DockerClient, name: str, service: ContainerDefinition, network: str, log: StepLog
) -> str:
    log.line(f"Starting the service {name} from {service.image}")
    entrypoint = [f"--entrypoint={service.entrypoint}"] if service.entrypoint else []
    try:
        command = shlex.split(service.command)
    except ValueError as error:
        raise HotlapError(f"cannot read the command of the service {name}: {error}") from None
    joining = [f"--network={network}", f"--network-alias={name}"]
    return await _start(docker, service, joining, entrypoint, command, log)


async def _start_job_container(
    docker: DockerClient, own: ContainerDefinition, network: str, log: StepLog
) -> JobContainer:
    log.line(f"Starting the job's container from {own.image}")
    joining = [f"--network={network}"] if network else []
    workspace = docker.folder.workspace.relative_to(docker.folder.work)
    fixed = [*docker.job_mounts(), f"--workdir={WORK}/{workspace}", "--entrypoint=tail"]
    whole = msgspec.structs.replace(own, env=docker.base_env() | own.env, is_job=True)
    container_id = await _start(docker, whole, joining, fixed, ["-f", "/dev/null"], log)
    facts = await _inspect(docker, container_id)
    if not facts["State"]["Running"]:
        await docker.logged(log, "logs", container_id)
        raise HotlapError(f"the container of {own.image} stopped at once; its log is above")
    env = dict(entry.split("=", 1) for entry in facts["Config"]["Env"] if "=" in entry)
    return JobContainer(docker, container_id, env)


async def _start(
    docker: DockerClient,
    definition: ContainerDefinition,
    joining: list[str],
    fixed: list[str],
    command: list[str],
    log: StepLog,
) -> str:
    await docker.ensure_image(definition.image, log, definition.credentials)
    # This one hands GPUs out, so it must be narrowed with the options that do.
    asked = dict(definition.env)
    text = definition.options
    if NVIDIA_LIST in asked:
        text += f" --env={NVIDIA_LIST}={shlex.quote(asked.pop(NVIDIA_LIST))}"
    options = docker.user_options(text, definition.volumes, is_job=definition.is_job)
    if definition.is_job:
        lease = docker.environment.devices.container_env(options)
        asked = narrow_device_lists(lease | asked, lease, docker.environment.log.note)
    if not options.values("--network", "--net"):
        options.options[:0] = read_run_arguments(joining).options
    make_name_unique(options, f"-{docker.folder.id}")
    await docker.claim_volumes(options)
    ports = [f"--publish={_on_loopback(port)}" for port in definition.ports]
    env, values = docker.env_options({"CI": "true", "GITHUB_ACTIONS": "true"} | asked)
    targets = {volume.split(":")[1] for volume in options.values("-v", "--volume") if ":" in volume}
    ours = [
        one for one in fixed if not one.startswith("--volume=") or one.split(":")[1] not in targets
    ]
    arguments = [docker.label, *ports, *options.words(), *env, *ours, definition.image]
    try:
        created = (await docker.output("create", *arguments, *command, env=values)).split()[-1]
        await docker.output("start", created)
    except HotlapError as error:
        message = f"cannot start a container of {definition.image}: {error}"
        if options.values("--gpus", "--runtime"):
            message += "\nTo try the job without GPUs, use --cpu."
        raise HotlapError(message) from None
    return created


def _logged_in(definition: ContainerDefinition, actor: str, token: str) -> ContainerDefinition:
    """GitHub's own registry takes the job's token."""
    if definition.credentials.get("password") or not definition.image.startswith("ghcr.io/"):
        return definition
    return msgspec.structs.replace(definition, credentials={"username": actor, "password": token})


def _on_loopback(port: str) -> str:
    """GitHub's machines are alone on their network. This one is not."""
    parts = port.count(":")
    return port if parts > 1 else f"127.0.0.1:{port}" if parts else f"127.0.0.1::{port}"


async def _inspect(docker: DockerClient, container_id: str) -> dict[str, Any]:
    facts: dict[str, Any] = json.loads(await docker.output("inspect", container_id))[0]
    return facts


async def _until_healthy(
    docker: DockerClient, name: str, container_id: str, log: StepLog
) -> dict[str, Any]:
    facts = await _inspect(docker, container_id)
    if _health(facts) == "starting":
        await _next_verdict(docker, container_id, facts["Created"])
        facts = await _inspect(docker, container_id)
    health = _health(facts)
    if health in ("healthy", "unchecked"):
        return facts
    log.line(f"The log of the service {name}:")
    await docker.logged(log, "logs", "--tail=200", container_id)
    for check in ((facts["State"].get("Health") or {}).get("Log") or [])[-1:]:
        log.line(f"Its last health check gave {check['ExitCode']}: {check['Output'].strip()}")
    raise HotlapError(f"the service {name} is {health}; its log is above")


def _health(facts: dict[str, Any]) -> str:
    state = facts["State"]
    if not state["Running"] and (state["ExitCode"] or state.get("Health")):
        return f"stopped, with exit code {state['ExitCode']}"
    return str((state.get("Health") or {}).get("Status", "unchecked"))


async def _next_verdict(docker: DockerClient, container_id: str, since: str) -> None:
    """Waits for the daemon to say that the container is healthy, unhealthy or dead."""
    filters = (f"container={container_id}", "event=health_status", "event=die")
    arguments = ("events", f"--since={since}", *(f"--filter={one}" for one in filters))
    heard = asyncio.Event()
    listening = asyncio.create_task(docker.execute(lambda _: heard.set(), *arguments))
    try:
        await heard.wait()
    finally:
        listening.cancel()
        await asyncio.wait([listening])
