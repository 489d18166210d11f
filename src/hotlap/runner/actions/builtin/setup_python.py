"""actions/setup-python: a throwaway Python with pip, made from one that is installed."""

import os

from hotlap.common.errors import HotlapError
from hotlap.planning import platforms
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep
from hotlap.runner.actions.builtin.package_caches import cache_packages
from hotlap.runner.actions.builtin.versions import (
    PythonRequest,
    is_prerelease,
    numbers,
    versions_in,
)
from hotlap.runner.logs.matchers import Matcher, pattern
from hotlap.runner.programs import interpreter_folders, own_uv, python_search_path
from hotlap.sandbox.inside.tasks import pythons
from hotlap.sandbox.inside.tasks.pythons import Interpreter
from hotlap.sandbox.target import Command

# The token only lifts the rate limit on GitHub's own downloads.
_INPUTS = """python-version python-version-file architecture cache cache-dependency-path token
    update-environment allow-prereleases freethreaded pip-version pip-install"""
_UNSUPPORTED = {"check-latest": "the newest matching Python on this machine is used"}
# The releases that first read them. Several versions in one file came with v6.
_FILE_FORMATS: dict[str, tuple[int, ...]] = {
    ".toml": (4, 7),
    ".tool-versions": (5, 5),
    "Pipfile": (6,),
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
    inputs.added_in((2, 3), "cache")
    inputs.added_in((4,), "python-version-file")
    inputs.added_in((4, 1), "update-environment")
    inputs.added_in((4, 6), "allow-prereleases")
    inputs.added_in((5, 5), "freethreaded")
    inputs.added_in((6,), "pip-version")
    inputs.added_in((6, 1), "pip-install")
    step.add_matcher(TRACEBACKS)
    if not (versions := _wanted(step, inputs)):
        step.log.warning("The python-version input is not set, so the Python on PATH is used.")
        return
    architecture = inputs.text("architecture", platforms.ARCH)
    if architecture.upper().removesuffix("-FREETHREADED") != platforms.ARCH:
        inputs.cannot_honour("architecture", f"this machine is {platforms.ARCH}")
    freethreaded = inputs.flag("freethreaded") or architecture.endswith("-freethreaded")
    prereleases = inputs.flag("allow-prereleases")
    for wanted in versions:
        request = PythonRequest.parse(wanted, freethreaded=freethreaded, prereleases=prereleases)
        await _install(step, inputs, await _find(step, request, wanted))
    if inputs.text("cache"):
        await cache_packages(step, inputs)
    if (arguments := inputs.text("pip-install").split()) and not inputs.is_before(7):
        inputs.cannot_honour("pip-install", "v7 has removed it; run pip install in a step")
    elif arguments and await step.execute(["python", "-m", "pip", "install", *arguments]):
        raise HotlapError(f"pip could not install {' '.join(arguments)}")


def _wanted(step: ActionStep, inputs: ActionInputs) -> list[str]:
    if inputs.lines("python-version"):
        return inputs.lines("python-version")
    if inputs.is_before(4):
        return ["3.x"]
    named = inputs.text("python-version-file")
    file = step.folder.workspace / step.target.host_path(named or ".python-version")
    if named and not file.is_file():
        raise HotlapError(f"The specified python version file at: {named} doesn't exist.")
    if not file.is_file():
        return []
    versions = versions_in(step.readable(file))
    release = _FILE_FORMATS.get(file.name) or _FILE_FORMATS.get(file.suffix) or (4,)
    release = (6,) if len(versions) > 1 else release
    if inputs.is_before(*release):
        since = ".".join(map(str, release))
        raise HotlapError(f"as on GitHub, setup-python reads such a {file.name} only from v{since}")
    return versions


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
    shown = f"{version}t" if interpreter["freethreaded"] else version
    step.outputs |= {"python-version": shown, "python-path": python}
    if inputs.flag("update-environment", True):
        await _set_user_base(step, prefix)
        _activate(step, prefix)
        # A conda environment's libraries would take the place of the system's in every program.
        if platforms.OS == "Linux" and not os.path.isdir(f"{interpreter['base']}/conda-meta"):
            folders = step.variables().get("LD_LIBRARY_PATH", "").split(os.pathsep)
            folders = folders if f"{prefix}/lib" in folders else [f"{prefix}/lib", *folders]
            step.export("LD_LIBRARY_PATH", os.pathsep.join(filter(None, folders)))
    step.log.line(f"Successfully set up {tool} {version}, from {interpreter['executable']}")


async def _set_user_base(step: ActionStep, prefix: str) -> None:
    """Hides the packages in the user's home, and keeps `pip install --user` out of the real one."""
    user_base = prefix
    if step.is_throwaway(".local/bin") and (home := step.variables().get("HOME")):
        user_base = await step.call_inside(pythons.make_user_base, prefix, home)
        step.add_path(f"{user_base}/bin")
    step.export("PYTHONUSERBASE", user_base)


def _activate(step: ActionStep, prefix: str) -> None:
    for name in ("pythonLocation", "Python_ROOT_DIR", "Python2_ROOT_DIR", "Python3_ROOT_DIR"):
        step.export(name, prefix)
    step.export("PKG_CONFIG_PATH", f"{prefix}/lib/pkgconfig")
    step.add_path(prefix)
    step.add_path(f"{prefix}/bin")
