"""A real Slurm on the hub, with one node and two declared GPUs."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.fleet.network import HUB
from tests.project import wait_for

_CONF = """
ClusterName=test
SlurmctldHost=node({hub})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
GresTypes=gpu
NodeName=node NodeAddr={hub} CPUs=4 Gres=gpu:v100:2
PartitionName=gpus Nodes=node Default=YES State=UP
"""
# In a process namespace, so that all of it ends with its first process.
_START = """
hostname node
head -c 128 /dev/urandom > munge.key; chmod 600 munge.key
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
    --pid-file="$PWD/munge.pid" --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
slurmctld -D & slurmd -D & wait
"""


class Slurm:
    def __init__(self, hub, prefix):
        """`prefix` leads to the mounts that its jobs are to have."""
        if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
            pytest.skip("needs Slurm and munge")
        self.folder = folder = Path(tempfile.mkdtemp(prefix="hotlap-slurm-"))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(_CONF.format(hub=HUB, folder=folder))
        cards = (f"Name=gpu Type=v100 File=/dev/{name}\n" for name in ("full", "zero"))
        (folder / "gres.conf").write_text("".join(cards))
        self.env, self._hub = {"SLURM_CONF": str(folder / "slurm.conf")}, hub
        alone = ["unshare", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-c", _START]
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [*hub.prefix, *prefix, *alone],
                cwd=folder,
                env=os.environ | self.env,
                stdout=log,
                stderr=log,
            )
        wait_for((folder / "slurmd.pid").exists)
        wait_for(lambda: self("sinfo", "--noheader", "--format=%T", check=False) == "idle")

    def __call__(self, *command, check=True):
        env = os.environ | self.env
        done = subprocess.run(
            [*self._hub.prefix, *command], env=env, capture_output=True, text=True, check=check
        )
        return done.stdout.strip()

    def queue(self):
        return self("squeue", "--noheader", "--format=%j").split()

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
