"""astral-sh/setup-uv: the machine's uv or Hotlap's own, or else one from the package index."""

import os
import re
import shlex
import shutil
from pathlib import Path

from hotlap.common.errors import HotlapError
from hotlap.common.text import read_text
from hotlap.planning import platforms
from hotlap.runner.actions.builtin import cache
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep
from hotlap.runner.actions.builtin.setup_python import TRACEBACKS
from hotlap.runner.actions.builtin.versions import numbers, satisfies, toml_value
from hotlap.runner.programs import interpreter_folders, own_uv
from hotlap.runner.steps.state import SaveCache
from hotlap.sandbox.target import Command, own_python
from hotlap.sandbox.wrappers import write_script

# The token, the mirror and the two "ignore" inputs are for downloads and warnings that never occur.
_INPUTS = """version version-file pyproject-file uv-file python-version activate-environment
    venv-path no-project working-directory enable-cache cache-dependency-glob restore-cache
    save-cache cache-suffix cache-local-path tool-dir tool-bin-dir add-problem-matchers quiet
    resolution-strategy github-token download-from-astral-mirror ignore-nothing-to-cache
    ignore-empty-workdir"""
_FROM_THE_INDEX = "uv comes from this machine or from the package index"
_UNSUPPORTED = {
    "checksum": _FROM_THE_INDEX,
    "manifest-file": _FROM_THE_INDEX,
    "prune-cache": "the cache is kept whole",
    "cache-python": "Python installations are not put in the cache",
}
_FOLDERS = {
    "tool-dir": "UV_TOOL_DIR",
    "tool-bin-dir": "UV_TOOL_BIN_DIR",
    "cache-local-path": "UV_CACHE_DIR",
}
_DEPENDENCY_FILES = """**/*requirements*.txt **/*requirements*.in **/*constraints*.txt
    **/*constraints*.in **/pyproject.toml **/uv.lock **/*.py.lock"""


async def setup_uv(step: ActionStep) -> None:
    inputs = step.inputs(_INPUTS, _UNSUPPORTED)
    inputs.added_in((4, 1), "python-version")
    inputs.added_in((6,), "activate-environment", "working-directory")
    inputs.added_in((6, 4), "version-file")
    inputs.added_in((6, 7), "restore-cache", "save-cache")
    inputs.added_in((7, 1), "resolution-strategy")
    inputs.added_in((7, 3), "venv-path")
    inputs.added_in((8, 1), "no-project")
    project = step.absolute(inputs.text("working-directory"))
    if inputs.text("working-directory") and not step.target.host_path(project).is_dir():
        raise HotlapError(f"the working-directory {project} does not exist; check it out first")
    executable, version = await _find(step, inputs, _wanted(step, inputs, project))
    tools = await _link(step, executable, version)
    step.outputs |= {"uv-version": version, "uv-path": f"{tools}/uv", "uvx-path": f"{tools}/uvx"}
    _export_folders(step, inputs, project, tools)
    if python := inputs.text("python-version") or _pinned_python(step, inputs, project):
        step.export("UV_PYTHON", python)
    if inputs.is_true("add-problem-matchers", True):
        step.add_matcher(TRACEBACKS)
    # In v5, naming a Python also made and activated an environment.
    by_default = inputs.is_before(6) and not inputs.is_before(5) and bool(python)
    if inputs.flag("activate-environment", by_default):
        await _activate(step, inputs, project)
    step.outputs["python-version"] = python or await _python_version(step, project)
    # "auto" caches only on GitHub's own machines; elsewhere uv's cache outlives the job anyway.
    if inputs.is_true("enable-cache"):
        await _cache(step, inputs, project)
    step.log.line(f"Successfully set up uv {version}")


def _export_folders(step: ActionStep, inputs: ActionInputs, project: str, tools: str) -> None:
    for name, variable in _FOLDERS.items():
        if inputs.text(name):
            step.export(variable, step.absolute(inputs.text(name), project))
    env = step.variables()
    data = env.get("XDG_DATA_HOME") or step.absolute("~/.local/share")
    if not inputs.is_before(7, 1):
        step.export("UV_PYTHON_INSTALL_DIR", env.get("UV_PYTHON_INSTALL_DIR", f"{data}/uv/python"))
    if "UV_NO_MODIFY_PATH" not in env:
        usual = env.get("XDG_BIN_HOME") or os.path.normpath(f"{data}/../bin")
        step.add_path(env["UV_TOOL_BIN_DIR"] if inputs.text("tool-bin-dir") else usual)
        step.add_path(tools)


