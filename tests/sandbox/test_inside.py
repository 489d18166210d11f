"""The code of `inside` runs with nothing installed, and a supervisor starts on very little."""

import subprocess

from hotlap.sandbox.target import SANDBOX_PACKAGE, own_python


def loaded_by(*modules):
    code = f"import sys; sys.path.append(sys.argv[1]); import {', '.join(modules)}; print(*sys.modules)"
    argv = [own_python(), "-I", "-S", "-c", code, SANDBOX_PACKAGE]
    return set(subprocess.check_output(argv, text=True).split())


def test_every_module_imports_with_only_the_standard_library():
    files = (SANDBOX_PACKAGE / "inside").rglob("[!_]*.py")
    modules = {".".join(file.relative_to(SANDBOX_PACKAGE).with_suffix("").parts) for file in files}
    assert "inside.wrapper" in modules
    assert modules <= loaded_by(*modules)


def test_the_launcher_loads_neither_typing_nor_docker():
    assert loaded_by("inside.supervisor.launcher").isdisjoint({"typing", "inside.docker"})
