"""Takes the credentials out of git's configuration, and leaves the rest of it."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from hotlap.source.git import config_section, git, null_separated

_Setting = tuple[str, str]

_INCLUDE = re.compile(r"include\.path|includeif\..*\.path")
_SECRET_KEY = re.compile(r".*\.(extraheader|[\w-]*(token|password|secret)|smtppass|pass)")
_HELPER_KEY = re.compile(r"credential\.(.*\.)?helper")
# A token often stands alone, as the user's name.
_LOGIN = re.compile(r"(https?://)[^/\s]*@", re.IGNORECASE)
# What those look for, in any spelling that a file has. The last three may split a URL.
_SIGNS = (b"include", b"extraheader", b"token", b"pass", b"secret", b"://", b"\\", b':"', b'/"')


def configs_without_credentials(env: Mapping[str, str], homes: Iterable[str]) -> dict[str, str]:
    """New text for each file that holds any, by its real path."""
    waiting = [f"{home}/{name}" for home in homes for name in (".gitconfig", ".config/git/config")]
    waiting += ["/etc/gitconfig", env.get("GIT_CONFIG_GLOBAL", "")]
    if "XDG_CONFIG_HOME" in env:
        waiting.append(f"{env['XDG_CONFIG_HOME']}/git/config")
    texts, seen = {}, set()
    while waiting:
        path = os.path.realpath(named := waiting.pop())
        if path in seen or not os.path.isfile(path):
            continue
        seen.add(path)
        settings = _read(path)
        includes = (os.path.expanduser(text) for key, text in settings if _INCLUDE.fullmatch(key))
        waiting += [os.path.join(os.path.dirname(named), include) for include in includes]
        public = [_without_login(*setting) for setting in settings if not _is_secret(*setting)]
        if public != settings:
            texts[path] = "".join(config_section(*setting) for setting in public)
    return texts


def _read(path: str) -> list[_Setting]:
    """Nothing, if it plainly has neither credentials nor includes. That saves starting git."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        text = file.read().lower()
        if not any(sign in text for sign in _SIGNS):
            return []
    listed = git(Path("/"), "config", "--file", path, "--null", "--list", check=False)
    entries = (entry.partition("\n") for entry in null_separated(listed))
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _is_secret(key: str, value: str) -> bool:
    return bool(_SECRET_KEY.fullmatch(key) or (_HELPER_KEY.fullmatch(key) and "password=" in value))


def _without_login(key: str, value: str) -> _Setting:
    if key.endswith(".proxy"):  # The job gets the proxy's variables too, and needs its login.
        return key, value
    return _LOGIN.sub(r"\1", key), _LOGIN.sub(r"\1", value)
