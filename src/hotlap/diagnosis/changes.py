"""What differs between a failed job and the last time that it was green."""

import contextlib
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from hotlap.checks.environment.files import read_report
from hotlap.checks.environment.report import FRAMEWORKS, Difference, EnvironmentReport, compare
from hotlap.common.errors import HotlapError
from hotlap.diagnosis.logs import joined_blocks, lines_with, plain
from hotlap.source.git import OWN_AUTHOR, git, null_separated
from hotlap.store.baselines import last_green
from hotlap.store.database import Database
from hotlap.store.files.layout import snapshot_folder
from hotlap.store.files.logs import JobLog
from hotlap.store.history import read_run
from hotlap.store.records import JobRecord, RunRecord
from hotlap.store.reports import environment_file

_MAX_LISTED = 20
_MAX_ANCESTORS = 10_000
DRIVER = "driver"

_CUES = [
    re.compile(cue)
    for cue in (
        rb"successfully ",
        rb"already satisfied",
        rb"\+[ \x1b].{1,99}==",
        rb"driver version",
    )
]
_PIP_INSTALLED = "Successfully installed "
_ONE_PACKAGE = [
    re.compile(r"Requirement already satisfied: ([\w.-]+).* \((\d[^ ()]*)\)$"),
    re.compile(r"\+ ([\w.-]+)==(\d\S*)(?: \(from .*)?$"),  # uv
    re.compile(r"Successfully set up C?(Python|PyPy) \(?(\d[\w.]*)"),
]
_NOT_RUN = re.compile(rb"(Reused from a layer|Not run again); see run \d+\.\n")
_NVIDIA_SMI = re.compile(r"\| NVIDIA-SMI .* Driver Version: ([\d.]+)")


class Commit(Struct, frozen=True):
    sha: str
    subject: str


class SourceChange(Struct, frozen=True):
    """The lists hold the first few. They are empty if git no longer has one of the two."""

    before: str
    now: str
    commits: list[Commit] = []
    commit_count: int = 0
    files: list[str] = []
    file_count: int = 0


class Changes(Struct, frozen=True):
    """What differs from the last run in which the job was green."""

    run: int
    source: SourceChange | None  # None if it is the same
    machine: list[Difference]  # devices, drivers, compilers
    packages: list[Difference]
    unknown: list[str]  # "packages" or "driver", if one of the two runs has no record of it


class _Environment(NamedTuple):
    devices: str | None
    driver: str | None
    logged: dict[str, tuple[str, str]]  # each package's version, and the step that showed it
    not_run: set[str]  # the steps that were reused, or that a resumed job passed over
    report: EnvironmentReport | None


def changes_since_green(
    database: Database, run: RunRecord, jobs: Sequence[JobRecord], repository: Path | None
) -> dict[int, Changes]:
    """By job number, for those that a kept run has green."""

    @cache  # The jobs of a matrix mostly share one.
    def earlier(green: int) -> tuple[RunRecord, SourceChange | None]:
        record = read_run(database, green)
        return record, source_change(database.home, record, run, repository)

    changes = {}
    distance = _distance_from(run, database.home, repository)
    for job, green, number in last_green(database, run.id, jobs, distance):
        record, source = earlier(green)
        then = next(one for one in record.jobs if one.number == number)
        before, now = _environment(database, green, then), _environment(database, run.id, job)
        found = _differences(before, now, job)
        packages = [one for one in found if _is_package(one, before, now)]
        machine = [one for one in found if one not in packages]
        changes[job.number] = Changes(green, source, machine, packages, _unknown(before, now))
    return changes


def _distance_from(
    red: RunRecord, home: Path, repository: Path | None
) -> Callable[[int, str], float]:
    """In commits. Uncommitted work is as far away as the commit on which it was done."""

    def log(run: int, sha: str, *options: str) -> list[str]:
        command = ("log", "-z", "--no-show-signature", *options, sha)
        return _ask_git([snapshot_folder(home, run)], repository, *command)

    @cache
    def places() -> dict[str, int]:
        line = log(red.id, red.sha, "--topo-order", f"-{_MAX_ANCESTORS}", "--format=%H")
        return {sha: place for place, sha in enumerate(line)}

    @cache
    def distance(run: int, sha: str) -> float:
        if sha not in places() and snapshot_folder(home, run).is_dir():
            made = "".join(log(run, sha, "-1", "--format=%ae %P"))
            sha = made.removeprefix(f"{OWN_AUTHOR['EMAIL']} ")
        return places().get(sha, math.inf)

    return distance


