"""A job changes its own copy of the system, with or without root."""

import os
import shutil
import socket
from pathlib import Path

import pytest

from tests.project import mounts_over, needs
from tests.reference.stand_ins import wheel
from tests.sandbox.test_sandbox import elsewhere, in_mount_namespace, pytestmark, user

__all__ = ["elsewhere", "pytestmark", "user"]

HOSTS = Path("/etc/hosts")


def package(project, name, files, postinst="", version="1"):
    fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\n"
    project.write(f"{name}/DEBIAN/control", f"{fields}Description: none\n")
    project.write(f"{name}/DEBIAN/postinst", f"#!/bin/sh -e\n{postinst}\n")
    for path, text in files.items():
        project.write(f"{name}/{path}", text)


def test_the_usual_changes_to_the_system_work_and_end_with_the_job(project, user):
    hosts = HOSTS.read_text()
    project.workflow("""
        on: push
        jobs:
          a:
            runs-on: self-hosted
            steps:
              - run: |
                  mkdir /opt/hotlap-x; sudo mkdir /mnt/hotlap-x /hotlap-x
                  sudo chown -R daemon:daemon /mnt/hotlap-x
                  printf '#!/bin/sh\\necho tool' > hotlap-x; chmod +x hotlap-x
                  sudo mv hotlap-x /usr/local/bin/
                  echo setting | sudo tee /etc/default/hotlap-x
                  echo 127.0.0.9 hotlap-x | sudo tee -a /etc/hosts
                  sudo mv /usr/bin/tac /usr/bin/hotlap-tac; sudo chmod 700 /usr/bin/nl
              - run: |
                  exec >> "$TRACE"
                  hotlap-x; hotlap-tac /etc/default/hotlap-x; stat -c %a /usr/bin/nl
                  echo $(getent hosts hotlap-x); id -u; sudo id -u
          b:
            needs: a
            runs-on: self-hosted
            steps: [{run: 'ls -d /{.,opt,mnt,usr/local/bin}/hotlap-x >> "$TRACE" || ! grep hotlap-x /etc/hosts'}]
    """)
    *seen, own_id, sudo_id = project.run().trace
    assert seen == ["tool", "setting", "700", "127.0.0.9 hotlap-x"]
    assert (own_id == "0", sudo_id) == (user == "root", "0")
    assert HOSTS.read_text() == hosts and shutil.which("tac") and not shutil.which("hotlap-x")
    assert not any(os.path.exists(f"{top}/hotlap-x") for top in ("", "/opt", "/mnt"))


@needs("apt-get", "dpkg-deb", "useradd")
def test_sudo_installs_and_upgrades_packages_for_the_job_alone(project, user):
    script = "useradd --system probe; install -d -o probe /var/lib/probe; ldconfig"
    package(project, "hotlap-probe", {"usr/bin/hotlap-probe": "#!/bin/sh\necho installed"}, script)
    project.write("control", "Replaces: coreutils\n")
    project.write("hotlap-probe/usr/bin/tac", "#!/bin/sh\necho replaced")
    before = Path("/var/lib/dpkg/status").read_bytes(), Path("/etc/passwd").read_bytes()
    outcome = project.run_steps("""
        - uses: actions/checkout@v4
        - run: |
            cat control >> hotlap-probe/DEBIAN/control
            dpkg-deb --root-owner-group --build hotlap-probe /tmp/probe.deb
            # Reading the machine's own lists would take apt most of the test's time.
            sudo -E DEBIAN_FRONTEND=noninteractive apt-get install -y /tmp/probe.deb \\
              -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=/dev/null
        - run: (hotlap-probe; /usr/bin/tac; sudo -u probe id -un) >> "$TRACE"
    """)
    assert outcome.trace == ["installed", "replaced", "probe"]
    assert not shutil.which("hotlap-probe")
    assert (Path("/var/lib/dpkg/status").read_bytes(), Path("/etc/passwd").read_bytes()) == before


