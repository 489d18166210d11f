"""The workflows that can be started by hand, and what they ask for."""

from collections.abc import Iterator

from msgspec import Struct

from hotlap.server.service import Service
from hotlap.workflow.model import Input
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


async def dispatchable(service: Service, repository: str) -> list[Dispatchable]:
    watcher = service.watcher(repository)
    await watcher.catch_up()
    return [
        Dispatchable(one.path, one.name, [*_inputs(trigger.inputs)])
        for one in await watcher.workflows()
        if (trigger := one.triggers.get("workflow_dispatch")) is not None
    ]


def _inputs(inputs: dict[str, Input]) -> Iterator[DispatchInput]:
    for name, one in inputs.items():
        default = text_of(one.default)
        yield DispatchInput(name, one.description, one.type, one.required, default, one.options)
