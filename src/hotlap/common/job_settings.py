"""A job's matrix values and inputs, by which its commands find their own past among other jobs'."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

JobSettings = Mapping[str, str]

VARIABLE = "HOTLAP_JOB_SETTINGS"
MATRIX, INPUTS = "matrix.", "inputs."
_MAX_SHOWN = 200


def job_settings(matrix: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, str]:
    """An input's text may be private, so it is only told apart."""
    settings = {MATRIX + name: _text(value) for name, value in matrix.items()}
    for name, value in inputs.items():
        if value not in ("", None):
            settings[INPUTS + name] = text_digest(value) if isinstance(value, str) else _text(value)
    return settings


def settings_here(env: Mapping[str, str]) -> dict[str, str]:
    """Empty outside a Hotlap job."""
    return msgspec.json.decode(env.get(VARIABLE) or "{}", type=dict[str, str])


def nearest(own: JobSettings, others: Iterable[JobSettings]) -> list[JobSettings]:
    """Those of which no other differs from `own` in only a part of the same settings.

    An equal one may not exist: a test moves to another shard, and an image's tag changes.
    """
    differences = [
        (one, {name for name in (*own, *one) if own.get(name) != one.get(name)}) for one in others
    ]
    kinds = {frozenset(names) for _, names in differences}
    return [one for one, names in differences if not any(kind < names for kind in kinds)]


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return text if len(text) <= _MAX_SHOWN else text_digest(text)


def text_digest(text: str) -> str:
    return f"#{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