def _environment(database: Database, run: int, job: JobRecord) -> _Environment:
    names = {step.number: step.name for step in job.steps}
    logged: dict[str, tuple[str, str]] = {}
    not_run = set()
    for number, own in groupby(JobLog(database.home, run, job.number).read_steps(), itemgetter(0)):
        step, blocks = names.get(number, ""), (block for _, block in own)
        if _NOT_RUN.fullmatch(first := next(blocks)):
            not_run.add(step)
        versions = logged_versions(chain([first], blocks))
        logged |= {name: (version, step) for name, version in versions}
    logged_driver, _ = logged.pop(DRIVER, (None, ""))
    driver = next((use.driver for use in job.devices if use.driver), logged_driver)
    report = None
    with contextlib.suppress(HotlapError):  # Most jobs leave none.
        report = read_report(environment_file(database.home, run, job.number))
    models = Counter(use.model or use.kind for use in job.devices)
    devices = ", ".join(f"{count} x {model}" for model, count in sorted(models.items()))
    return _Environment(devices or None, driver, logged, not_run, report)


def _differences(before: _Environment, now: _Environment, job: JobRecord) -> list[Difference]:
    """A report knows better than a log. Frameworks come first, as the likeliest culprits."""
    found = {one.name: one for one in _logged_differences(before, now, job)}
    if before.devices != now.devices:
        found["device"] = Difference("device", before.devices, now.devices)
    if before.driver and now.driver and before.driver != now.driver:
        found[DRIVER] = Difference(DRIVER, before.driver, now.driver)
    if before.report and now.report:
        found |= {one.name: one for one in compare("", before.report, now.report).differences}
    return sorted(found.values(), key=lambda one: (one.name not in FRAMEWORKS, one.name))


def _logged_differences(
    before: _Environment, now: _Environment, job: JobRecord
) -> list[Difference]:
    """A package is gone only if the step that installed it then has run and passed now."""
    if not (before.logged and now.logged):
        return []
    passed = {step.name for step in job.steps if step.outcome == "success"} - now.not_run
    old = {
        name: version
        for name, (version, step) in before.logged.items()
        if name in now.logged or step in passed
    }
    new = {
        name: version
        for name, (version, step) in now.logged.items()
        if name in before.logged or step not in before.not_run
    }
    return [
        Difference(name, old.get(name), new.get(name))
        for name in old | new
        if old.get(name) != new.get(name)
    ]


def _is_package(difference: Difference, *environments: _Environment) -> bool:
    name = difference.name.partition(".")[0]
    is_logged = any(name in one.logged for one in environments)
    return is_logged or name in (*FRAMEWORKS, "python")


def _unknown(*environments: _Environment) -> list[str]:
    if all(one.report for one in environments):
        return []
    unknown = []
    if not all(one.logged for one in environments):
        unknown.append("packages")
    if any(one.devices for one in environments) and not all(one.driver for one in environments):
        unknown.append(DRIVER)
    return unknown


def source_change(
    home: Path, before: RunRecord, now: RunRecord, repository: Path | None
) -> SourceChange | None:
    """A run's kept snapshot has its uncommitted changes, and borrows the rest from its clone."""
    if before.sha == now.sha:
        return None
    snapshots = [snapshot_folder(home, run.id) for run in (now, before)]
    ask = partial(_ask_git, snapshots, repository)
    log = ask("log", "-z", "--no-show-signature", "--format=%H %s", f"{before.sha}..{now.sha}")
    commits = [Commit(*entry.split(" ", 1)) for entry in log[:_MAX_LISTED]]
    files = ask("diff-tree", "-z", "-r", "--name-only", before.sha, now.sha)
    return SourceChange(before.sha, now.sha, commits, len(log), files[:_MAX_LISTED], len(files))


def _ask_git(snapshots: Sequence[Path], repository: Path | None, *arguments: str) -> list[str]:
    """Nothing, if neither the repository nor a snapshot that is still kept has the commits."""
    kept = [snapshot for snapshot in snapshots if snapshot.is_dir()]
    if not kept and not repository:
        return []
    objects = os.pathsep.join(str(snapshot / "objects") for snapshot in kept)
    env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": objects} | ({} if repository else {"GIT_DIR": "."})
    output = git(repository or kept[0], *arguments, "--", env=env, check=False)
    return null_separated(os.fsencode(output).decode(errors="replace"))


def logged_versions(blocks: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """Each package's name and version, in the order of the log; and the driver's, as DRIVER."""
    for block in joined_blocks(blocks):
        for _, line in lines_with(_CUES, block):
            for name, version in _versions(plain(line).strip()):
                yield re.sub(r"[-_.]+", "-", name).lower(), version


def _versions(line: str) -> Iterator[tuple[str, str]]:
    if line.startswith(_PIP_INSTALLED):
        yield from re.findall(r"(\S+)-(\d[^\s-]*)(?!\S)", line.removeprefix(_PIP_INSTALLED))
    elif found := _NVIDIA_SMI.match(line):
        yield DRIVER, found[1]
    else:
        matches = filter(None, (pattern.match(line) for pattern in _ONE_PACKAGE))
        yield from ((found[1], found[2]) for found in matches)
