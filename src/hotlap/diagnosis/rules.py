"""What tools print when they fail, and how much each such line tells."""

import re
from enum import IntEnum
from typing import NamedTuple


class Rank(IntEnum):
    ECHO = 1  # says only that something else failed: make's "Error 2", an exit code
    MESSAGE = 2  # calls itself an error
    SUMMARY = 3  # names the part that failed: a file of tests, a wheel, a target
    EXCEPTION = 4
    TEST = 5
    ROOT = 6  # whatever fails after it, fails because of it
    VERDICT = 7  # `hotlap test` knows which failures counted, and which it got past
    CANCELLED = 8
    STOPPED = 9  # the runner ended the step, whatever it was printing


class Rule(NamedTuple):
    rank: Rank
    kind: str  # empty if the line's words decide
    pattern: re.Pattern[str]


def _rule(rank: Rank, kind: str, *patterns: str) -> Rule:
    return Rule(rank, kind, re.compile("|".join(patterns)))


# Only lines that have one of these, in lower case, meet the rules. Each starts with plain
# letters, which `re` finds many times faster than it finds alternatives. None should fit the
# name of a test or a file, or thousands of passing ones would crowd out the cause.
CUES = r"""
    rror\b(?<![_/]error)(?<!-werror) err! fail(?<!_fail)(?:ed|ures?|s)?\b fatal\b
    xception\b(?<!_exception) \#\#\[ memory\b(?<!_memory) bad_alloc alloc_failed exhausted
    kill(?:ed)?\b fault\b(?<!default) dumped illegal\sin aborted panic(?:ked|:)
    sig(?:nal\b|segv|abrt|bus|ill|fpe) exit\s denied unknown\b time(?<!_time)(?:out|d\sout) found\b
    no\s(?:space|such|module|rule) undefined\s could\snot unable\sto cannot\s keyboardint
    regression: not\sok\s assert\s would\sreformat \.py:\d+:\d passed(?:,|\sin) successfully\s
    quota\sex bad\scredentials nvidia-smi\shas fallen\soff curl:\s refused\b unreachable
    hotlap:\s flaky(?:,|\sin) quarantined(?:,|\sin)
"""

HARMLESS = re.compile(
    r"^(?:\+{1,4} |#(?!#\[)|//|>|raise |except\b|assert |echo |print\(|File \"|-- |checking )"
    r"|^\W*(?i:warn(?:ing)?|note|hint|debug)\b|Warning: |: (?:warning|note): |^[WI]\d{4} "
    r"|\b(?:PASSED|SKIPPED|XFAIL|RERUN|Retrying)\b|\.\.\. (?:ok|skipped|expected)|\(ignored\)"
)
# The message of these is on the next line.
UNFINISHED = re.compile(r"^(?:CMake Error|thread ').*:$|^error\[E\d+\]|No solution found")
# What went wrong before one of these was survived.
RECOVERED = re.compile(
    r"^(?:=+ )?\d+ passed\b(?!.*(?:failed|error))|^Successfully (?:installed|built)"
    r"|^(?:Shard \S+: )?\d+ (?:flaky|quarantined|passed)\b(?!.*(?:failed|error))"
)

# A process reports with these that it has lost another, and a launcher that one of its own ended.
OF_PEER = re.compile(
    r"Connection closed by (?:remote )?peer|gloo\b.*(?:Connection reset|Broken pipe|Timed out)"
    r"|ncclRemoteError|remote process exited|NCCL communicator was aborted|SignalException"
    r"|[Cc]ollective operation timeout|Dist(?:Store|Network)Error|Failed to recv, got 0 bytes"
    r"|EngineDeadError|Engine core initialization failed|(?:RayActor|ActorDied)Error"
)
OF_LAUNCHER = re.compile(
    r"^(?:exitcode|traceback) +: |failed \(exitcode: -?\d+\)|ProcessExitedException"
    r"|^(?:mpirun|prterun) (?:noticed|detected) that|^srun: error: "
)
# A process that waits in vain for another aborts or is terminated, but gets no other signal.
KILLED_FIRST = re.compile(r"failed \(exitcode: -(?!(?:6|15)\))\d+\)")
FAILED_COUNT = re.compile(r"^(?:=+ |Shard \S+: )?(?:(\d+) failed\b)?(?:(?:^|.*, )(\d+) errors?\b)?")
# Each of a test's lines has its name in one of these forms.
TEST_NAME = re.compile(r"\S+::[^\s\[]+(?:\[.*?\](?= |$))?|(?<=^\[  FAILED  \] )[^\s,]+")