def test_sudo_gives_a_plain_user_nothing_of_roots(project, elsewhere):
    project.use_sandbox("plain")
    (elsewhere / "secret").write_text("root's\n")
    (elsewhere / "secret").chmod(0o600)
    (shared := elsewhere / "shared").mkdir()
    shared.chmod(0o777)
    (shared / "file").write_text("root's\n")
    steps = f"""
        - run: |
            for try in 'cat {elsewhere}/secret' 'tee -a {shared}/file' 'chown daemon {shared}/file' \\
              'chown daemon /etc/absent' '-u hotlap-absent true'; do
              sudo $try || echo refused
            done >> "$TRACE"
    """
    assert project.run_steps(steps, "--share", shared).trace == ["refused"] * 5
    assert os.listdir(shared) == ["file"] and (shared / "file").stat().st_uid == 0


def test_what_sudo_starts_can_use_sudo_and_outlive_its_step(project):
    project.use_sandbox("plain")
    outcome = project.run_steps("""
        - run: |
            mkfifo go done
            sudo sh -c '(read line < go; echo "# $line" | sudo tee -a /etc/passwd > done) > /dev/null 2>&1 &'
            sudo sh -c 'exit 7' || echo $? >> "$TRACE"
        - run: echo later > go; cat done; tail -1 /etc/passwd >> "$TRACE"
    """)
    assert outcome.trace == ["7", "# later"]


@mounts_over("/opt")
def test_a_plain_users_job_can_write_beside_a_mount_and_reach_a_socket(project, elsewhere):
    project.use_sandbox("plain")
    for name in ("top/disk", "top/tools/deep"):
        (elsewhere / name).mkdir(parents=True)
    (elsewhere / "top/file").write_text("host\n")
    in_mount_namespace(
        project, f"mount --bind {elsewhere}/top /opt; mount -t tmpfs -o mode=777 disk /opt/disk"
    )
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{elsewhere}/top/tools/socket")
        (elsewhere / "top/tools/socket").chmod(0o777)
        server.listen()
        outcome = project.run_steps("""
            - run: |
                cd /opt; echo job >> file; touch new tools/deep/new
                python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("tools/socket")'
                (cat file; touch disk/new || echo read-only) >> "$TRACE"
        """)
    assert outcome.trace == ["host", "job", "read-only"]
    assert not list(elsewhere.rglob("new")) and (elsewhere / "top/file").read_text() == "host\n"


def test_a_plain_users_state_folder_may_lie_in_the_system(project, elsewhere):
    project.use_sandbox("plain")
    steps = f'- run: touch /opt/hotlap-x; ls {elsewhere}/state/*.sqlite || echo hidden >> "$TRACE"'
    assert project.run_steps(steps, env={"HOTLAP_HOME": f"{elsewhere}/state"}).trace == ["hidden"]


def test_a_resumed_job_has_its_changes_to_the_system(project, user):
    steps = """
        - run: echo once >> "$TRACE"; sudo mkdir /hotlap-x; echo kept | sudo tee /hotlap-x/a /mnt/hotlap-x /usr/bin/hotlap-x
        - run: test -e "$TRACE.mended"; cat /hotlap-x/a /mnt/hotlap-x /usr/bin/hotlap-x >> "$TRACE"
    """
    project.run_steps(steps, status=1)
    Path(f"{project.trace_file}.mended").touch()
    assert project.hotlap("rerun", "--from-step").status == 0
    assert project.trace == ["once", "kept", "kept", "kept"]


@pytest.mark.skipif(not os.path.exists("/usr/bin/pip3"), reason="needs the system's pip")
def test_the_systems_python_installs_packages_without_setup_python(project, user):
    wheel(project.shared, "hotlap_probe", "1", "print('imported')")
    steps = f"""
        - run: |
            pip install --no-index --find-links {project.shared} hotlap_probe
            python -c 'import hotlap_probe' >> "$TRACE"
            mkdir -p ~/.local/bin; ln -s /bin/echo ~/.local/bin/own; own found >> "$TRACE"
    """
    assert project.run_steps(steps, env={"PATH": "/usr/bin:/bin"}).trace == ["imported", "found"]
    assert not list(Path("/usr/local/lib").glob("python3*/*-packages/hotlap_probe*"))
