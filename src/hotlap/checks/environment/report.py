"""The environment report, as `hotlap env --json` prints it and a run keeps it."""

from typing import Literal

from msgspec import Struct

FRAMEWORKS = ("torch", "jax", "torch_xla", "onnxruntime", "paddle", "deepspeed", "transformers")


class ProbeResult(Struct, frozen=True):
    status: Literal["ok", "missing", "broken"]
    version: str = ""
    facts: dict[str, str] = {}
    remark: str = ""  # why it is broken, or what was odd about it


class Accelerator(Struct, frozen=True):
    kind: str
    id: str
    model: str = ""
    memory: int = 0


class EnvironmentReport(Struct, frozen=True, kw_only=True):
    format: Literal[1]
    devices: tuple[Accelerator, ...] = ()
    components: dict[str, ProbeResult]  # only those that were probed
    warnings: tuple[str, ...] = ()
