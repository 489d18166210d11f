"""The workflows that can be started by hand, and what they ask for."""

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
    return [
        Dispatchable(one.path, one.name, _inputs(one.triggers["workflow_dispatch"].inputs))
        for one in await service.dispatchable(repository)
    ]


def _inputs(inputs: dict[str, Input]) -> list[DispatchInput]:
    return [
        DispatchInput(
            name,
            one.description,
            one.type,
            one.required,
            text_of(one.default),
            one.options,
        )
        for name, one in inputs.items()
    ]
