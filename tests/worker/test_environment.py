"""A job's environment around a program that is no workflow."""

import asyncio
import os
from contextlib import closing, contextmanager

import pytest

from hotlap import events
from hotlap.common.masking import Masker
from hotlap.config import DeclaredDevice, Runner
from hotlap.devices.hardware import Hardware
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.pool import Pool
from hotlap.devices.leases.queue import Need
from hotlap.runner.environment import EnvironmentRequest, Interrupts
from hotlap.runner.logs.job_logger import JobLogger
from hotlap.runner.resources import Machine
from hotlap.sandbox.host_environment import host_environment
from hotlap.sandbox.launcher import Launcher
from hotlap.sandbox.mounts import plan_sandbox
from hotlap.sandbox.removal import BackgroundRemover
from hotlap.source.remotes import Remotes
from hotlap.worker.environment import open_environment
from hotlap.worker.reports import collect_reports
from tests.project import processes_with


class ReportList(list):
    """Stands in for a run's storage, which would take a workflow's plan to make."""

    async def fetch_inputs(self, folder):
        pass

    async def collect_reports(self, job, job_dir, mask, note):
        await collect_reports(job_dir, mask, note, self.add)

    async def add(self, kind, report):
        self.append((kind, report))


class Box:
    """A sandboxed machine with two declared devices, of which each program leases the second."""

    def __init__(self, machine, pool):
        self.machine, self.pool = machine, pool
        self.events, self.reports = [], ReportList()

    def around(self, program):
        async def run():
            request = EnvironmentRequest(
                log=JobLogger(self.events.append, Masker(), 1, 1),
                interrupts=Interrupts(),
                storage=self.reports,
                repository_name="widgets",
                labels=("gpu",),
            )
            async with (
                self.pool.lease(Need(1, ("cuda:GPU-1",)), "a program") as lease,
                open_environment(self.machine, lease, request) as environment,
            ):
                self.folder = environment.folder
                return await program(environment)

        # As a command does. While `rm` starts on the job's folder, it has the lease's file open.
        with closing(self.machine.remover):
            return asyncio.run(run())


@contextmanager
def open_box(project):
    env, home = host_environment(os.environ), project.home
    home.mkdir(exist_ok=True)
    (downloads := project.scratch / "downloads").mkdir()
    hardware = Hardware([DeclaredDevice("GPU-0"), DeclaredDevice("GPU-1")])
    with closing(Launcher()) as launcher, closing(Pool(hardware, LeaseFolder())) as pool:
        machine = Machine(
            home=home,
            launcher=launcher,
            remover=BackgroundRemover(),
            env=env,
            remotes=Remotes(home, "https://github.com", offline=True),
            sandbox=plan_sandbox(env, {}, home, downloads, visible=[], writable=[]),
            docker=None,
            hardware=hardware,
            runners=(Runner(labels=("gpu",), env={"RACK": "seven"}),),
        )
        yield Box(machine, pool)


@pytest.fixture
def box(project, monkeypatch):
    project.use_sandbox()
    project.show_devices()
    for name in os.environ.keys() - project.env.keys():
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    with open_box(project) as opened:
        yield opened


def output_of(environment, script):
    command = environment.command("sh", "-ec", script)
    return environment.commands.output_of(environment.host, command)


def test_a_program_gets_a_sandbox_and_a_lease_and_leaves_only_its_report(project, box):
    marker = f"left-running-{os.urandom(4).hex()}"
    script = f"""
        echo "$PWD $CUDA_VISIBLE_DEVICES $RACK"
        echo changed > ~/file; cat ~/file
        hotlap env > /dev/null
        sh -c 'sleep 600; : {marker}' > /dev/null 2>&1 &
    """

    async def program(environment):
        output = await output_of(environment, script)
        assert processes_with(marker) and box.pool.leased().keys() == {"cuda:GPU-1"}
        return output

    assert box.around(program).splitlines() == [
        "/home/runner/work/widgets/widgets GPU-1 seven",
        "changed",
    ]
    used = [one for one in box.events if isinstance(one, events.DevicesUsed)]
    assert [device.id for device in used[-1].devices] == ["GPU-1"]
    assert [(kind, b"GPU-1" in report) for kind, report in box.reports] == [("environment", True)]
    assert not (project.user_home / "file").exists()
    assert not processes_with(marker) and not box.folder.slot.exists() and not box.pool.leased()


def test_a_program_whose_output_cannot_be_taken_is_killed_and_the_fault_is_raised(box):
    def broken(block):
        raise OSError("the log's disk is full")

    async def program(environment):
        command = environment.command("sh", "-c", "echo started; sleep 600")
        await environment.commands.execute(environment.host, command, broken)

    with pytest.raises(OSError, match="disk is full"):
        box.around(program)
    assert not box.folder.slot.exists() and not box.pool.leased()
