"""The peers that isolate or record a job, as Hotlap does: act with Docker, and GitHub's runner."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trials import ROOT, act_run, find_peer
from workloads import PROOF, Workload

sys.path.append(str(ROOT))

from tests.docker import running_daemon
from tests.scalesets.run_service import RunService, installed_runner

_PROGRAMS = ("bash", "sh", "tail", "env", "cat", "mkdir", "id", "chown")


@contextlib.contextmanager
def act_with_docker() -> Iterator[list[str]]:
    """The command, with a daemon of its own. Its image is ready, and has little but bash."""
    if os.geteuid():
        sys.exit("a Docker daemon for act needs root")
    find_peer("dockerd", "docker.io")
    with running_daemon() as docker:
        docker("import", "-", "benchmark", data=_image())
        options = ("--pull=false", "--container-daemon-socket", "-")
        act = [*act_run("benchmark"), *options]
        yield [*docker.in_its_network, "env", f"DOCKER_HOST={docker.host}", *act]


def _image() -> bytes:
    programs = [f"/bin/{name}" for name in _PROGRAMS]
    listed = subprocess.check_output(["ldd", *programs], text=True)
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", dereference=True) as image:
        for path in {*programs, *re.findall(r"(/\S+) \(0x", listed)}:
            image.add(path)
    return data.getvalue()


def copy_of_runner(scratch: Path) -> Path:
    """The runner writes beside itself, and finds its libraries in the folder above."""
    find_peer("actions-runner", "actions-runner from conda-forge")
    runner = installed_runner()
    copy = Path(shutil.copytree(runner, scratch / "lib" / runner.name))
    for library in runner.parent.glob("*.so*"):
        (copy.parent / library.name).symlink_to(library)
    return copy


@dataclass(frozen=True)
class RunnerTrial:
    """One job that is waiting when the runner starts. GitHub is the tests' stand-in on loopback."""

    runner: Path
    work: Workload

    def seconds(self) -> float:
        with RunService() as service:
            job = service.queue({"steps": [{"run": script} for script in self.work.steps]})
            _, config = service.register("benchmark")
            env = {**os.environ, "ACTIONS_RUNNER_INPUT_JITCONFIG": config}
            command = [str(self.runner / "bin/Runner.Listener"), "run"]
            began = time.perf_counter()
            subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
            took = time.perf_counter() - began
            service.finished(job)
        if (proofs := job.log.count(PROOF.decode())) != self.work.proofs:
            sys.exit(f"GitHub's runner logged {proofs} of {self.work.proofs} proofs")
        return took
