"""Mistakes in setting a fleet up, and the example service files."""

import plistlib
import subprocess
import sys

import pytest

from hotlap.common.errors import HotlapError
from hotlap.fleet.temporal import TemporalConnection
from hotlap.server.settings import Temporal
from tests.project import needs
from tests.server.serving import Server
from tests.shared import ROOT

SERVICES = ROOT / "examples/services"


def test_a_worker_names_what_is_wrong(project):
    server = Server(project).start()

    def refusal(**env):
        outcome = project.hotlap("worker", env=server.client_env | env)
        assert outcome.status == 2, outcome.text
        return outcome.err

    assert "name the server with --server" in refusal(HOTLAP_SERVER="ci.example.org")
    assert "hotlap token create NAME --role worker" in refusal(HOTLAP_TOKEN="")
    assert (
        "takes no workers; check the address, and that its hotlap.toml has [temporal]" in refusal()
    )


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"cert_file": b"-----BEGIN X"}, "mutual TLS needs both"),
        ({"ca_file": b"0\x02ab"}, "is not PEM"),
        ({"api_key_file": b"key = abc"}, "put the key alone in it"),
        ({"ca_file": None}, "ca_file"),
    ],
)
def test_a_bad_key_file_is_refused_before_anything_connects(tmp_path, files, words):
    for name, content in files.items():
        if content:
            (tmp_path / name).write_bytes(content)

    with pytest.raises(HotlapError, match=words):
        TemporalConnection(
            Temporal("127.0.0.1:1", **{name: str(tmp_path / name) for name in files})
        )


@needs("systemd-analyze")
def test_systemd_accepts_the_documented_units(tmp_path):
    units = [(file.name, file.read_text()) for file in SERVICES.glob("*.service")]
    for name, text in units:
        (tmp_path / name).write_text(text.replace("/opt/hotlap/bin/hotlap", sys.executable))

    done = subprocess.run(
        ["systemd-analyze", "verify", *tmp_path.iterdir()],
        capture_output=True,
        text=True,
        check=False,
    )

    assert (len(units), done.returncode) == (2, 0)
    assert "hotlap" not in done.stdout + done.stderr


@needs("nginx")
def test_nginx_accepts_the_documented_proxy(tmp_path):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "main.conf").write_text(
        "pid nginx.pid; events {} http { access_log off;"
        + "".join(f"{kind}_temp_path temp;" for kind in kinds)
        + f"server {{ listen unix:socket; include {SERVICES}/nginx.conf; }} }}"
    )

    command = ["nginx", "-t", "-p", tmp_path, "-c", "main.conf", "-e", "nginx.log"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0


def test_the_documented_launchd_file_is_a_property_list():
    text = (SERVICES / "hotlap.worker.plist").read_text()

    assert plistlib.loads(text.encode())["ProgramArguments"][1] == "worker"