def _file(step: ActionStep, project: str, name: str) -> Path:
    return step.readable(step.target.host_path(step.absolute(name, project)))


def _wanted(step: ActionStep, inputs: ActionInputs, project: str) -> str:
    """A range; empty if any version will do."""
    if version := inputs.text("version"):
        return "" if version.startswith("latest") else version
    files_named = map(inputs.text, ("version-file", "uv-file", "pyproject-file"))
    if named := next(filter(None, files_named), ""):
        if not (version := _version_in(_file(step, project, named))):
            raise HotlapError(f"Could not determine the version of uv from {named}")
        return version
    return _setting(step, project, "required-version")


def _setting(step: ActionStep, project: str, key: str) -> str:
    for name, table in (("uv.toml", ""), ("pyproject.toml", "tool.uv.")):
        file = _file(step, project, name)
        if file.is_file() and (value := toml_value(file, table + key)):
            return value
    return ""


def _pinned_python(step: ActionStep, inputs: ActionInputs, project: str) -> str:
    """From v10, a .tool-versions that is the version file also names the Python."""
    named = inputs.text("version-file")
    if inputs.is_before(10) or step.variables().get("UV_PYTHON"):
        return ""
    if not named.endswith(".tool-versions") or not (file := _file(step, project, named)).is_file():
        return ""
    line = re.search(r"(?m)^\s*python[ \t]+v?([^#\n]+)", read_text(file))
    version = line[1].strip() if line else ""
    if re.search(r"^(system$|ref:|path:)|[\s/\\]", version):
        step.log.warning(f'The Python "{version}" in {named} is ignored: it is not one version.')
        return ""
    return version


def _version_in(file: Path) -> str:
    if file.suffix == ".toml":
        prefix = "tool.uv." if file.name == "pyproject.toml" else ""
        if version := toml_value(file, f"{prefix}required-version"):
            return version
    requirement = r'^\s*"?uv\s*([<>=~!][^";#\\\n]+)|^uv\s+v?(\d\S*)|^name = "uv"\nversion = "(.+)"'
    match = re.search(requirement, read_text(file), re.MULTILINE)
    return match[match.lastindex or 0].strip() if match else ""


async def _find(step: ActionStep, inputs: ActionInputs, wanted: str) -> tuple[str, str]:
    machine = step.machine

    async def version_of(executable: str) -> str:
        command = Command([executable, "--version"], "/", machine.env)
        return (await step.output_of(command, outside=True)).split()[1]

    strategy = inputs.choice("resolution-strategy", "highest", "lowest")
    in_container = step.has_container  # Only Hotlap's own uv is mounted there.
    here = (None if in_container else shutil.which("uv", path=machine.env["PATH"]), own_uv())
    for executable in filter(None, here) if strategy == "highest" or not wanted else ():
        if "/shims/" not in executable and satisfies(
            version := await version_of(executable), wanted
        ):
            return executable, version
    target = step.folder.tools / step.scratch_file("-uv-download").name
    options = ["--target", str(target), "--python", own_python(), "--resolution", strategy]
    argv = [own_uv(), "pip", "install", *options, _requirement(wanted)]
    argv += ["--offline"] if machine.offline else []
    await step.output_of(Command(argv, "/", machine.env), outside=True)
    return str(target / "bin/uv"), await version_of(str(target / "bin/uv"))


def _requirement(wanted: str) -> str:
    if re.fullmatch(r"v?[\d.xX*]+", wanted):
        return f"uv=={wanted.lstrip('v').rstrip('.xX*')}.*"
    return "uv" + re.sub(r"(?<=\d)\s+(?=[<>=!])", ",", re.sub(r"^[~^](?!=)", "~=", wanted))


