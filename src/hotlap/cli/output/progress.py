"""Shows runs as they go, on a terminal or a pipe, and steps aside when a shell needs the screen."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, closing, contextmanager
from functools import partial

import click
from msgspec.structs import replace

from hotlap import events
from hotlap.cli.output.spool import Spool
from hotlap.cli.output.summary import last_output
from hotlap.cli.output.text import MARKS, prefixed, readable
from hotlap.common.ansi import plain
from hotlap.common.formatting import time_between
from hotlap.config import state_home
from hotlap.local.user import User
from hotlap.store.files.logs import JobLog

Hide = Callable[[], AbstractContextManager[None]]


@contextmanager
def on_screen(*, as_json: bool, verbose: bool, pauses: bool, hints: bool = True) -> Iterator[User]:
    """`hints` says whether a shell is introduced with how to use it."""
    stream = sys.stderr if as_json else sys.stdout
    if verbose or not stream.isatty() or os.environ.get("TERM") == "dumb":
        with closing(Spool(stream.fileno())) as spool:
            view = PlainView(spool.write)
            shows_output = stream.isatty() or not sys.stdin.isatty()
            user = _Pauses(view, spool.held, shows_output).user() if pauses else at_keyboard(view)
            yield replace(user, lend_terminal=partial(_lent, spool.held, hints))
    else:
        from hotlap.cli.output.live_view import LiveScreen

        with closing(LiveScreen(stream)) as live:
            user = _Pauses(live, live.hidden, False).user() if pauses else at_keyboard(live)
            yield replace(user, lend_terminal=partial(_lent, live.hidden, hints))


@contextmanager
def _lent(hide: Hide, hints: bool, place: str) -> Iterator[None]:
    with hide():
        click.echo(plain(f"{place} {shell_hint()}" if hints else place), err=True)
        yield


def in_kept_job(*, is_interactive: bool) -> User:
    """Standard output is left to what is done in the job."""

    def show(event: events.RunEvent) -> None:
        match event:
            case events.JobResumed() if is_interactive:
                click.echo(plain(f'At "{event.step_name}". {shell_hint()}'), err=True)
            case events.Output():
                sys.stderr.write(readable(event.data).decode(errors="replace"))
            case events.JobWaiting():
                click.echo(plain(event.reason), err=True)
            case events.Noted():
                click.echo(plain(f"Note: {event.text}"), err=True)

    return at_keyboard(show)


def at_keyboard(show: events.Emit) -> User:
    if not sys.stdin.isatty():
        return User(show, warn=_warn)
    return User(
        show,
        lambda question: click.confirm(question, err=True),
        lambda name: click.prompt(f"Value of {name}", "", True, show_default=False, err=True),
        _warn,
    )


def _warn(text: str) -> None:
    click.echo(f"Warning: {plain(text)}", err=True)


class _Pauses:
    """Lends the terminal to one failed job at a time."""

    def __init__(self, show: events.Emit, hide: Hide, shows_output: bool) -> None:
        self._view = show
        self._hide = hide
        self._shows_output = shows_output
        self._terminal = asyncio.Lock()
        self._names: dict[tuple[int, int], str] = {}
        self._failures: dict[tuple[int, int], events.StepFinished] = {}

    def user(self) -> User:
        return replace(at_keyboard(self._show), pause=self._pause)

    def _show(self, event: events.RunEvent) -> None:
        if isinstance(event, events.JobQueued):
            self._names[event.run, event.job] = event.name
        elif isinstance(event, events.StepFinished) and event.conclusion == "failure":
            self._failures[event.run, event.job] = event
        self._view(event)

    @asynccontextmanager
    async def _pause(self, run: int, job: int) -> AsyncIterator[None]:
        async with self._terminal:
            with self._hide():
                self._introduce(self._failures[run, job])
                yield

    def _introduce(self, failure: events.StepFinished) -> None:
        if not self._shows_output:
            log = JobLog(state_home(), failure.run, failure.job)
            for line in last_output(log, failure.step).splitlines():
                click.echo(f"│ {plain(line)}", err=True)
        name = self._names[failure.run, failure.job]
        click.echo(plain(f'Paused: {name} failed at "{failure.name}".'), err=True)
        click.echo(f"{shell_hint()} When it ends, the job goes on as failed.", err=True)


def shell_hint() -> str:
    if sys.stdin.isatty():
        return "In this shell, $HOTLAP_STEP runs the step's script again."
    return "With no terminal, the shell reads its commands from standard input."


class PlainView:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._workflows: dict[int, str] = {}
        self._prefixes: dict[tuple[int, int], bytes] = {}
        self._started: dict[tuple[int, ...], float] = {}

    def __call__(self, event: events.RunEvent) -> None:
        match event:
            case events.Output():
                self._write(prefixed(self._prefixes[event.run, event.job], readable(event.data)))
            case events.JobQueued():
                workflow = f"{self._workflows[event.run]}/" if len(self._workflows) > 1 else ""
                self._prefixes[event.run, event.job] = plain(f"[{workflow}{event.name}] ").encode()
            case events.JobEvent() if text := self._describe(event):
                self._write(
                    prefixed(self._prefixes[event.run, event.job], f"{plain(text)}\n".encode())
                )
            case events.RunStarted():
                self._workflows[event.run] = event.workflow
                self._write(plain(f"Run {event.run}: {event.workflow}\n").encode())
            case events.RunWaiting():
                self._write(plain(f"Run {event.run}: {event.reason}\n").encode())

    def _describe(self, event: events.JobEvent) -> str:
        key = (event.run, event.job, getattr(event, "step", 0))
        match event:
            case events.StepStarted():
                self._started[key] = time.monotonic()
                return f"▶ {event.name}"
            case events.StepFinished() if event.outcome != "success":
                took = time_between(self._started.pop(key, None), time.monotonic())
                return f"{MARKS[event.outcome][0]} {event.name}: {event.outcome} {took}".rstrip()
            case events.JobWaiting():
                return event.reason
            case events.JobResumed():
                return f"Resuming at {event.step_name}"
            case events.JobStarted():
                self._started[key] = time.monotonic()
            case events.JobFinished():
                took = time_between(self._started.pop(key, None), time.monotonic())
                facts = (MARKS[event.conclusion][0], "Job:", event.conclusion, took)
                return " ".join(filter(None, facts)) + (
                    f" ({event.reason})" if event.reason else ""
                )
        return ""
