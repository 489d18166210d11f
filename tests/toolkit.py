"""An action that runs a script with npm's real @actions packages."""

import os
import shutil
import subprocess

import pytest

_PACKAGES = [
    "@actions/core@3.0.1",
    "@actions/cache@6.3.0",
    "@actions/artifact@6.3.1",
    "@actions/github@9.1.1",
]
_MAIN = """
import fs from "fs";
import * as core from "@actions/core";
import * as cache from "@actions/cache";
import * as github from "@actions/github";
import artifact from "@actions/artifact";
const trace = (...values) => fs.appendFileSync(process.env.TRACE, values.join(" ") + "\\n");
await eval(`(async () => { ${core.getInput("script")} })()`);
"""


@pytest.fixture(scope="session")
def node_modules(pytestconfig, worker_id):
    if not shutil.which("npm") or not shutil.which("zstd"):
        pytest.skip("needs npm and zstd")
    folder = pytestconfig.cache.mkdir(
        f"toolkit-{worker_id}-{'-'.join(p.split('@')[2] for p in _PACKAGES)}"
    )
    if not (folder / "done").exists():
        install = [
            "npm",
            "install",
            "--prefix",
            folder,
            "--ignore-scripts",
            "--no-audit",
            "--fetch-retries=0",
        ]
        if subprocess.run([*install, *_PACKAGES], capture_output=True, check=False).returncode:
            pytest.skip("the npm registry cannot be reached")
        (folder / "done").touch()
    return folder / "node_modules"


@pytest.fixture
def toolkit(project, node_modules):
    """Gives the YAML of a step that runs a script. In it, `core`, `cache`, `artifact`, `github` and `trace` are defined."""
    project.write(
        "toolkit/action.yml", "inputs: {script: {}}\nruns: {using: node20, main: main.mjs}"
    )
    project.write("toolkit/main.mjs", _MAIN)
    os.symlink(node_modules, project.root / "toolkit/node_modules")
    project.env["HOTLAP_SHARE"] += f":{node_modules}"

    def step(script, **keys):
        more = "".join(f"{key}: {value}\n  " for key, value in keys.items())
        return (
            f"- {more}uses: $/toolkit\n  with:\n    script: |\n      {' '.join(script.split())}\n"
        )

    step.node_modules = node_modules
    return step
