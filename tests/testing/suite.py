"""A project whose tests `hotlap test` runs. They report by calling `trace`."""

import os
import subprocess
import sys
from pathlib import Path

import uv

_HEADER = """\
import ctypes, os, signal, subprocess, sys, time
import pytest

def trace(*words):
    with open(os.environ["TRACE"], "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

def is_first_time(name):
    marker = os.environ["TRACE"] + name
    return not os.path.exists(marker) and not open(marker, "w").close()

"""


class Suite:
    def __init__(self, project):
        self.project = project
        self.use(Path(sys.executable).parent)
        outer = ("PYTEST_", "GITHUB_")
        project.env = {k: v for k, v in project.env.items() if not k.startswith(outer)}
        project.env |= {"TRACE": str(project.trace_file), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def use(self, programs):
        self.project.env["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"

    def install(self, *packages, python=sys.executable):
        """Moves to a Python that has these packages, and no Hotlap."""
        if "pytest-cov" in packages:
            self.project.leave_unmeasured()
        folder = self.project.scratch / "venv"
        subprocess.run([uv.find_uv_bin(), "venv", "-q", "--python", python, folder], check=True)
        install = [uv.find_uv_bin(), "pip", "install", "-q", "--python", folder, *packages]
        subprocess.run([*install, "--compile-bytecode"], check=True)
        self.use(folder / "bin")
        del self.project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]

    def write(self, source, name="test_a.py"):
        path = self.project.write(name, source)
        path.write_text(_HEADER + path.read_text())

    def test(self, *arguments, status=0, env=None):
        self.project.trace_file.write_text("")
        outcome = self.project.hotlap("test", "--json", *arguments, env=env)
        assert outcome.status == status, outcome.text
        if outcome.out:
            outcome.tests = {one["id"].split("::")[-1]: one for one in outcome.json["tests"]}
            outcome.outcomes = {name: one["outcome"] for name, one in outcome.tests.items()}
            outcome.last = {name: one["attempts"][-1] for name, one in outcome.tests.items()}
        return outcome