_MEMORY = (
    r"(?i:\bout of memory\b|cannot allocate memory|can't allocate memory|\boom[- ]?kill)"
    r"|MemoryError\b|bad_alloc|_ALLOC_FAILED|RESOURCE_EXHAUSTED|ResourceExhaustedError"
    r"|Killed signal terminated|^Killed$|\d+ Killed\b|exit code 137\b"
)
_MACHINE = (
    r"No space left on device|Disk quota exceeded|Cannot connect to the Docker daemon"
    r"|uncorrectable ECC|fallen off the bus|Failed to initialize NVML|NVIDIA-SMI has failed"
    r"|driver version is insufficient|no NVIDIA driver|No (?:CUDA|HIP) GPUs are available"
    r"|no CUDA-capable device|could not select device driver|manifest unknown|pull access denied"
    r"|manifest for \S+ not found|toomanyrequests"
)
_NETWORK = (
    r"(?i:could not resolve host|temporary failure (?:in name resolution|resolving)"
    r"|name or service not known|connection (?:refused|reset|timed out|aborted)|failed to connect"
    r"|network is unreachable|read timed out|handshake timeout|certificate.verify.failed"
    r"|max retries exceeded|too many requests|bad gateway|service unavailable|gateway time-?out)"
    r"|\b(?:ECONN(?:RESET|REFUSED)|ETIMEDOUT|ENOTFOUND|EAI_AGAIN)\b|^curl: \(\d+\)"
    r"|(?:Connection|HTTP|URL|SSL|Proxy|DistNetwork)Error\b"
)
_CRASH = (
    r"Segmentation fault|Bus error|Illegal instruction|core dumped|Fatal Python error"
    r"|\bSIG(?:SEGV|ABRT|BUS|ILL|FPE)\b|ERROR: \w+Sanitizer|exit code 13[2459]\b"
)
_IMPORT = (
    r"(?:Import|ModuleNotFound)Error\b|No module named|Cannot find (?:module|package)"
    r"|cannot open shared object file|undefined symbol: |symbol lookup error"
)
_TIMEOUT = (
    r"(?i:\btimed out\b|\btimeout\b(?![-=_]))|Timeout(?:Error|Expired)\b|exit (?:code|status) 124\b"
)

# The first that fits gives the kind of a line whose rule has none.
KINDS = {
    "out of memory": re.compile(_MEMORY),
    "infrastructure": re.compile(_MACHINE),
    "network": re.compile(_NETWORK),
    "import": re.compile(_IMPORT),
    "crash": re.compile(_CRASH),
    "timeout": re.compile(_TIMEOUT),
    "compile": re.compile(r"\b(?:Syntax|Indentation|Tab|Compile)Error\b"),
}

HINTS = {
    "token": "a program that spells out api.github.com takes the job's own token to the real "
    "GitHub, which refuses it; have it use $GITHUB_API_URL, or run with --github-api none or a "
    "valid -s GITHUB_TOKEN",
}

