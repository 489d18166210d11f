"""Runs 2,000 jobs on a server while it is killed, its disk is filled and its forge hangs.

It needs root, to mount a small disk. The forge is a real `git daemon`, and a stand-in that takes
statuses. The server is killed only in the first half, so that the second shows any leak. It fails
if a status is wrong, or if memory, open files or disk have risen by the end.
"""

import argparse
import json
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import disk_usage
from typing import NamedTuple

import httpx
import psutil
from server import NAME, SECRET, TOKEN, Trial, send_push

LEGS, AHEAD = 10, 3  # jobs for each push, and pushes that may lack a verdict at once
WORKFLOW = f"""
on: push
jobs:
  a:
    runs-on: self-hosted
    strategy: {{fail-fast: false, matrix: {{leg: {list(range(LEGS))}}}}}
    steps:
      - uses: actions/checkout@v4
      - run: head -c 20000 /dev/urandom | base64; [ $(cat failing-leg) != ${{{{ matrix.leg }}}} ]
"""


class Levels(NamedTuple):
    memory: float  # MB
    files: float
    disk: float  # MB

    def __str__(self) -> str:
        return f"{self.memory:.1f} MB of memory, {self.files:.0f} files, {self.disk:.1f} MB of disk"


MOST_RISE = Levels(memory=0.05, files=0.2, disk=0.2)  # The last two follow the jobs in progress.


class Forge(ThreadingHTTPServer):
    def __init__(self) -> None:
        self.states: dict[str, str] = {}
        self.is_answering = threading.Event()
        self.is_answering.set()
        super().__init__(("127.0.0.1", 0), _TakeStatus)


class _TakeStatus(BaseHTTPRequestHandler):
    server: Forge

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.is_answering.wait()
        with suppress(OSError, ValueError):  # The server may have been killed meanwhile.
            self.server.states[self.path.rpartition("/")[2]] = json.loads(body)["state"]
            self.send_response(201)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    def log_message(self, *_: object) -> None:
        pass


class Site:
    """The server, its disk and its forge, and what can go wrong with each."""

    def __init__(self, trial: Trial, stack: ExitStack) -> None:
        self.home, self.forge = trial.scratch / "disk/state", stack.enter_context(Forge())
        threading.Thread(target=self.forge.serve_forever, daemon=True).start()
        stack.enter_context(small_disk(self.home.parent))
        self.port, git_port = free_port(), free_port()
        options = ("--export-all", f"--base-path={trial.scratch}", "--listen=127.0.0.1")
        daemon = Path(trial.git("--exec-path"), "git-daemon")
        self.git = subprocess.Popen([daemon, *options, f"--port={git_port}"])
        stack.callback(self.git.kill)
        self.config = trial.scratch / "server.toml"
        self.config.write_text(
            f'max-state-size = "5MiB"\n[server]\nattempts = 10\n[[repositories]]\nname = "{NAME}"\n'
            f'url = "git://127.0.0.1:{git_port}/widgets"\nforge = "gitea"\n'
            f'api-url = "http://127.0.0.1:{self.forge.server_port}"\n'
        )
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", headers=headers)
        self.start()
        stack.callback(self.stop)
        for name in ("HOTLAP_WEBHOOK_SECRET", "HOTLAP_FORGE_TOKEN"):
            path = f"/api/v1/secrets/{name}?repository={NAME}"
            self.client.put(path, json={"value": SECRET}).raise_for_status()

    def start(self) -> None:
        env = os.environ | {"HOTLAP_HOME": str(self.home), "HOTLAP_TOKEN": TOKEN}
        env["HOTLAP_LEASES"] = str(self.config.with_name("leases"))
        command = ["hotlap", "serve", f"--port={self.port}", f"--config={self.config}"]
        self.server = subprocess.Popen(
            [sys.executable, "-m", *command], env=env, stdout=subprocess.PIPE, text=True
        )
        if not any("serving at" in line for line in self.server.stdout or ()):
            sys.exit("The server did not start.")

    def stop(self) -> None:
        self.server.kill()
        self.server.wait()

    def kill_server(self) -> None:
        self.stop()
        self.start()

    def restart_server(self) -> None:
        self.server.terminate()
        self.server.wait()
        self.start()

    def kill_launcher(self) -> None:
        for child in psutil.Process(self.server.pid).children():
            with suppress(psutil.Error):
                if "launcher" in " ".join(child.cmdline()):
                    child.kill()

    def fill_disk(self) -> None:
        filler = self.home.with_name("filler")
        with filler.open("wb", buffering=0) as file:
            for _ in range(2):  # The second time, it takes the server's reserve too.
                with suppress(OSError):
                    while True:
                        file.write(bytes(1 << 16))
                time.sleep(2)
        filler.unlink()

    def hang_forge(self) -> None:
        self.forge.is_answering.clear()
        self.git.send_signal(signal.SIGSTOP)
        time.sleep(4)
        self.git.send_signal(signal.SIGCONT)
        self.forge.is_answering.set()

    def levels(self) -> Levels | None:
        """None while the server is down."""
        with suppress(psutil.Error):
            server = psutil.Process(self.server.pid)
            memory, disk = server.memory_info().rss / 1e6, disk_usage(self.home).used / 1e6
            return Levels(memory, server.num_fds(), disk)
        return None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128M", "soak", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def deliver(site: Site, sha: str) -> None:
    """As someone would who redelivers what was not accepted."""
    while True:
        with suppress(httpx.HTTPError):
            send_push(site.client, sha)
            return
        time.sleep(0.2)


