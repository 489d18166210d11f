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
_DEPENDENCY_FILES = """**/*requirements*.txt **/*requirements*.in **/*constraints*.txt
    **/*constraints*.in **/pyproject.toml **/uv.lock **/*.py.lock"""


async def setup_uv(step: ActionStep) -> None:
    inputs = step.inputs(_INPUTS, _UNSUPPORTED)
    folder = step.folder.workspace / step.target.host_path(inputs.text("working-directory"))
    executable, version = await _find(step, inputs, _wanted(step, inputs, folder))
    tools = await _link(step, executable, version)
    step.outputs |= {"uv-version": version, "uv-path": f"{tools}/uv", "uvx-path": f"{tools}/uvx"}
    step.add_path(inputs.text("tool-bin-dir") or f"{step.variables().get('HOME')}/.local/bin")
    step.add_path(tools)
    for name, variable in (
        ("python-version", "UV_PYTHON"),
        ("tool-dir", "UV_TOOL_DIR"),
        ("tool-bin-dir", "UV_TOOL_BIN_DIR"),
        ("cache-local-path", "UV_CACHE_DIR"),
    ):
        if inputs.text(name):
            step.export(variable, inputs.text(name))
    if inputs.flag("add-problem-matchers", True):
        step.add_matcher(TRACEBACKS)
    # Up to v5, naming a Python also made and activated an environment.
    by_default = (
        inputs.is_before(6) and not inputs.is_before(5) and bool(inputs.text("python-version"))
    )
    if inputs.flag("activate-environment", by_default):
        await _activate(step, inputs, step.target.path(folder))
    step.outputs["python-version"] = inputs.text("python-version") or await _python_version(step)
    # "auto" caches only on GitHub's own machines; elsewhere uv's cache outlives the job anyway.
    if inputs.choice("enable-cache", "auto", "true", "false") == "true":
        await _cache(step, inputs, step.target.path(folder))
    step.log.line(f"Successfully set up uv {version}")


def _wanted(step: ActionStep, inputs: ActionInputs, folder: Path) -> str:
    """A range; empty if any version will do."""
    if version := inputs.text("version"):
        return "" if version.startswith("latest") else version
    files_named = map(inputs.text, ("version-file", "uv-file", "pyproject-file"))
    if named := next(filter(None, files_named), ""):
        if not (version := _version_in(step.readable(folder / step.target.host_path(named)))):
            raise HotlapError(f"Could not determine the version of uv from {named}")
        return version
    files = (step.readable(folder / name) for name in ("uv.toml", "pyproject.toml"))
    return next(filter(None, (_version_in(file) for file in files if file.is_file())), "")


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
    folder = step.folder.tools / "uv" / version / platforms.ARCH.lower()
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


async def _activate(step: ActionStep, inputs: ActionInputs, folder: str) -> None:
    venv = os.path.join(folder, inputs.text("venv-path", ".venv"))
    options = ["--no-project"] if inputs.flag("no-project") else []
    step.log.line(await step.capture(["uv", "venv", "--allow-existing", *options, venv], folder))
    step.add_path(f"{venv}/bin")
    step.export("VIRTUAL_ENV", venv)
    step.outputs["venv"] = venv


async def _python_version(step: ActionStep) -> str:
    try:
        return (await step.capture(["uv", "python", "find", "--show-version"])).split()[-1]
    except HotlapError:
        return "unknown"


async def _cache(step: ActionStep, inputs: ActionInputs, project: str) -> None:
    folder = inputs.text("cache-local-path", step.target.path(step.folder.temp / "setup-uv-cache"))
    step.export("UV_CACHE_DIR", folder)
    patterns = inputs.lines("cache-dependency-glob") or _DEPENDENCY_FILES.split()
    whole = (p if p[0] in "!~" else os.path.join(project, p.removeprefix("./")) for p in patterns)
    digest = step.hash_files(*whole) or "no-dependency-glob"
    parts = (platforms.OS, platforms.ARCH, step.outputs["python-version"], digest)
    key = "-".join(map(str, filter(None, ("setup-uv", *parts, inputs.text("cache-suffix")))))
    key = key.replace(",", "-")
    hit = inputs.flag("restore-cache", True) and await cache.restore(step, [folder], [key]) == key
    step.outputs |= {"cache-key": key, "cache-hit": str(hit).lower(), "python-cache-hit": "false"}
    if not hit and inputs.flag("save-cache", True):
        step.save_cache_later(SaveCache([folder], key))
