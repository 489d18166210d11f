"""Whatever befalls a layer, no run passes that should not, and the next one is right."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import children_with, wait_for

INSTALL = 'echo ">install"; cp requirements.txt ~/installed'
TEST = 'echo ">$(cat ~/installed)"; grep -q good ~/installed'
# The real command, which kills itself just before the first such call on such a path.
DIES_AT = """
import os, re, runpy, sys
event, pattern = sys.argv.pop(1), sys.argv.pop(1)
def hook(name, arguments):
    if name == event and any(re.search(pattern, str(one)) for one in arguments[:2]):
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
runpy.run_module("hotlap", run_name="__main__")
"""


class Gate:
    """A step that runs `script` waits until the test closes its connection."""

    def __init__(self, server):
        self.server = server
        self.script = f"cat < /dev/tcp/127.0.0.1/{server.getsockname()[1]}"

    def arrival(self):
        return self.server.accept()[0]


@pytest.fixture
def gate():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(200)
        yield Gate(server)


@pytest.fixture(autouse=True)
def requirements(project):
    project.write("requirements.txt", "good")
    project.steps(INSTALL, TEST)


def test_of_two_runs_of_one_commit_one_makes_the_layer(project, gate):
    project.steps(f"{INSTALL}; {gate.script}", TEST)
    project.commit()
    first = project.start("run", "--warm")
    with gate.arrival():
        second = project.start("run", "--warm")
        wait_for(lambda: "waiting for a layer" in Path(f"{second.output}.out").read_text(), 200)
    assert project.said(project.finish(first)).said == ["install", "good"]
    assert project.said(project.finish(second)).said == ["good"]
    assert len(project.layers) == 1


def test_two_runs_that_make_a_layer_at_once_each_get_their_own(project, gate):
    project.steps(f"{INSTALL}; {gate.script}", TEST)
    good = project.start("run", "--warm")
    with gate.arrival():
        project.write("requirements.txt", "bad!")
        bad = project.start("run", "--warm")
        gate.arrival().close()
    project.said(project.finish(good))
    project.said(project.finish(bad), status=1)
    assert project.warm(status=1).said == ["bad!"]
    project.write("requirements.txt", "good")
    assert project.warm().said == ["good"]


@pytest.mark.parametrize(
    ("event", "path"), [("open", r"/layers/\w+/record$"), ("os.rename", r"state/layers/\w+-")]
)
def test_a_kill_while_saving_leaves_no_layer(project, event, path):
    usual, project.command = project.command, [sys.executable, "-c", DIES_AT, event, path]
    assert project.hotlap("run", "--warm").status == -signal.SIGKILL
    assert not project.layers
    project.command = usual
    assert project.warm().said == ["install", "good"]
    assert not list(project.home.glob("work/*/layers"))


@pytest.mark.skipif(bool(os.geteuid()), reason="needs root")
def test_what_a_step_made_on_a_full_disk_is_not_kept(project):
    """The step hides the error, and leaves just enough room for the job to go on."""
    fills = "head -c 100M /dev/zero > ~/big || true; truncate -s -2M ~/big"
    project.steps(f'echo ">install"; {fills}', "test $(stat -c %s ~/big) = $((98 << 20))")
    project.home.mkdir()
    mount = ["mount", "-t", "tmpfs", "tmpfs", project.home, "-o"]
    subprocess.run([*mount, "size=40M"], check=True)
    try:
        assert "the disk is nearly full" in project.warm(status=1).out
        assert not project.layers
        subprocess.run([*mount, "remount,size=400M"], check=True)
        assert project.warm().said == ["install"]
        with (
            pytest.raises(OSError, match="No space left"),
            open(project.home / "fill", "wb") as file,
        ):
            file.writelines(iter(lambda: bytes(1 << 20), None))
        assert project.finish(project.start("run", "--warm")).status != 0
        (project.home / "fill").unlink()
        assert project.warm().said == []
    finally:
        subprocess.run(["umount", "--lazy", project.home], check=True)


def test_a_clean_up_spares_a_layer_only_while_it_is_in_use(project, gate):
    project.steps(INSTALL, f"{gate.script}; {TEST}")
    for said in (["install", "good"], ["good"]):
        running = project.start("run", "--warm")
        with gate.arrival():
            assert project.hotlap("gc", "--all").status == 0
            assert len(project.layers) == 1
        assert project.said(project.finish(running)).said == said
    project.hotlap("gc", "--max-size", "1")
    assert not project.layers
    assert not list(project.home.glob("dropped/*"))


def test_a_kept_job_whose_layer_has_expired_starts_again(project):
    project.write("requirements.txt", "bad")
    project.warm(status=1)
    (layer,) = project.layers
    layer.rename(layer.with_name("a-b-1"))
    project.hotlap("gc")
    assert not project.layers
    again = project.said(project.hotlap("rerun", "--from-step"), status=1)
    assert again.said == ["install", "bad"]
    assert "not resumed" in again.out


def test_a_damaged_layer_is_not_used(project):
    project.write("requirements.txt", "bad!")
    project.warm(status=1)
    for name, damage in (
        ("installed", lambda file: file.write_text("good")),
        ("installed", Path.unlink),
        ("record", lambda file: os.truncate(file, 100)),
    ):
        (layer,) = project.layers
        damage(next(Path(folder, name) for folder, _, names in os.walk(layer) if name in names))
        assert project.warm(status=1).said == ["install", "bad!"]


def test_a_job_fails_if_its_source_was_no_longer_served(project, gate):
    project.steps(f"{gate.script}; cat requirements.txt || true", "true")
    running = project.start("run", "--warm")
    with gate.arrival():
        children_with("observer", running)[0].kill()
    assert "served the job's source was killed" in project.said(project.finish(running), 1).out
    assert not project.layers