# The first that fits a line is its rule.
RULES = (
    _rule(
        Rank.STOPPED,
        "timeout",
        r"^##\[error\].*(?:timed out after|exceeded the maximum execution time|Timeout of \d+ms)",
    ),
    _rule(
        Rank.STOPPED,
        "infrastructure",
        r"runner has received a shutdown signal|lost communication with the server",
    ),
    _rule(Rank.STOPPED, "out of memory", r"^##\[error\]out of memory: the kernel killed"),
    _rule(Rank.CANCELLED, "cancelled", r"^##\[error\]The operation was cancell?ed"),
    _rule(
        Rank.VERDICT,
        "",
        r"^(?:FAILED|ERROR) \S+(?:::.*|\.py) \((?:new|known flaky|also failing on [\w ]+)\)(?::|$)",
        r"^hotlap: (?:no tests? (?:failed|matched)|a plugin failed|outside any test|pytest or a )",
    ),
    _rule(
        Rank.ECHO,
        "",
        r"(?:completed|failed|exited) with (?:exit )?code \d+(?:\.|$)",
        r"returned non-zero exit status|ChildFailedError|failed \(exitcode: -?\d+\)",
        r"^g?make(?:\[\d+\])?: \*\*\* .*Error \d|^ninja: build stopped|ld returned \d+ exit status",
        r"^error: (?:subprocess-exited-with-error|could not compile|aborting due|test failed)",
        r"^error: command .* failed|linker command failed",
        r"^npm (?:ERR!|error)(?:$| A complete log| code | path | errno )",
        r"^FAILED \((?:failures|errors)=|^=* ?\d+ (?:failed|errors?)\b|^test result: FAILED",
    ),
    _rule(
        Rank.TEST,
        "",
        r"^(?:\[gw\d+\] \[ *\d+%\] )?(?:FAILED|ERROR)\b.{0,40}? \S+::\S",  # pytest
        r"^\S+::\S.* (?:FAILED|ERROR)\b",
        r"^(?:FAIL|ERROR)(?: \[[\d.]+s\])?: \w+ \([\w.]+\)",  # unittest
        r"^\[  FAILED  \] \S+\.\S",  # GoogleTest
        r"^\d+ - \S+ \((?:Failed|SEGFAULT|Timeout|.*aborted)\)",  # CTest
        r"^test \S+ \.\.\. FAILED|^--- FAIL: ",  # Rust, Go
        r"^not ok \d+|^FAIL +\S+\.[jt]sx?\b",  # TAP, Jest
    ),
    _rule(Rank.EXCEPTION, "lint", r"^\S+\.pyi?:\d+:(?:\d+:)? (?:error: |[A-Z]+\d{3,4} )"),
    _rule(
        Rank.ROOT,
        "compile",
        r"^\S+?(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\)) ?: (?:fatal )?error\b",  # gcc and its kin
        r"^error\[E\d+\]",  # rustc
        r"undefined reference to|\bld(?:\.\w+)?: (?:error: |cannot find)|error LNK\d",
        r"^CMake Error\b|^nvcc fatal|^ptxas (?:fatal|error)|^configure: error|^ninja: error",
    ),
    _rule(
        Rank.ROOT,
        "dependency",
        r"^ERROR: (?:No matching distribution|Cannot install|Package .* requires a different)",
        r"No solution found when resolving|^E: Unable to locate package|PackagesNotFoundError",
        r"^npm (?:ERR!|error) (?:notarget No matching|404 Not Found|ERESOLVE \w)",
        r"^error: (?:no matching package|failed to select a version)",
    ),
    _rule(Rank.SUMMARY, "test", r"^\w*Error: \S+(?: \d+/\d+)? failed\b!?$|^ERROR \S+\.py\b"),
    _rule(Rank.ROOT, "", _MEMORY, _MACHINE, _CRASH),
    _rule(Rank.ROOT, "token", r"\bBad credentials\b", r"\b401\b.*\bapi\.github\.com/"),
    _rule(
        Rank.EXCEPTION,
        "",
        r"^(?:E +)?(?:[\w.]*(?:Error|Exception|Expired)(?: \[\w+\])?(?::|$)|KeyboardInterrupt)",
        r"^E +(?:assert |Failed: )|^thread '.*panicked at|^panic: |^what\(\): |Assertion .* failed",
        r"^!+ KeyboardInterrupt|^\++ Timeout \+|\bexit (?:code|status) 124\b",
        r"error while loading shared libraries|symbol lookup error|: No module named ",
    ),
    _rule(
        Rank.SUMMARY,
        "compile",
        r"^FAILED: |Failed (?:building|to build)\b|No rule to make target",
    ),
    _rule(Rank.SUMMARY, "test", r"\bFAIL(?:ED)?\b|\bREGRESSION:"),
    _rule(Rank.SUMMARY, "lint", r"^(?i:would reformat)|\.{3}Failed$|^Found \d+ errors?\b"),
    _rule(Rank.SUMMARY, "", r": (?:command )?not found$|^fatal: |^curl: \(\d+\)|^##\[error\]"),
    _rule(
        Rank.MESSAGE,
        "",
        r"(?i:\b(?:error|fatal)\b ?[:\]!]|^(?:error|fatal|failed)\b|\btimed out\b)|^E: ",
        r"^npm (?:ERR!|error) |No such file or directory|Permission denied",
        _NETWORK,
    ),
)
