"""What every probe uses: its report, and time limits, as a failing driver may block for ever."""

import contextlib
import os
import re
import selectors
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import IO, TypeVar

from msgspec import Struct

from hotlap.devices.model import Device

# Without persistence mode, the driver takes a second or two to wake each GPU.
TIMEOUT = 20.0
MAX_OUTPUT = 16 << 20
ROOT = ""  # where /dev, /proc and /sys are read

_T = TypeVar("_T")

# What outlived its timeout. Asking again meanwhile would only pile up more of them.
_stuck_tools: dict[str, subprocess.Popen[bytes]] = {}
_stuck_calls: dict[str, threading.Thread] = {}


class ProbeError(Exception):
    """A driver or its tool gave no usable answer. The text is shown as a warning."""


class ProbedDevice(Struct, frozen=True):
    device: Device
    number: int  # what its runtime calls it; slices have their card's
    aliases: tuple[str, ...] = ()  # other ids that name it, such as its card's UUID


class VendorReport(Struct, frozen=True):
    found: tuple[ProbedDevice, ...] = ()
    versions: dict[str, str] = {}
    warnings: tuple[str, ...] = ()


def exists(path: str) -> bool:
    return os.access(ROOT + path, os.F_OK)


def read(path: str) -> str:
    try:
        with open(ROOT + path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def names_in(folder: str, pattern: str = ".*") -> list[str]:
    """The entries that match, with shorter names first so that numbers are in order."""
    try:
        names = os.listdir(ROOT + folder)
    except OSError:
        return []
    return sorted(filter(re.compile(pattern).fullmatch, names), key=lambda name: (len(name), name))


def link_name(path: str) -> str:
    try:
        return os.path.basename(os.readlink(ROOT + path))
    except OSError:
        return ""


def number(text: str | None) -> int | None:
    """The 42 of "42 MiB"; None for "N/A" and the like."""
    match = re.match(r"\s*([0-9]{1,20})\b", text or "")
    return int(match[1]) if match else None


def process_label(pid: int, name: str = "") -> str:
    return f"{pid} {name or read(f'/proc/{pid}/comm')}".strip()


def find(tool: str, env: Mapping[str, str]) -> str | None:
    return shutil.which(tool, path=env.get("PATH", ""))


def call(name: str, function: Callable[[], _T]) -> _T:
    """Calls into a driver from a thread that can be left behind."""
    if (earlier := _stuck_calls.get(name)) and earlier.is_alive():
        raise _no_answer(name)
    answer: Future[_T] = Future()

    def work() -> None:
        try:
            answer.set_result(function())
        except Exception as error:
            answer.set_exception(error)

    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    thread.join(TIMEOUT)
    if not answer.done():
        _stuck_calls[name] = thread
        raise _no_answer(name)
    return answer.result()


def run(tool: str, *arguments: str, env: Mapping[str, str], parse: Callable[[str], _T]) -> _T:
    """The tool's output as read by `parse`, which raises ValueError if it cannot.

    The exit status alone decides nothing: these tools fail if one device of many is ill.
    """
    command = " ".join([os.path.basename(tool), *arguments])
    if (earlier := _stuck_tools.get(tool)) and earlier.poll() is None:
        raise _no_answer(command)
    try:
        process = subprocess.Popen(
            [tool, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise ProbeError(f"cannot start {tool}: {error.strerror}; reinstall it") from None
    assert process.stdout and process.stderr
    with process.stdout, process.stderr:
        try:
            output, complaints = _collect(process, [process.stdout, process.stderr], command)
        finally:
            if process.returncode is None:
                _stuck_tools[tool] = process
                _kill(process)
    try:
        return parse(output)
    except ValueError:
        said = (complaints.strip() or output.strip()).partition("\n")[0][:200]
        if process.returncode or complaints.strip():
            problem = f"failed: {said or f'exit status {process.returncode}'}"
        else:
            problem = "gave output that is cut off or cannot be read"
        raise ProbeError(f"`{command}` {problem}; run it to check the driver") from None


def _collect(process: subprocess.Popen[bytes], pipes: list[IO[bytes]], command: str) -> list[str]:
    """Reads until the tool ends, not until its pipes do: its children may keep them open."""
    deadline = time.monotonic() + TIMEOUT
    outputs = [bytearray() for _ in pipes]
    with selectors.DefaultSelector() as selector:
        for pipe, output in zip(pipes, outputs, strict=True):
            selector.register(pipe, selectors.EVENT_READ, output)
        while time.monotonic() < deadline:
            has_ended = process.poll() is not None
            ready = selector.select(0 if has_ended else 0.005)
            if has_ended and not ready:
                return [output.decode(errors="replace") for output in outputs]
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
                if len(key.data) > MAX_OUTPUT:
                    raise ProbeError(f"`{command}` prints without end; run it to check the driver")
    raise _no_answer(command)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(1)


def _no_answer(name: str) -> ProbeError:
    return ProbeError(f"`{name}` did not answer in {TIMEOUT:g} s; look for driver errors in dmesg")
