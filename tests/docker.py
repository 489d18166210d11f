"""A Docker daemon of the tests' own, in its own network, so that no test can reach the user's."""

import contextlib
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.project import wait_for

# Paddle's workflow mounts /home/data, which must not appear on the machine.
_START = """
set -e
ip link set lo up
mkdir upper work
if [ -d /home/data ]; then mount -t tmpfs tmpfs /home/data
else mount -t overlay overlay -o lowerdir=/home,upperdir=upper,workdir=work /home || true; fi
echo {} > daemon.json
exec dockerd --config-file daemon.json --data-root "$PWD/data" --exec-root "$PWD/run" \
    --pidfile "$PWD/pid" --host "unix://$PWD/docker.sock"
"""
_DEBIAN_PACKAGES = "cmake,git,make,python3-pip,zstd"

uses_docker = pytest.mark.xdist_group("docker")  # One worker starts the daemon and has it alone.


class Daemon:
    def __init__(self, folder, pid):
        self.folder = folder
        self.host = f"unix://{folder}/docker.sock"
        self.in_its_network = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def __call__(self, *arguments, data=None, check=True):
        done = subprocess.run(
            ["docker", "-H", self.host, *map(str, arguments)],
            input=data,
            capture_output=True,
            check=False,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout.decode().strip()

    def leftovers(self):
        listings = (
            ("ps", "-aq"),
            ("volume", "ls", "-q"),
            ("network", "ls", "-q", "-f", "type=custom"),
        )
        return [item for listing in listings for item in self(*listing).split()]


def busybox_image():
    program = shutil.which("busybox")
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        tar.add(os.path.realpath(program), "bin/busybox")
        for name in {*subprocess.check_output([program, "--list"], text=True).split()} - {
            "busybox"
        }:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
        folder = tarfile.TarInfo("tmp")
        folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(folder)
    return data.getvalue()


@pytest.fixture(scope="session")
def daemon():
    with running_daemon() as docker:
        yield docker


@contextlib.contextmanager
def running_daemon(env=None):
    missing = [
        name
        for name in ("dockerd", "busybox", "iptables", "ip", "nsenter")
        if not shutil.which(name)
    ]
    if missing or os.geteuid():
        pytest.skip(f"a Docker daemon for the tests needs {', '.join(missing) or 'root'}")
    folder = Path(tempfile.mkdtemp(prefix="hotlap-docker-"))
    folder.chmod(0o755)
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", _START],
            cwd=folder,
            env=env,
            stdout=log,
            stderr=log,
        )
    docker = Daemon(folder, process.pid)
    try:
        wait_for(lambda: process.poll() is not None or docker("info", "-f", "{{.ID}}", check=False))
        if process.poll() is not None:
            pytest.skip(f"dockerd does not start here: {(folder / 'log').read_text()[-300:]}")
        (folder / "docker.sock").chmod(0o666)
        docker(
            "import",
            "-c",
            'CMD ["sh"]',
            "-c",
            "ENV FROM_IMAGE=yes",
            "-",
            "busybox",
            data=busybox_image(),
        )
        yield docker
    finally:
        process.terminate()
        process.wait()
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def debian_image(daemon, pytestconfig):
    """No registry is used. The root file system is kept between test runs."""
    archive = pytestconfig.cache.mkdir("images") / f"debian-{_DEBIAN_PACKAGES}.tar"
    if not archive.exists():
        if not shutil.which("debootstrap"):
            pytest.skip("needs debootstrap")
        root = daemon.folder / "debian"
        options = ["--variant=minbase", f"--include={_DEBIAN_PACKAGES}", "bookworm", root]
        made = subprocess.run(
            ["unshare", "--mount", "debootstrap", *options],
            capture_output=True,
            text=True,
            check=False,
        )
        if made.returncode:
            pytest.skip(f"debootstrap fails here: {made.stdout[-300:]}")
        subprocess.run(
            ["tar", "-cf", f"{archive}.part", "--exclude=*.deb", "-C", root, "."], check=True
        )
        os.rename(f"{archive}.part", archive)
    daemon("import", archive, "debian")
    return "debian"


@pytest.fixture
def docker(daemon, project):
    """Points the project at the daemon. Every test must leave the daemon as it found it."""
    project.env["DOCKER_HOST"] = daemon.host
    project.env["DOCKER_BUILDKIT"] = "0"
    project.prefix[:0] = daemon.in_its_network
    yield daemon
    left = daemon.leftovers()
    daemon("rm", "-f", *daemon("ps", "-aq").split(), check=False)
    daemon("system", "prune", "-f", "--volumes")
    assert not left
    assert not [path for path in project.home.glob("work/*") if path.is_dir()]
