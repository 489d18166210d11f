"""Whether this machine can run a job, and what the job then needs of it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from hotlap.config import Runner
from hotlap.devices.hardware import Hardware
from hotlap.devices.matching import Match, find_runner, match
from hotlap.engine.spec import RunsOn
from hotlap.planning.platforms import why_unavailable


class Fitter(Struct, frozen=True):
    hardware: Hardware
    runners: Sequence[Runner]
    platforms: Mapping[str, str]
    cpu: bool

    def fit(self, runs_on: RunsOn) -> Match:
        if reason := why_unavailable(runs_on, self.platforms):
            return Match(unavailable=reason)
        runner = find_runner(self.runners, runs_on.labels, runs_on.group)
        names = [*runs_on.labels, *filter(None, [runs_on.group])]
        found = match(names, runner, self.hardware.found, cpu=self.cpu)
        if found.lacks_devices:
            return replace(found, unavailable=f"{found.unavailable}; to try without, use --cpu")
        return found
