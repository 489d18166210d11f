"""A `run` step."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.files import write_file
from hotlap.common.masking import encode
from hotlap.runner.steps.running_step import RunningStep
from hotlap.runner.steps.workflow_commands import execute
from hotlap.workflow.model import Script
from hotlap.workflow.templates import render_text

_POWERSHELL = "-command \". '{0}'\""
_ARGUMENTS = {
    "bash": "--noprofile --norc -e -o pipefail {0}",
    "sh": "-e {0}",
    "python": "{0}",
    "pwsh": _POWERSHELL,
    "powershell": _POWERSHELL,
    "cmd": '/D /E:ON /V:OFF /S /C "CALL "{0}""',
}
_SUFFIXES = {"bash": ".sh", "sh": ".sh", "python": ".py", "pwsh": ".ps1", "powershell": ".ps1"}
# The runner splits a template by Windows' rules on every system: only double quotes group.
_WORD = re.compile(r'(?:\\"|"(?:\\"|[^"])*"?|[^\s"])+')
_LOGIN_FLAG = re.compile(r"--login|-[a-z]*l[a-z]*")
_UV_SYSTEM = re.compile(r"\buv pip (.|\\\n)*--system(?![\w-])")
_POSIX_SHELLS = {"bash", "sh", "zsh", "dash", "ksh"}


async def run_script(step: RunningStep, script: Script) -> None:
    command = step.command(*script_command(step, script))
    if python := _system_python_for_uv(step, command.env):
        command = step.command(command.argv, command.folder, {"UV_PYTHON": python})
    step.target.prepare(command)
    step.create_files()
    if status := await execute(step, command):
        raise HotlapError(f"Process completed with exit code {status}.")


def script_command(step: RunningStep, script: Script) -> tuple[list[str], str]:
    """Writes the script to a file. Gives the arguments that run it, and its working directory."""
    defaults = step.frame.defaults
    shell = render_text(script.shell, step.scope) or defaults.get("shell", "")
    folder = render_text(script.working_directory, step.scope) or defaults.get("working-directory")
    words = shell_words(shell or f"{step.target.default_shell} -e {{0}}")
    step.script = render_text(script.text, step.scope)
    path = write_script(step, words, step.script)
    return [word.replace("{0}", path) for word in words], folder or ""


def _system_python_for_uv(step: RunningStep, env: Mapping[str, str]) -> str:
    """setup-python makes a virtual environment of Debian's, which uv must be told to use."""
    if "uv pip" not in step.script or "UV_PYTHON" in env or "pythonLocation" not in env:
        return ""
    wants_system = "UV_SYSTEM_PYTHON" in env or _UV_SYSTEM.search(step.script)
    is_virtual = Path(step.target.host_path(env["pythonLocation"]), "pyvenv.cfg").exists()
    return f"{env['pythonLocation']}/bin/python" if wants_system and is_virtual else ""


@lru_cache
def shell_words(shell: str) -> tuple[str, ...]:
    program, _, arguments = shell.strip().partition(" ")
    arguments = arguments or _ARGUMENTS.get(program.lower(), "")
    if "{0}" not in arguments:
        fix = f'use {", ".join(_ARGUMENTS)}, or a template such as "{shell} {{0}}"'
        raise HotlapError(f'"{shell}" is not a valid shell; {fix}')
    return (program, *split_words(arguments))


def split_words(text: str) -> list[str]:
    return [re.sub(r'\\(")|"', r"\1", word) for word in _WORD.findall(text)]


def write_script(step: RunningStep, shell: Sequence[str], text: str) -> str:
    """The path of a file with the script. A file, since a script may hold a secret."""
    if shell[0] in ("pwsh", "powershell"):
        last_status = r"if ((Test-Path -LiteralPath variable:\LASTEXITCODE)) { exit $LASTEXITCODE }"
        text = f"$ErrorActionPreference = 'stop'\n{text}\n{last_status}"
    elif _is_login_shell(shell):
        text = f". {shlex.quote(_path_restorer(step))}; {text}"  # on one line, to keep the numbers
    return _write(step, text, _SUFFIXES.get(shell[0], ""))


def _write(step: RunningStep, text: str, suffix: str) -> str:
    temp, name = step.job.folder.temp, f"script-{step.job.environment.file_number()}{suffix}"
    write_file(f"{temp}/{name}", encode(text))
    return f"{step.target.path(temp)}/{name}"


def _is_login_shell(words: Sequence[str]) -> bool:
    is_login = any(map(_LOGIN_FLAG.fullmatch, words[1:]))
    return is_login and not _POSIX_SHELLS.isdisjoint(map(os.path.basename, words))


def _path_restorer(step: RunningStep) -> str:
    """GitHub's machines have no profile that resets PATH or puts another Python first.

    A conda environment that the profile activates stays first: that is what `bash -l` is used for.
    """
    added = "".join(f"{folder}:" for folder in step.added_path())
    lines = (
        f'PATH={shlex.quote(added)}"$PATH":{shlex.quote(step.variables()["PATH"])}',
        'if [ "${CONDA_DEFAULT_ENV:-base}" != base ]; then PATH="${CONDA_PREFIX-}/bin:$PATH"; fi',
    )
    return _write(step, "\n".join(lines) + "\n", ".sh")
