"""actions/setup-python: a throwaway Python with pip, made from one that is installed."""

import os

from hotlap.common.errors import HotlapError
from hotlap.planning import platforms
from hotlap.runner.actions.builtin import cache
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep
from hotlap.runner.actions.builtin.versions import (
    PythonRequest,
    is_prerelease,
    numbers,
    versions_in,
)
from hotlap.runner.logs.matchers import Matcher, pattern
from hotlap.runner.programs import interpreter_folders, own_uv, python_search_path
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.inside.tasks import pythons
from hotlap.sandbox.inside.tasks.pythons import Interpreter
from hotlap.sandbox.target import Command

# The token only lifts the rate limit on GitHub's own downloads.
_INPUTS = """python-version python-version-file architecture cache cache-dependency-path token
    update-environment allow-prereleases freethreaded pip-version"""
_UNSUPPORTED = {
    "check-latest": "the newest matching Python on this machine is used",
    "pip-install": "GitHub has removed it; run pip install in a step",
}
# For each package manager: the variable that moves its cache, and the files that key it.
_PACKAGE_CACHES = {
    "pip": ("PIP_CACHE_DIR", ["**/requirements.txt", "**/pyproject.toml"]),
    "pipenv": ("WORKON_HOME", ["**/Pipfile.lock"]),
    "poetry": ("POETRY_CACHE_DIR", ["**/poetry.lock"]),
}
TRACEBACKS = Matcher(
    "python",
    [
        pattern(r'^ *File "([^"\n]+)", line ([0-9]+), in ', file=1, line=2),
        pattern(r"^ *raise [^(\n]+\('(.*)'\)$", message=1),
    ],
    {},
)


async def setup_python(step: ActionStep) -> None:
    inputs = step.inputs(_INPUTS, _UNSUPPORTED)
    architecture = inputs.text("architecture", platforms.ARCH)
    if architecture.upper().removesuffix("-FREETHREADED") != platforms.ARCH:
        inputs.cannot_honour("architecture", f"this machine is {platforms.ARCH}")
    freethreaded = inputs.flag("freethreaded") or architecture.endswith("-freethreaded")
    prereleases = inputs.flag("allow-prereleases")
    for wanted in _wanted(step, inputs):
        request = PythonRequest.parse(wanted, freethreaded=freethreaded, prereleases=prereleases)
        await _install(step, inputs, await _find(step, request, wanted))
    step.add_matcher(TRACEBACKS)
    if inputs.text("cache"):
        await _cache_packages(step, inputs)


def _wanted(step: ActionStep, inputs: ActionInputs) -> list[str]:
    if inputs.lines("python-version"):
        return inputs.lines("python-version")
    named = inputs.text("python-version-file")
    file = step.folder.workspace / step.target.host_path(named or ".python-version")
    if named and not file.is_file():
        raise HotlapError(f"The specified python version file at: {named} doesn't exist.")
    if file.is_file() and (versions := versions_in(step.readable(file))):
        return versions
    step.log.warning("The python-version input is not set, so the newest Python 3 here is used.")
    return ["3"]


async def _find(step: ActionStep, request: PythonRequest, wanted: str) -> Interpreter:
    path = step.target.env.get("PATH", os.defpath)
    folders = python_search_path(step.machine.env, step.machine.home, path)
    found: list[Interpreter] = await step.call_inside(pythons.find, folders)
    if not any(map(request.accepts, found)):
        await _fetch(step, request, wanted, found)
        found = await step.call_inside(pythons.find, folders)
    if not (fitting := list(filter(request.accepts, found))):
        raise HotlapError(f"Python {wanted} was fetched, but does not start in the job's place")
    return max(fitting, key=_preference)


def _preference(interpreter: Interpreter) -> tuple[bool, bool, tuple[int, ...]]:
    """The host's Pythons may start in a container and yet lack their libraries there."""
    version = interpreter["version"]
    return interpreter["has_ssl"], not is_prerelease(version), numbers(version)


async def _fetch(
    step: ActionStep, request: PythonRequest, wanted: str, found: list[Interpreter]
) -> None:
    machine = step.machine
    step.log.line(f"Python {wanted} is not installed; fetching it with uv.")
    options = ["--no-bin", "--no-config", "--install-dir", interpreter_folders(machine)[-1]]
    argv = [own_uv(), "python", "install", *options, request.for_uv()]
    env = {**machine.env, **({"UV_OFFLINE": "1"} if machine.offline else {})}
    try:
        await step.output_of(Command(argv, "/", env), outside=True)
    except HotlapError as error:
        here = ", ".join(sorted({one["version"] for one in found}, key=numbers)) or "none"
        hint = ' If you meant 3.10, put it in quotes: "3.10".' if wanted == "3.1" else ""
        raise HotlapError(
            f"Python {wanted} is not installed (found: {here}), and could not be fetched. "
            f"Install it with pyenv or uv.{hint}\n{error}"
        ) from None


