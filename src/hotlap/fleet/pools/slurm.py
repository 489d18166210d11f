"""Starts each worker as a Slurm job, which has the worker's name."""

import contextlib
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from hotlap.fleet.pools.provider import OUTPUT_BYTES, RequestState, run_program
from hotlap.server.pool_settings import PoolSettings

# Slurm tells users apart through this, so a job that reached it could leave its sandbox.
_MUNGE = "/run/munge"
_DEVICE_LISTS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# Home may be on NFS, where SQLite is not safe. Slurm hands the devices out, so leases are private.
_SCRIPT = """#!/bin/sh
{exports}
folder=$(mktemp -d {scratch}/hotlap-XXXXXX) || exit
export HOTLAP_HOME="$folder/state" HOTLAP_LEASES="$folder/leases"
trap : TERM
{worker}
status=$?
trap '' TERM
chmod -R u+rwX "$folder"; rm -rf "$folder"
exit $status
"""


class SlurmProvider:
    def __init__(self, pool: PoolSettings, private_paths: Sequence[str]) -> None:
        """The nodes may share the server's files, so `private_paths` are hidden from their jobs."""
        self._pool = pool
        self._hidden = os.pathsep.join([*private_paths, _MUNGE])
        self._outputs = Path(pool.output_folder or Path.home() / ".cache/hotlap/pools")

    def start(self, name: str, env: Mapping[str, str]) -> None:
        """The token goes in the script, which only its owner can read."""
        pool = self._pool
        self._outputs.mkdir(mode=0o700, parents=True, exist_ok=True)
        chosen = {"partition": pool.partition, "account": pool.account, "gres": pool.gres}
        options = [f"--{key}={value}" for key, value in chosen.items() if value]
        own = ("--nodes=1", "--no-requeue", "--chdir=/", f"--time={pool.time_limit}")
        output = str(self._outputs / f"{name}.log").replace("%", "%%")
        argv = ["sbatch", *options, *pool.options, *own, f"--job-name={name}", f"--output={output}"]
        run_program(argv, script=self._script(env))

    def states(self) -> dict[str, RequestState]:
        listed = run_program(["squeue", "--me", "--noheader", "--format=%T|%r|%j"])
        rows = (line.split("|", 2) for line in listed.splitlines() if line.count("|") > 1)
        return {
            name: RequestState(state != "PENDING", f"Slurm says {reason}")
            for state, reason, name in rows
            if state != "COMPLETING"
        }

    def stop(self, name: str) -> None:
        run_program(["scancel", f"--user={os.getuid()}", f"--name={name}"])
        (self._outputs / f"{name}.log").unlink(missing_ok=True)

    def output(self, name: str) -> str:
        with contextlib.suppress(OSError):
            data = (self._outputs / f"{name}.log").read_bytes()
            return data[-OUTPUT_BYTES:].decode(errors="replace").strip()
        return f"There is no output in {self._outputs}. Can the nodes write there?"

    def _script(self, env: Mapping[str, str]) -> str:
        pool = self._pool
        variables = {**env, "HOTLAP_WORKER_HIDE": self._hidden}
        variables |= {"HOTLAP_CONFIG": pool.config} if pool.config else {}
        # Without a GRES, Slurm may leave the cards of other users' jobs in view.
        variables |= {} if pool.devices else dict.fromkeys(_DEVICE_LISTS, "")
        usual = '"${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"'
        return _SCRIPT.format(
            exports="\n".join(f"export {k}={shlex.quote(text)}" for k, text in variables.items()),
            scratch=shlex.quote(pool.scratch) if pool.scratch else usual,
            worker=shlex.join([*(pool.hotlap or (sys.executable, "-m", "hotlap")), "worker"]),
        )
