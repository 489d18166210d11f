"""What a pytest process and Hotlap say to each other, one JSON object a line."""

from msgspec import Struct

from hotlap.testing.results import CaseAttempt, Properties


class Fixture(Struct, frozen=True):
    """One instance of a fixture that several tests share."""

    name: str
    scope: str
    place: str

    @property
    def key(self) -> str:
        return self.name + self.place


class _Event(Struct, frozen=True, tag=True, tag_field="event"):
    """Tags and field names are spelled out in the plugin, `inside/hotlap_pytest.py`, too."""


class ProcessStarted(_Event, frozen=True, tag="Process"):
    """The first names pytest's own process. A later one is forked for the running test."""

    pid: int


class RanksStarted(_Event, frozen=True):
    """From xdist's controller, under `--dist each`."""

    count: int


class RankJoined(_Event, frozen=True):
    rank: int


class RankLost(_Event, frozen=True):
    """From xdist's controller."""

    rank: int


class Importing(_Event, frozen=True):
    file: str


class Uncollected(_Event, frozen=True):
    """A file or a class failed or was skipped as a whole."""

    id: str
    attempt: CaseAttempt


class SuiteCollected(_Event, frozen=True, tag="Collected"):
    """Waits for Instructions."""

    ids: list[str]
    serial: frozenset[str]
    root: str  # Ids and files are relative to it.
    cache: str
    junitxml: str
    max_failures: int  # 0 for no limit
    only_lists: bool  # as with --collect-only
    only_failed: bool  # --lf, where it is left to Hotlap
    has_xdist: bool
    xdist_workers: int
    has_coverage: bool
    forks: bool
    deselected: list[str]
    is_narrowed: bool  # Only some of a file's tests may have been collected.
    is_ordered: bool  # by the project or a plugin
    benchmark_json: str
    named_files: list[str]  # by the other options, of which some are plugins' reports
    devices: dict[str, int]  # by test, as its marker asks
    ranks: int = 1  # that run every test


class Idle(_Event, frozen=True):
    """Waits for Instructions."""


class Started(_Event, frozen=True):
    id: str
    file: str
    line: int
    timeout: float | None  # its marker's; 0 for no limit
    times_itself: bool  # pytest-timeout enforces that


class InFixture(_Event, frozen=True):
    """What a failure of the running test would be due to, from now on."""

    fixture: Fixture | None


class Failing(_Event, frozen=True):
    """From a rank, at once, since its tear-down may wait for the others."""

    attempt: CaseAttempt


class Finished(_Event, frozen=True):
    """Waits for Instructions if the last attempt failed, in a rank, and under a budget."""

    attempts: list[CaseAttempt]


class SuiteProperties(_Event, frozen=True):
    properties: Properties


class SessionEnded(_Event, frozen=True, tag="Ended"):
    interruption: str
    is_vetoed: bool  # A plugin failed the run after its tests, as pytest-cov does.


Event = (
    ProcessStarted
    | RanksStarted
    | RankJoined
    | RankLost
    | Importing
    | Uncollected
    | SuiteCollected
    | Idle
    | Started
    | InFixture
    | Failing
    | Finished
    | SuiteProperties
    | SessionEnded
)


class Instructions(Struct, frozen=True):
    tests: list[str] = []
    more: bool = False  # Ask again when these run out.
    broken: dict[str, str] = {}  # by fixture key, the cause to fail with in place of running it
    stop: str = ""  # why this process is to run no more tests
