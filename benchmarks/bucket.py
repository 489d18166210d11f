"""A cache of random bytes goes from one worker to another through SeaweedFS (`weed` on PATH).

The workers reach Hotlap's server through a proxy that counts every byte in both directions.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
from fleet import Fleet, commit_jobs, free_port, wait_until
from server import Trial, send_push

KEY, SECRET = "a-key", "a-secret"


class CountingProxy:
    def __init__(self, port: int) -> None:
        self.chunks: list[int] = []  # their sizes
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port: int) -> None:
        with suppress(OSError):
            while True:
                near, far = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", port)),
                )
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.chunks.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def start_bucket(folder: Path, cleanup: ExitStack) -> str:
    """Gives the server's settings for it."""
    folder.mkdir()
    user = {"name": "ci", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    flags = [
        "-dir=.",
        "-ip=127.0.0.1",
        "-s3",
        "-s3.config=s3.json",
        f"-s3.port={(port := free_port())}",
    ]
    flags += [f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")]
    flags += [f"-{part}.port.grpc={free_port()}" for part in ("master", "volume", "filer", "s3")]
    flags += ["-volume.max=40", "-master.volumeSizeLimitMB=1000"]
    weed = subprocess.Popen(["weed", "server", *flags], cwd=folder, stderr=subprocess.DEVNULL)
    cleanup.enter_context(weed)
    cleanup.callback(weed.kill)

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening)
    os.environ |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    endpoint = f"http://127.0.0.1:{port}"
    boto3.client("s3", "us-east-1", endpoint_url=endpoint).create_bucket(Bucket="files")
    return f'[storage]\nbucket = "files"\nendpoint = "{endpoint}"\nregion = "us-east-1"\n'


def move_cache(trial: Trial, fleet: Fleet, proxy: CountingProxy, megabytes: int, run: int) -> None:
    cache, note = {"path": "big", "key": str(run)}, f"cksum < big >> {trial.trace}"
    make = [
        {"run": f"head -c {megabytes}MB /dev/urandom > big; {note}"},
        {"uses": "actions/cache/save@v4", "with": cache},
    ]
    use = [{"uses": "actions/cache/restore@v4", "with": cache}, {"run": note}]
    jobs = {
        "make": {"runs-on": "one", "steps": make},
        "use": {"runs-on": "two", "needs": "make", "steps": use},
    }
    proxy.chunks.clear()
    began, peaks = time.time(), dict.fromkeys(("server", "workers"), 0)
    send_push(fleet.client, commit_jobs(trial, jobs))

    def has_ended() -> bool:
        for part, peak in peaks.items():
            peaks[part] = max(peak, *(one.memory_info().rss for one in fleet.parts[part]))
        return sum(bool(one["conclusion"]) for one in fleet.get("runs")) == run

    wait_until(has_ended)
    sums = trial.trace.read_text().splitlines()[2 * (run - 1) :]
    if len(sums) != 2 or sums[0] != sums[1]:
        sys.exit(f"The cache did not arrive whole: {sums}")
    passed = sum(proxy.chunks)
    print(
        f"{megabytes} MB in {time.time() - began:.0f} s; {passed / 1e3:.0f} kB through the server, "
        f"which is {passed / megabytes / 1e6:.4%}; peak memory: "
        + ", ".join(f"{part} {peak / 1e6:.0f} MB" for part, peak in peaks.items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[200, 2000])
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        trial, sizes = Trial(Path(scratch)), parser.parse_args().megabytes
        fleet = Fleet(trial, cleanup, 0, start_bucket(Path(scratch, "bucket"), cleanup))
        proxy = CountingProxy(fleet.client.base_url.port or 0)
        for name in ("one", "two"):
            fleet.add_worker(proxy.url, name, "--label", name)
        for run, megabytes in enumerate(sizes, 1):
            move_cache(trial, fleet, proxy, megabytes, run)


if __name__ == "__main__":
    main()