async def _install(step: ActionStep, inputs: ActionInputs, interpreter: Interpreter) -> None:
    version, is_cpython = interpreter["version"], interpreter["implementation"] == "cpython"
    tool = "Python" if is_cpython else interpreter["implementation"]
    variant = platforms.ARCH.lower() + ("-freethreaded" if interpreter["freethreaded"] else "")
    folder = step.folder.tools / tool / version / variant
    prefix = step.target.path(folder)
    python = f"{prefix}/bin/python"
    has_pip = folder.exists() or await step.call_inside(pythons.install, interpreter, prefix)
    if (pip_version := inputs.text("pip-version")) or not has_pip:
        installer = [*await step.target.program(own_uv()), "pip", "install", "--python", python]
        await step.capture([*installer, f"pip=={pip_version}.*" if pip_version else "pip"])
    step.outputs |= {"python-version": version, "python-path": python}
    if inputs.flag("update-environment", True):
        await _set_user_base(step, prefix)
        _activate(step, prefix)
        # A conda environment's libraries would take the place of the system's in every program.
        if platforms.OS == "Linux" and not os.path.isdir(f"{interpreter['base']}/conda-meta"):
            folders = (f"{prefix}/lib", step.variables().get("LD_LIBRARY_PATH"))
            step.export("LD_LIBRARY_PATH", os.pathsep.join(filter(None, folders)))
    step.log.line(f"Successfully set up {tool} {version}, from {interpreter['executable']}")


async def _set_user_base(step: ActionStep, prefix: str) -> None:
    """Hides the packages in the user's home, and keeps `pip install --user` out of the real one."""
    user_base = prefix
    if _is_throwaway(step, ".local/bin") and (home := step.variables().get("HOME")):
        user_base = await step.call_inside(pythons.make_user_base, prefix, home)
        step.add_path(f"{user_base}/bin")
    step.export("PYTHONUSERBASE", user_base)


def _is_throwaway(step: ActionStep, in_home: str) -> bool:
    """Whether that folder of the job's home is not the user's real one."""
    if step.has_container or (sandbox := step.machine.sandbox) is None:
        return step.has_container
    path = os.path.realpath(os.path.join(sandbox.env["HOME"], in_home))
    return not any(is_within(path, shared) for shared in sandbox.shares)


def _activate(step: ActionStep, prefix: str) -> None:
    for name in ("pythonLocation", "Python_ROOT_DIR", "Python2_ROOT_DIR", "Python3_ROOT_DIR"):
        step.export(name, prefix)
    step.export("PKG_CONFIG_PATH", f"{prefix}/lib/pkgconfig")
    step.add_path(prefix)
    step.add_path(f"{prefix}/bin")


async def _cache_packages(step: ActionStep, inputs: ActionInputs) -> None:
    manager = inputs.choice("cache", *_PACKAGE_CACHES)
    _, defaults = _PACKAGE_CACHES[manager]
    patterns = [given] if (given := inputs.text("cache-dependency-path")) else defaults
    digest = next(filter(None, map(step.hash_files, patterns)), None)
    if digest is None:
        listed = " or ".join(patterns)
        raise HotlapError(f"No file matches {listed}; check out the repository before this step")
    folder = await _cache_folder(step, manager)
    version = step.outputs["python-version"]
    stem = f"setup-python-{platforms.OS}-{platforms.ARCH}-python-{version}-{manager}"
    matched = await cache.restore_now_and_save_later(step, [folder], [f"{stem}-{digest}", stem])
    step.outputs["cache-hit"] = str(matched == f"{stem}-{digest}").lower()


async def _cache_folder(step: ActionStep, manager: str) -> str:
    """It is moved only where it would be the user's own, which may hold gigabytes."""
    variable, _ = _PACKAGE_CACHES[manager]
    folder = step.variables().get(variable, "")
    if folder and folder != step.target.env.get(variable, ""):  # The workflow has set it.
        return folder
    is_moved = folder or "XDG_CACHE_HOME" in step.variables()
    if manager == "pip" and not is_moved and _is_throwaway(step, ".cache/pip"):
        return "~/.cache/pip"
    folder = step.target.path(step.folder.temp / f"setup-python-{manager}")
    step.export(variable, folder)
    return folder
