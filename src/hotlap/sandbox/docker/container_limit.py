"""One of a runner's limits, as it is put on a job's containers."""

from typing import NamedTuple


class ContainerLimit(NamedTuple):
    values: dict[str, int]  # by option
    fields: dict[str, str]  # A container that sets any of these keeps its own limit.
