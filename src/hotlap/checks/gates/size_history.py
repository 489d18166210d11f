"""How `hotlap assert size` learns the default branch's sizes, and adds its own."""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from hotlap.checks.gates.size import Measurement
from hotlap.common.errors import HotlapError
from hotlap.common.job_dir import job_folder, leave_report, read_input

_KIND = "sizes"
_Sizes = dict[str, Measurement]


def baseline_sizes(
    measured: Sequence[Measurement], configuration: str, env: Mapping[str, str]
) -> tuple[list[Measurement | None], str]:
    """The default branch's counterpart of each, and a warning if history could not be used."""
    names = [f"{configuration}/{name}" for name in _names(measured)]
    report = msgspec.json.encode(dict(zip(names, measured, strict=True)))
    try:
        if folder := job_folder(env):
            known, warning = read_input(folder, _KIND), leave_report(folder, _KIND, report)
        else:
            known, warning = _read_and_add_locally(report, env), ""
        earlier = msgspec.json.decode(known or b"{}", type=_Sizes)
    except (HotlapError, OSError, msgspec.DecodeError) as error:
        earlier, warning = {}, f"cannot use the default branch's sizes: {error}"
    return [earlier.get(name) for name in names], warning


def masked(report: bytes, mask: Callable[[str], str]) -> bytes:
    def hidden(one: Measurement) -> Measurement:
        members = {mask(name): size for name, size in one.members.items()}
        return Measurement(mask(one.path), one.size, members)

    sizes = msgspec.json.decode(report, type=_Sizes)
    return msgspec.json.encode({mask(name): hidden(one) for name, one in sizes.items()})


def _names(measured: Sequence[Measurement]) -> list[str]:
    """Files that only their folders or versions tell apart keep their whole paths."""
    names = [one.name for one in measured]
    return [one.name if names.count(one.name) == 1 else one.path for one in measured]


def _read_and_add_locally(report: bytes, env: Mapping[str, str]) -> bytes | None:
    from hotlap.checks.local_reports import local_origin
    from hotlap.store.reports import local_history
    from hotlap.store.sizes import add_sizes, earlier_sizes

    origin = local_origin(env)
    with local_history() as database:
        known = earlier_sizes(database, origin)
        add_sizes(database, origin, msgspec.json.decode(report, type=dict[str, msgspec.Raw]))
    return known
