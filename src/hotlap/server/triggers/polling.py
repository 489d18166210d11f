"""Finds pushes by comparing a remote's refs with those that it had last time."""

import time
from collections.abc import Mapping

from hotlap.source.change import NO_COMMIT, short_name
from hotlap.store.server.cursors import Cursors
from hotlap.store.server.deliveries import Delivery, Inbox

_HAS_LOOKED = "HEAD"


def deliver_pushes(
    repository: str, refs: Mapping[str, str], cursors: Cursors, inbox: Inbox
) -> None:
    """To be called inside a transaction. What is there at the first look starts nothing."""
    known = cursors.all()
    is_first = known.pop(_HAS_LOOKED, None) is None
    if is_first:
        cursors.put(_HAS_LOOKED, "")
    for ref in known.keys() - refs.keys():
        cursors.drop(ref)
        inbox.add(repository, _key(ref), Delivery("delete", _named(ref)))
    for ref, sha in refs.items():
        if (before := known.get(ref, NO_COMMIT)) == sha:
            continue
        cursors.put(ref, sha)
        if not is_first:
            push = {"ref": ref, "before": before, "after": sha, "created": before == NO_COMMIT}
            inbox.add(repository, _key(ref), Delivery("push", push))
            if before == NO_COMMIT:
                inbox.add(repository, _key(f"new {ref}"), Delivery("create", _named(ref)))


def _named(ref: str) -> dict[str, str]:
    return {"ref": short_name(ref), "ref_type": "tag" if ref.startswith("refs/tags/") else "branch"}


def _key(name: str) -> str:
    return f"{name} at {time.time_ns()}"
