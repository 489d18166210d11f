"""A shell where a step ran: on its target and in its folder, with its variables."""

import asyncio
import contextlib
import os
import shlex
import signal

from hotlap.common.errors import HotlapError
from hotlap.expressions import CaseSensitive
from hotlap.runner.actions.script import script_command, write_script
from hotlap.runner.console import Console, OwnConsole
from hotlap.runner.steps import lifecycle
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.running_step import RunningStep
from hotlap.runner.steps.state import Frame
from hotlap.sandbox.target import Command, ExecutionTarget
from hotlap.workflow.model import Script, Step
from hotlap.workflow.templates import render_texts

_STEP_VARIABLE = "HOTLAP_STEP"
# The user's own start-up files would change PATH, and with it what is being debugged.
_INTERACTIVE = "command -v bash > /dev/null && exec bash --norc -i; exec sh -i"
_SCRIPTED = 'command -v bash > /dev/null && exec bash "$2"; exec sh "$2"'
_KILLED = 137


async def open_shell(
    job: RunningJob, step: Step, frame: Frame, script: str | None, console: Console | None = None
) -> int:
    """The shell's exit status. Without a script or a terminal, it runs standard input."""
    console = console or OwnConsole()
    script = await console.piped_script() if script is None else script
    command = _command(_running_step(job, step, frame), script, console.terminal_type)
    if command.on_terminal:
        work = _on_terminal(job.target, command, console)
    else:
        work = job.environment.commands.execute(job.target, command, console.show)
    status = await job.environment.interrupts.unless_cancelled(work)
    return _KILLED if status is None else status


def _running_step(job: RunningJob, step: Step, frame: Frame) -> RunningStep:
    files, scope = lifecycle.files_and_scope(job, frame, step)
    env = {}
    with contextlib.suppress(HotlapError):  # That may be the very thing that failed the step.
        env = render_texts(step.env, scope)
    scope = scope.extended(env=CaseSensitive(scope.contexts["env"] | env))
    run = RunningStep(job, frame, step, scope, env, job.log.new_step("Shell"), files)
    run.restore_temp()
    run.create_files()
    return run


def _command(run: RunningStep, script: str | None, terminal_type: str) -> Command:
    argv, folder = _step_command(run)
    extra = {_STEP_VARIABLE: _executable(run, argv)}
    if script is None:
        prompt = {"PS1": "(hotlap) $PWD $ ", "HISTFILE": os.devnull}
        extra |= prompt | {"TERM": terminal_type}
    start = _INTERACTIVE if script is None else _SCRIPTED
    file = write_script(run, ["sh"], script or "")
    argv = ["sh", "-c", f'cd "$1"; {start}', "sh", os.path.join(run.workspace, folder), file]
    return Command(argv, run.workspace, run.variables(extra), on_terminal=script is None)


def _step_command(run: RunningStep) -> tuple[list[str], str]:
    """With its folder. Where there is no script to run, it says so and fails."""
    why = "this step has no script of its own"
    if isinstance(run.step.work, Script):
        try:
            return script_command(run, run.step.work)
        except HotlapError as error:
            why = run.job.log.masker.text(str(error))
    return ["sh", "-c", 'printf "%s\\n" "$0" >&2; exit 2', f"${_STEP_VARIABLE}: {why}"], ""


def _executable(run: RunningStep, argv: list[str]) -> str:
    path = write_script(run, ["sh"], f"#!/bin/sh\nexec {shlex.join(argv)}\n")
    run.target.host_path(path).chmod(0o755)
    return path


async def _on_terminal(target: ExecutionTarget, command: Command, console: Console) -> int:
    """Through a pseudo-terminal: with the real one, the job could type into the user's shell."""
    near, far = os.openpty()
    with contextlib.ExitStack() as undo:
        for end in (near, far):
            undo.callback(os.close, end)
        undo.enter_context(console.attached(near, far))
        process = target.start(command, far)
        try:
            return await process.wait()
        except asyncio.CancelledError:
            await process.signal(signal.SIGKILL)
            raise
