"""What a suite file declares: the cells to run, and how to load and measure each."""

from msgspec import Struct

from hotlap.bench.results import Cell

SOURCES = ("huggingface", "timm", "torchbench", "function", "command")
# The values that PyTorch cells may have. A command's cells may have any, but for the kind.
AXIS_VALUES = {
    "backend": ("eager", "inductor", "aot_inductor", "aot_eager"),
    "dtype": ("float32", "float16", "bfloat16", "amp"),
    "mode": ("inference", "training"),
    "device": ("cpu", "cuda", "mps"),
    "kind": ("performance", "accuracy"),
}


class ModelSource(Struct, frozen=True):
    kind: str
    function: str = ""  # FILE.py:NAME or MODULE:NAME
    command: tuple[str, ...] = ()
    checkout: str = ""
    commit: str = ""


class CellOptions(Struct, frozen=True):
    batch_size: int | None = None
    sequence_length: int = 128
    image_size: int | None = None
    revision: str | None = None
    seed: int = 1337
    warm_up: int = 3
    seconds: float = 10
    precision: float = 0.01
    clock: str = "wall"
    tolerance: float | None = None
    timeout: float = 1200
    python: str | None = None
    env: dict[str, str] = {}


class Task(Struct, frozen=True):
    cell: Cell
    source: ModelSource
    options: CellOptions
    skip: str = ""  # why it will not run
