"""The environment variables that may change a test's result. Native code reads them unseen."""

import re
from collections.abc import Mapping

# These tell one shell, job or machine from another, and are not meant for tests.
_INCIDENTAL = re.compile(
    "_|PATH|(OLD)?PWD|SHLVL|SHELL|HOME|USER|LOGNAME|HOSTNAME|MAIL|TMPDIR|DISPLAY|EDITOR|PAGER"
    "|(COLOR)?TERM|COLUMNS|LINES|LS_COLORS|PS[1-4]|STY|WINDOW(ID)?|TMUX.*|VIRTUAL_ENV.*"
    "|(TERM|SSH|XDG|DBUS|GPG|VSCODE|ITERM|KITTY|GIT|CONDA|PYENV|UV|PIP)_.*"
    "|(GITHUB|RUNNER|ACTIONS|HOTLAP|SLURM|BUILDKITE|CI|CIRCLE)_.*|BUILD_(ID|NUMBER|TAG|URL)"
    "|ImageVersion|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MEMORY_PRESSURE_.*|DOCKER_HOST"
    "|SHARD_NUMBER|NUM_TEST_SHARDS|MASTER_(ADDR|PORT)|(?i:(https?|all|no)_proxy)"
)
_SECRET = re.compile("(.*_)?(TOKEN|SECRET|PASSWORD|KEY|CREDENTIALS)")
_DEVICE_LIST = re.compile(".*_VISIBLE_(DEVICES|CHIPS)")


def variable_conditions(env: Mapping[str, str]) -> dict[str, str]:
    return {
        f"the variable {name}": _essence(name, value)
        for name, value in env.items()
        if not _INCIDENTAL.fullmatch(name)
    }


def _essence(name: str, value: str) -> str:
    """Of a secret it counts only that there is one, and of devices only how many."""
    if value and _DEVICE_LIST.fullmatch(name):
        return str(value.count(","))
    return "set" if value and _SECRET.fullmatch(name) else value
