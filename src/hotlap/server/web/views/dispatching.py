"""The workflows that can be started by hand, and what they ask for."""

from collections.abc import Iterator

from msgspec import Struct

from hotlap.common.tasks import in_daemon_thread
from hotlap.server.service import Service
from hotlap.workflow.model import Input, Workflow
from hotlap.workflow.nodes import text_of


class DispatchInput(Struct, frozen=True):
    name: str
    description: str
    type: str
    required: bool
    default: str
    options: tuple[str, ...]


class Dispatchable(Struct, frozen=True):
    path: str
    name: str
    inputs: list[DispatchInput]


async def dispatchable(
    service: Service, repository: str, ref: str
) -> tuple[list[Dispatchable], list[str]]:
    """With the mistakes of the files that are invalid, any of which might have been one."""
    watcher = service.watcher(repository)
    await watcher.catch_up()
    found = (await in_daemon_thread(watcher.planner.workflows_at, ref.strip())).values()
    workflows = [
        Dispatchable(one.path, one.name, [*_inputs(trigger.inputs)])
        for one in found
        if isinstance(one, Workflow) and (trigger := one.triggers.get("workflow_dispatch"))
    ]
    return workflows, [str(one) for one in found if not isinstance(one, Workflow)]


def _inputs(inputs: dict[str, Input]) -> Iterator[DispatchInput]:
    for name, one in inputs.items():
        default = text_of(one.default)
        yield DispatchInput(name, one.description, one.type, one.required, default, one.options)
