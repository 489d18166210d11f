"""Makes one attempt of the attempts of all ranks, and names the rank that is to blame. No I/O."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from hotlap.common.formatting import plural
from hotlap.testing.processes import describe_timeout
from hotlap.testing.results import FAILING, CaseAttempt
from hotlap.testing.wording import headline

Attempts = Mapping[int, CaseAttempt]  # by rank, with those that failed first, in that order

_PRECEDENCE = {"error": 0, "failed": 0, "xfailed": 1, "skipped": 2, "xpassed": 3, "passed": 4}
_FRAME = re.compile(r'^  File "(.*)", line \d+', re.MULTILINE)
_COMMUNICATION = re.compile(r"/(torch/(distributed|nn/parallel)|horovod|deepspeed/comm|mpi4py)/")


def combine(attempts: Attempts) -> CaseAttempt:
    """For a test that every rank has finished. It has passed only if it passed on all."""
    first = min(attempts.values(), key=lambda one: _PRECEDENCE[one.outcome])
    alike = [rank for rank, one in attempts.items() if _ending(one) == _ending(first)]
    is_common = len(alike) == len(attempts)
    failed = {rank: one for rank, one in attempts.items() if one.outcome in FAILING}
    return replace(
        _with_evidence(first, failed),
        message=first.message if is_common else f"{_named(alike)}: {first.message}",
        duration=max(one.duration for one in attempts.values()),
        properties=attempts[0].properties,
    )


def is_out_of_step(attempts: Attempts) -> bool:
    """Whether an exception took some ranks out of a test at another point than the others."""
    has_raised = any(one.outcome in (*FAILING, "xfailed") for one in attempts.values())
    return has_raised and len(set(map(_ending, attempts.values()))) > 1


def combine_lost(ended: Attempts, running: Attempts, size: int, timeout: float) -> CaseAttempt:
    """For ranks that had to be killed: some `ended` by a failure or crash, or time ran out."""
    hung = _hung(running)
    if ended:
        rank, first = next(iter(ended.items()))
        message = f"rank {rank}: {first.message}"
        if hung and not first.crash:  # as when a collective's own timeout was the first to end
            message += f"; {_named(hung)} had not finished"
    else:
        first = next(iter(running.values()), CaseAttempt("error"))
        crash, message = describe_timeout(timeout) if timeout else ("timeout", "did not end")
        first = replace(first, crash=crash)
        message += f" on {_named(hung or running)}" if running else ""
        if hung and (waiting := running.keys() - hung):
            message += f", with {_named(waiting)} waiting"
    evidence = {
        **ended,
        **{rank: replace(running[rank], message="was still running") for rank in (*hung, *running)},
    }
    others = (rank for rank in range(size) if rank not in evidence)
    evidence |= dict.fromkeys(others, CaseAttempt("passed", message="was waiting for the others"))
    duration = max(one.duration for one in evidence.values())
    return replace(_with_evidence(first, evidence), message=message, duration=duration)


def _hung(running: Attempts) -> list[int]:
    """Those that are not just waiting for the others, as far as their stacks show."""
    places = {rank: _innermost_frame(one.details) for rank, one in running.items()}
    places = {rank: place for rank, place in places.items() if not _COMMUNICATION.search(place)}
    # On a GPU, ranks wait for a collective in their own code, where they next need its result.
    crowd = [place for place, count in Counter(places.values()).items() if count > len(running) / 2]
    return [rank for rank, place in places.items() if place not in crowd] or list(places)


def _innermost_frame(stacks: str) -> str:
    """Of the main thread, which Python dumps last."""
    frame = _FRAME.search(stacks.rpartition("(most recent call first)")[2])
    return frame[0] if frame else ""


def _with_evidence(first: CaseAttempt, attempts: Attempts) -> CaseAttempt:
    details = [
        f"-- rank {rank}: {headline(one.message, 200)} --\n{one.details}"
        for rank, one in attempts.items()
    ]
    outputs = [f"-- rank {rank} --\n{one.output}" for rank, one in attempts.items() if one.output]
    return replace(first, details="\n\n".join(map(str.rstrip, details)), output="\n".join(outputs))


def _ending(attempt: CaseAttempt) -> tuple[str, str]:
    return attempt.outcome, attempt.message


def _named(ranks: Collection[int]) -> str:
    return f"{plural(len(ranks), 'rank')} {', '.join(map(str, sorted(ranks)))}"
