"""Adds to the container that GitHub's runner makes for a job what Hotlap's runner would give it."""

from __future__ import annotations

from typing import Any

from ..arguments import Arguments
from .devices import NVIDIA_LIST, sees_every_device

WORK = "/__w"


def is_for_the_job(arguments: Arguments, facts: dict[str, Any]) -> bool:
    has_work = any(one.endswith(f":{WORK}") for one in arguments.values("-v"))
    return "runner_container" in facts and has_work


def equip(arguments: Arguments, facts: dict[str, Any]) -> None:
    """After its devices have been narrowed. The workflow's own variables come later, and win."""
    own = facts["runner_container"]
    given = dict(one.partition("=")[::2] for one in arguments.values("--env"))
    if sees_every_device(arguments):
        lease = own["privileged_lease"]
    elif facts["lease"]["kind"] == "cuda" and given[NVIDIA_LIST] != ",".join(facts["lease"]["ids"]):
        lease = {}  # It has asked for a part of the lease, and sees only that.
    else:
        lease = own["lease"]
    env = {**lease, **own["env"]}
    arguments.options[:0] = [
        *(("--env", f"{name}={value}") for name, value in env.items()),
        *(("--env", name) for name in own["inherited"]),
        *(("--volume", volume) for volume in own["volumes"]),
    ]
