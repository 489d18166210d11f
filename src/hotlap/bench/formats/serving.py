"""Reads the results of vLLM's `bench serve` and SGLang's `bench_serving`."""

import re
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hotlap.bench.results import Cell, CellResult, Metric, Sweep, measured
from hotlap.bench.variants import settings_of

_METRIC = re.compile(r"(?:mean|median|p[\d.]+)_\w+_ms|\w+_(?:throughput|goodput)|slo_attainment")
# The other numbers that a run finds. They say little by themselves, or scatter widely.
_OTHER_RESULT = re.compile(
    r"(?:std|min|max)_\w+_ms|total_\w+|\w+_retokenized|spec_decode_\w+|duration|completed|failed"
    r"|concurrency|max_concurrent_requests|max_output_tokens_per_s|accept_length|rtfx"
)
_OF_SERVER = (
    "tp_size",
    "dp_size",
    "pp_size",
    "ep_size",
    "dtype",
    "quantization",
    "attention_backend",
)


class _Run(Struct):
    completed: int
    failed: int = 0
    num_prompts: int = 0
    backend: str = ""
    model_id: str = ""
    server_info: dict[str, Any] | None = None  # SGLang's
    errors: list[str | None] = []  # one for each request, if details were asked for


def read(records: list[Any]) -> Sweep | None:
    match records:
        case [{"completed": _, "request_rate": _} as first, *_] if any(
            map(_METRIC.fullmatch, first)
        ):
            runs = msgspec.convert(records, list[dict[str, Any]])
            return Sweep(results=tuple(map(_result, runs)))
    return None


def _result(record: dict[str, Any]) -> CellResult:
    run = msgspec.convert(record, _Run, strict=False)
    server = _server(run.server_info or {})
    model = run.model_id or str(server.get("model_path") or "serving")
    cell = Cell(model=model, backend=run.backend)
    settings = _settings(record) | settings_of({name: server.get(name) for name in _OF_SERVER})
    # A server that drops requests answers the others sooner.
    if (
        failed := max(run.failed, run.num_prompts - run.completed, sum(map(bool, run.errors)))
    ) > 0 or not run.completed:
        reason = f"{failed or 'all'} of its requests failed"
        return CellResult(cell, "fail_to_run", reason=reason, settings=settings)
    numbers = {name: [one] for name, one in record.items() if type(one) in (int, float)}
    metrics = measured({name: one for name, one in numbers.items() if _METRIC.fullmatch(name)})
    directed = {
        name: replace(one, unit="ms", better="lower")
        if name.endswith("_ms")
        else replace(one, better="higher")
        for name, one in metrics.items()
    }
    if not run.num_prompts:  # SGLang's file shows a smaller run, or lost requests, only by this.
        directed["completed"] = Metric(run.completed, better="higher")
        settings["completed"] = str(run.completed)
    return CellResult(cell, "pass", directed, settings=settings)


def _server(info: dict[str, Any]) -> dict[str, Any]:
    """Where prefill and decode have servers of their own, SGLang lists each."""
    match info:
        case {"decode": [dict() as first, *_]}:
            return first
    return info


def _settings(record: dict[str, Any]) -> dict[str, str]:
    """With whatever `--metadata` added. Lists have a value for each request."""
    stated = {
        name: value
        for name, value in record.items()
        if not (isinstance(value, list | dict) or name in ("backend", "model_id"))
        and not (_METRIC.fullmatch(name.rstrip(":")) or _OTHER_RESULT.fullmatch(name))
    }
    return settings_of(stated)