def lacking(site: Site, expected: dict[str, str], most: int) -> list[str]:
    """The commits without a verdict, once they are so few or five minutes have passed."""
    deadline = time.monotonic() + 300
    while True:
        found = [sha for sha in expected if site.forge.states.get(sha, "pending") == "pending"]
        if len(found) <= most or time.monotonic() > deadline:
            return found
        time.sleep(0.05)


def explain_if_wrong(site: Site, sha: str, wanted: str) -> None:
    """At once, since its run will soon make room for others."""
    with suppress(httpx.HTTPError):
        if site.forge.states[sha] != wanted:
            for run in site.client.get("/api/v1/runs", params={"q": sha}).json():
                print("Wrong:", site.client.get(f"/api/v1/runs/{run['id']}/why").text, flush=True)


def stay_level(samples: list[Levels]) -> bool:
    """Compares the medians of the last fifth of the run with those of the fifth before it."""
    fifth = len(samples) // 5
    before, after = (
        Levels(*map(statistics.median, zip(*part, strict=True)))
        for part in (samples[-2 * fifth : -fifth], samples[-fifth:])
    )
    print(f"The last fifth but one: {before}\nThe last fifth: {after}")
    return all(b <= a * (1 + rise) for a, b, rise in zip(before, after, MOST_RISE, strict=True))


def soak(trial: Trial, site: Site, pushes: int, rng: random.Random) -> bool:
    samples: list[Levels] = []
    expected: dict[str, str] = {}
    checked: set[str] = set()
    faults: Counter[str] = Counter()
    fault, began = threading.Thread(), time.monotonic()
    for number in range(1, pushes + 1):
        choices: list[Callable[[], None]] = [site.fill_disk, site.hang_forge, site.kill_launcher]
        choices += [site.kill_server, site.restart_server] if number < pushes / 2 else []
        chosen, delay, is_due = rng.choice(choices), rng.random(), rng.random() < 0.15
        if is_due and not fault.is_alive():
            faults[chosen.__name__] += 1
            (fault := threading.Timer(delay, chosen)).start()
        is_red = rng.random() < 0.2
        (trial.repository / "failing-leg").write_text(str(rng.randrange(LEGS) if is_red else -1))
        trial.git("add", "-A")
        expected[sha := trial.commit()] = "failure" if is_red else "success"
        deliver(site, sha)
        waiting = lacking(site, expected, AHEAD)
        for done in expected.keys() - waiting - checked:
            checked.add(done)
            explain_if_wrong(site, done, expected[done])
        if levels := site.levels():
            samples.append(levels)
        if number % max(1, pushes // 10) == 0:
            print(f"{number * LEGS:5} jobs: {levels or 'the server is down'}", flush=True)
    if fault.is_alive():
        fault.join()
    lacking(site, expected, 0)
    pairs = Counter((state, site.forge.states.get(sha, "none")) for sha, state in expected.items())
    print(f"Faults in {time.monotonic() - began:.0f} s: {dict(faults)}")
    for (wanted, got), count in sorted(pairs.items()):
        print(f"{count:4} commits should be {wanted}, and are {got}")
    return stay_level(samples) and all(wanted == got for wanted, got in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        trial = Trial(Path(scratch))
        (trial.repository / ".github/workflows/ci.yml").write_text(WORKFLOW)
        trial.commit()
        site = Site(trial, stack)
        is_right = soak(trial, site, options.jobs // LEGS, random.Random(options.seed))
    sys.exit(not is_right)


if __name__ == "__main__":
    main()
