"""The command's side of a shell in a job that a server or its worker keeps."""

import contextlib
import os
import queue
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator

import msgspec

from hotlap.client.api import ApiClient, Unavailable
from hotlap.common.errors import HotlapError, suggest
from hotlap.common.shell_messages import ABSENCE_SECONDS, ShellMessage, ShellRequest
from hotlap.store.records import JobRecord, RunRecord

_NEWS_SECONDS = 5  # A worker says that it keeps a job a moment after the job has ended.


def open_remote_shell(
    client: ApiClient, run: RunRecord, wanted: str | None, script: str | None
) -> int:
    """The shell's exit status. Without a script or a terminal, it runs standard input."""
    job = _chosen_job(client, run, wanted)
    if script is None and not sys.stdin.isatty():
        script = sys.stdin.read()
    size = termios.tcgetwinsize(sys.stdin) if script is None else (0, 0)
    request = ShellRequest(run.id, job.number, script, os.environ.get("TERM", "dumb"), size)
    name = msgspec.json.decode(
        client.send("POST", "remote/shells", msgspec.msgpack.encode(request))
    )
    shell = _Connection(client, f"remote/shells/{name}")
    with shell, _keys_going_to(shell) if script is None else contextlib.nullcontext():
        return shell.show_output()


class _Connection:
    def __init__(self, client: ApiClient, path: str) -> None:
        self.unsent: queue.SimpleQueue[ShellMessage] = queue.SimpleQueue()
        self._client = client
        self._path = path
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)

    def __enter__(self) -> None:
        self._sender.start()

    def __exit__(self, *_: object) -> None:
        """Hangs up, so that its devices are free at once."""
        self.unsent.put(ShellMessage(status=1))
        self._sender.join(_NEWS_SECONDS)

    def show_output(self) -> int:
        heard = 0
        while True:
            answer = self._call("GET", f"after={heard}", None)
            for message in msgspec.msgpack.decode(answer, type=list[ShellMessage]):
                heard += 1
                sys.stdout.buffer.write(message.data)
                sys.stdout.buffer.flush()
                if message.notice:
                    print(f"hotlap: {message.notice}", end="\r\n", file=sys.stderr)
                if message.status is not None:
                    return message.status

    def _keep_sending(self) -> None:
        number = 1
        with contextlib.suppress(HotlapError):  # The reader meets it too, and reports it.
            while True:
                batch = [self.unsent.get()]
                batch += [self.unsent.get() for _ in range(min(self.unsent.qsize(), 100))]
                self._call("PUT", f"first={number}", msgspec.msgpack.encode(batch))
                number += len(batch)
                if any(one.status is not None for one in batch):
                    return

    def _call(self, method: str, query: str, body: bytes | None) -> bytes:
        give_up = time.monotonic() + ABSENCE_SECONDS
        while True:
            try:
                return self._client.send(method, f"{self._path}?{query}", body)
            except Unavailable:
                if time.monotonic() > give_up:
                    raise
                time.sleep(1)


@contextlib.contextmanager
def _keys_going_to(shell: _Connection) -> Iterator[None]:
    """In raw mode Ctrl-C is a key like any other, which the shell's own terminal acts on."""
    user = sys.stdin.fileno()

    def read_keys() -> None:
        with contextlib.suppress(OSError):
            while keys := os.read(user, 4096):
                shell.unsent.put(ShellMessage(keys))

    def resize(*_: object) -> None:
        shell.unsent.put(ShellMessage(size=termios.tcgetwinsize(user)))

    modes, before = termios.tcgetattr(user), signal.signal(signal.SIGWINCH, resize)
    for number in (signal.SIGTERM, signal.SIGHUP):  # It must hang up, and put the terminal back.
        signal.signal(number, signal.default_int_handler)
    tty.setraw(user, termios.TCSADRAIN)
    threading.Thread(target=read_keys, daemon=True).start()
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, before)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(user, termios.TCSADRAIN, modes)


def _chosen_job(client: ApiClient, run: RunRecord, wanted: str | None) -> JobRecord:
    named = [job for job in run.jobs if wanted in (None, job.name, job.id, str(job.number))]
    if not named and wanted:
        hint = suggest(wanted, (job.name for job in run.jobs))
        raise HotlapError(f'run {run.id} has no job "{wanted}"{hint}')
    stopped = [job for job in named if job.conclusion == "cancelled" and job.started]
    if not (failed := [job for job in named if job.conclusion == "failure"] or stopped):
        raise HotlapError(f"no such job of run {run.id} has failed, and only failed jobs are kept")
    if len(failed) > 1:
        ways = (f"\n  hotlap shell --remote {run.id} {job.number}  # {job.name}" for job in failed)
        raise HotlapError(f"several jobs of run {run.id} failed; choose one:{''.join(ways)}")
    give_up = time.monotonic() + _NEWS_SECONDS
    while failed[0].number not in client.call("GET", f"remote/runs/{run.id}/kept"):
        if time.monotonic() > give_up:
            raise HotlapError(
                f'"{failed[0].name}" is not kept: its time is up, its worker has stopped, it has '
                "been resumed, or its repository does not set keep-failed-jobs"
            )
        time.sleep(0.25)
    return failed[0]