async def _link(step: ActionStep, executable: str, version: str) -> str:
    """A folder with just uv and uvx, so that nothing beside them gets onto PATH."""
    folder = step.folder.tools / "uv" / version / os.uname().machine.replace("arm64", "aarch64")
    folder.mkdir(parents=True, exist_ok=True)
    if Path(executable).is_relative_to(step.folder.work):
        command = [step.target.path(Path(executable))]
    else:
        command = await step.target.program(os.path.realpath(executable))
    path = f'PATH="$PATH":{shlex.quote(_offer_pythons(step, folder / "pythons"))} '
    write_script(folder / "uv", command, '"$@"', before=path)
    write_script(folder / "uvx", [*command, "tool", "uvx"], '"$@"', before=path)
    return step.target.path(folder)


def _offer_pythons(step: ActionStep, folder: Path) -> str:
    """Spares uv downloading what pyenv has. In a container, the host's may lack their libraries."""
    folder.mkdir(exist_ok=True)
    homes = () if step.has_container else interpreter_folders(step.machine)
    found = (python for home in homes for python in Path(home).glob("*/bin/python3.*"))
    newest = {python.name: python for python in sorted(found, key=_version_of)}
    for name, python in newest.items():
        if re.fullmatch(r"python3\.\d+t?", name):
            # Not a link, which a virtual environment would take for the installation's own place.
            write_script(folder / name, [str(python)], '"$@"')
    return step.target.path(folder)


def _version_of(python: Path) -> tuple[int, ...]:
    """Empty for what is not plain CPython, such as pyenv's pypy3.10-7.3 and miniconda3-latest."""
    return numbers(python.parents[1].name.removeprefix("cpython-"))


async def _activate(step: ActionStep, inputs: ActionInputs, project: str) -> None:
    if "UV_NO_MODIFY_PATH" in step.variables():
        raise HotlapError("UV_NO_MODIFY_PATH and activate-environment cannot be used together.")
    venv = step.absolute(inputs.text("venv-path", ".venv"), project)
    options = ["--no-project"] if inputs.flag("no-project") else []
    # An earlier uv has no such option, and clears an environment unasked.
    options += ["--clear"] if numbers(step.outputs["uv-version"]) >= (0, 8) else []
    step.log.line(await step.capture(["uv", "venv", *options, venv], project))
    step.add_path(f"{venv}/bin")
    step.export("VIRTUAL_ENV", venv)
    step.outputs["venv"] = venv


async def _python_version(step: ActionStep, project: str) -> str:
    find = [step.outputs["uv-path"], "python", "find", "--show-version"]
    try:
        return (await step.capture(find, project)).split()[-1]
    except HotlapError:
        return "unknown"


def _cache_folder(step: ActionStep, inputs: ActionInputs, project: str) -> str:
    """Where the workflow or the project has it. Else a new one, since the user's may be huge."""
    named = inputs.text("cache-local-path") or step.chosen_by_workflow("UV_CACHE_DIR")
    if named := named or _setting(step, project, "cache-dir"):
        return step.absolute(named, project)
    folder = step.target.path(step.folder.temp / "setup-uv-cache")
    step.export("UV_CACHE_DIR", folder)
    return folder


async def _cache(step: ActionStep, inputs: ActionInputs, project: str) -> None:
    folder = _cache_folder(step, inputs, project)
    patterns = inputs.lines("cache-dependency-glob") or _DEPENDENCY_FILES.split()
    whole = ("!" * p.startswith("!") + step.absolute(p.lstrip("!"), project) for p in patterns)
    digest = step.hash_dependencies(list(whole)) or "no-dependency-glob"
    parts = (platforms.OS, platforms.ARCH, step.outputs["python-version"], digest)
    key = "-".join(map(str, filter(None, ("setup-uv", *parts, inputs.text("cache-suffix")))))
    key = key.replace(",", "-")
    hit = (
        inputs.is_true("restore-cache", True) and await cache.restore(step, [folder], [key]) == key
    )
    step.outputs |= {"cache-key": key, "cache-hit": str(hit).lower(), "python-cache-hit": "false"}
    if not hit and inputs.is_true("save-cache", True):
        step.save_cache_later(SaveCache([folder], key))
