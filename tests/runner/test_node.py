"""A loopback server stands in for nodejs.org. Its Node is a script that says what it is."""

import hashlib
import io
import platform
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

NAME = f"node-v24.1.0-{sys.platform}-{'x64' if platform.machine() == 'x86_64' else 'arm64'}"


def node_script(version):
    return f'#!/bin/sh\n[ "$1" = --version ] && echo {version} || echo {version} >> "$TRACE"\n'


@pytest.fixture(autouse=True)
def actions(project):
    for major in (16, 24):
        project.write(f"js{major}/action.yml", f"runs: {{using: node{major}, main: action.yml}}")
    project.write("../shared/bin/node", node_script("v20.9.0"))
    project.env["PATH"] = f"{project.shared}/bin:/usr/bin:/bin"
    project.env["NVM_DIR"] = f"{project.shared}/nvm"


@pytest.fixture
def release(project):
    folder = project.scratch / "dist/latest-v24.x"
    folder.mkdir(parents=True)
    script = node_script("v24.1.0").encode()
    with tarfile.open(archive := folder / f"{NAME}.tar.gz", "w:gz") as tar:
        entry = tarfile.TarInfo(f"{NAME}/bin/node")
        entry.size = len(script)
        tar.addfile(entry, io.BytesIO(script))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    (folder / "SHASUMS256.txt").write_text(f"{'0' * 64}  {NAME}.tar.xz\n{digest}  {archive.name}\n")
    handler = partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.env["NODEJS_ORG_MIRROR"] = f"http://127.0.0.1:{server.server_port}"
        project.env["no_proxy"] = "127.0.0.1"
        yield archive
        server.shutdown()


def test_each_action_gets_its_own_node_from_path_or_a_version_manager(project):
    project.write("../shared/nvm/versions/node/v24.2.0/bin/node", node_script("v24.2.0"))
    forced = "{uses: $/js16, env: {FORCE_JAVASCRIPT_ACTIONS_TO_NODE24: true}}"
    outcome = project.run_steps(f"- uses: $/js16\n- uses: $/js24\n- {forced}")
    assert outcome.trace == ["v20.9.0", "v24.2.0", "v24.2.0"]


def test_a_missing_node_is_fetched_once_and_kept(project, release):
    project.use_sandbox("plain")
    outcome = project.run_steps("- uses: $/js24", "--offline")
    assert outcome.trace == ["v20.9.0"] and "not fetched under --offline" in outcome.out
    assert "Node.js 24" in project.hotlap("plan").out
    assert project.run().trace == ["v24.1.0"]
    release.unlink()
    assert "Node.js 24" not in project.hotlap("plan").out
    assert project.run("--offline").trace == ["v24.1.0"]


def test_a_download_with_another_checksum_is_neither_run_nor_kept(project, release):
    release.write_bytes(release.read_bytes() + bytes(512))
    outcome = project.run_steps("- uses: $/js24")
    assert outcome.trace == ["v20.9.0"]
    assert "does not have its published checksum" in outcome.out
    assert [path.name for path in (project.home / "nodes").iterdir()] == ["lock"]
