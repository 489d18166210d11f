"""nick-fields/retry."""

import asyncio

from hotlap.common.errors import HotlapError
from hotlap.runner.actions.builtin.interface import ActionInputs, ActionStep

# polling_interval_seconds needs nothing done: the end of a command is seen at once.
_INPUTS = """command max_attempts timeout_minutes timeout_seconds retry_wait_seconds shell retry_on
    retry_on_exit_code new_command_on_retry on_retry_command warning_on_retry continue_on_error
    polling_interval_seconds"""
_SHELLS = ("bash", "sh", "python", "pwsh")


async def retry(step: ActionStep) -> None:
    inputs = step.inputs(_INPUTS)
    if inputs.is_given("max_attempts"):  # Only one that is left out has the default.
        inputs.required("max_attempts")
    status, failure = await _attempts(step, inputs)
    step.outputs["exit_code"] = str(1 if status is None else status)
    if failure:
        step.outputs["exit_error"] = failure
        if not inputs.is_true("continue_on_error"):
            raise HotlapError(failure)
        step.log.warning(failure)


async def _attempts(step: ActionStep, inputs: ActionInputs) -> tuple[int | None, str]:
    """The last attempt's exit status (None for a timeout), and the reason if it failed."""
    seconds, shell = _timeout(inputs), _shell(inputs)
    most = max(int(inputs.number("max_attempts")), 0) or 3
    command = inputs.required("command")
    for attempt in range(1, most + 1):
        step.outputs["total_attempts"] = str(attempt)
        step.log.line(f"##[group]Attempt {attempt}")
        status = await _run(step, shell, command, seconds)
        step.log.line("##[endgroup]")
        if status == 0:
            step.log.line(f"Command completed after {attempt} attempt(s).")
            return 0, ""
        reason = f"Child_process exited with error code {status}"
        if status is None:
            reason = f"Timeout of {round(seconds * 1000)}ms hit"
        if attempt == most or not _is_retried(inputs, status):
            break
        await _before_retry(step, inputs, f"Attempt {attempt} failed. Reason: {reason}")
        command = inputs.text("new_command_on_retry", command)
    return status, f"Final attempt failed. {reason}" if attempt == most else reason


def _timeout(inputs: ActionInputs) -> float:
    minutes, seconds = inputs.number("timeout_minutes"), inputs.number("timeout_seconds")
    if minutes and seconds:  # The real one reads whole numbers, so to it 0.5 is not set.
        minutes, seconds = int(minutes), int(seconds)
    if bool(minutes) == bool(seconds):
        raise HotlapError("Must specify either timeout_minutes or timeout_seconds inputs")
    return minutes * 60 or seconds


def _shell(inputs: ActionInputs) -> list[str]:
    """The real one takes a shell with options for the name of a program, and so fails."""
    if (shell := inputs.text("shell", "bash")) not in _SHELLS:
        raise HotlapError(f'Shell "{shell}" not supported; use {" or ".join(_SHELLS)}, alone')
    return [shell]


def _is_retried(inputs: ActionInputs, status: int | None) -> bool:
    only = inputs.number("retry_on_exit_code")
    other_kind = "error" if status is None else "timeout"  # Any other word stands for "any".
    return inputs.text("retry_on") != other_kind and only in (0, status)


async def _before_retry(step: ActionStep, inputs: ActionInputs, message: str) -> None:
    await asyncio.sleep(inputs.number("retry_wait_seconds", 10))
    if (command := inputs.text("on_retry_command")) and await _run(step, ["sh"], command, None):
        step.log.line("WARNING: the retry command failed")
    (step.log.warning if inputs.is_true("warning_on_retry", True) else step.log.line)(message)


async def _run(
    step: ActionStep, shell: list[str], command: str, seconds: float | None
) -> int | None:
    # Python, given a file, would look for modules beside it instead of in the workspace.
    path = step.write_script(shell, command)
    source = ["-c", f"exec(open({path!r}, encoding='utf-8').read())"]
    try:
        async with asyncio.timeout(seconds):
            return await step.execute([*shell, *(source if shell[0] == "python" else [path])])
    except TimeoutError:
        return None
