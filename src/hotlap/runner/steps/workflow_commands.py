"""Reads a command's output: obeys the workflow commands in it, and logs the rest.

They are written `::name key=value::data`, or in the older form `##[name key=value]data`.
"""

import re
from collections.abc import Callable
from typing import NamedTuple, cast

from hotlap.common.ansi import MATCHER_COLOURS
from hotlap.common.errors import HotlapError
from hotlap.events import Annotation, Level
from hotlap.runner.logs.line_buffer import LineBuffer
from hotlap.runner.logs.matchers import Matcher, MatcherScan, read_matchers, whole_number
from hotlap.runner.steps.running_step import RunningStep
from hotlap.sandbox.target import Command, ExecutionTarget

_COMMAND_LINE = re.compile(rb"\n[ \t]*::|##\[")
_NEVER_ECHOED = ("add-mask", "debug", "error", "warning", "notice")
_CURRENT = re.compile(r"\s*::(?P<name>(?:(?!::)[^ ])*)(?: (?P<properties>.*?))?::(?P<data>.*)")
_OLDER = re.compile(r"##\[(?P<name>[^] ]*)(?: (?P<properties>[^]]*))?\](?P<data>.*)")
_ESCAPES = {"%0D": "\r", "%0A": "\n", "%25": "%", "%3A": ":", "%2C": ",", "%3B": ";", "%5D": "]"}


class WorkflowCommand(NamedTuple):
    name: str  # in lower case, as are the names of the properties
    properties: dict[str, str]
    data: str


def parse_command(line: str) -> WorkflowCommand | None:
    if match := _CURRENT.fullmatch(line):
        return _command(match, ",", "0D|0A|25|3A|2C", "0D|0A|25")
    if "##[" in line and (match := _OLDER.match(line, line.index("##["))):
        return _command(match, ";", "0D|0A|25|3B|5D", "0D|0A|25|3B|5D")
    return None


def _command(
    match: re.Match[str], separator: str, property_escapes: str, data_escapes: str
) -> WorkflowCommand:
    pairs = (pair.partition("=") for pair in (match["properties"] or "").strip().split(separator))
    properties = {key.lower(): _unescape(text, property_escapes) for key, _, text in pairs if text}
    data = _unescape(match["data"], data_escapes)
    return WorkflowCommand(match["name"].lower(), properties, data)


def _unescape(text: str, codes: str) -> str:
    return re.sub(f"%(?:{codes})", lambda escape: _ESCAPES[escape[0]], text)


async def execute(
    step: RunningStep, command: Command, target: ExecutionTarget | None = None
) -> int:
    """Runs a command of the user's, whose output may hold workflow commands."""
    if step.job.api and step.job.has_container and target is None:
        try:
            await step.forward_services()
        except HotlapError as error:  # The step may well do without.
            step.job.log.note(f"GITHUB_API_URL cannot be reached from its container: {error}")
    environment = step.job.environment
    status = await environment.commands.execute(target or step.target, command, OutputReader(step))
    uses_docker = bool(status) and environment.folder.docker_marker.exists()
    if cause := environment.limits.out_of_memory(status, environment.host, uses_docker=uses_docker):
        (step.log.error if status else step.job.log.note)(cause)
    return status


class OutputReader:
    def __init__(self, step: RunningStep) -> None:
        job = step.job
        self._step = step
        self._log = step.log
        self._lines = LineBuffer(job.log.masker)
        self._scan = MatcherScan(
            job.log.matchers, job.folder.workspace, step.workspace, step.log.warning
        )
        self._resume_token = ""
        self._echoes = job.debug

    def __call__(self, data: bytes) -> None:
        block = self._lines.feed(data)
        start = 0
        if b"::" in block or b"##[" in block:
            padded = b"\n" + block
            while found := _COMMAND_LINE.search(padded, start):
                begin = block.rfind(b"\n", 0, found.end() - 1) + 1
                self._plain(block[start:begin])
                start = block.index(b"\n", begin) + 1
                if not self._obey(block[begin : start - 1].decode(errors="replace")):
                    self._plain(block[begin:start])
        self._plain(block[start:])

    def _plain(self, block: bytes) -> None:
        if not block or not self._scan.may_match(block):
            self._log.write(block)
            return
        start = end = 0
        for line in block[:-1].split(b"\n"):
            text = MATCHER_COLOURS.sub("", line.decode(errors="replace"))
            if annotation := self._scan.match(text):
                self._log.write(block[start:end])
                self._log.annotate(annotation, text)
                start = end + len(line) + 1
            end += len(line) + 1
        self._log.write(block[start:])

    def _obey(self, line: str) -> bool:
        """False if the line is no command after all."""
        command = parse_command(line)
        if command and self._resume_token:
            if command.name == self._resume_token:
                self._resume_token = ""
            return False
        if command is None or command.name not in _HANDLERS:
            return False
        if self._echoes and command.name not in _NEVER_ECHOED:
            self._log.line(line)
        try:
            _HANDLERS[command.name](self, command)
        except HotlapError as error:
            self._log.error(f"Unable to process the command '{command.name}': {error}")
            self._step.failed = True
        return True

    def _add_mask(self, command: WorkflowCommand) -> None:
        if not command.data.strip():
            self._log.warning("add-mask was given nothing to mask")
        self._step.job.log.has_added_masks = True
        self._step.job.log.masker.add(command.data)

    def _annotate(self, command: WorkflowCommand) -> None:
        get = command.properties.get
        line, end_line, column, end_column = (
            whole_number(get(name, "")) for name in ("line", "endline", "col", "endcolumn")
        )
        line, column = line or end_line, column or end_column
        if line is None or end_line not in (None, line):
            column = end_column = None
        file = get("file", "").removeprefix(f"{self._step.workspace}/")
        level, title = cast(Level, command.name), get("title", "")
        self._log.annotate(
            Annotation(level, command.data, title, file, line, end_line, column, end_column)
        )

    def _debug(self, command: WorkflowCommand) -> None:
        if self._step.job.debug:
            self._log.line(f"##[debug]{command.data}")

    def _group(self, command: WorkflowCommand) -> None:
        self._log.line(f"##[group]{command.data}" if command.name == "group" else "##[endgroup]")

    def _echo(self, command: WorkflowCommand) -> None:
        if command.data.strip().lower() not in ("on", "off"):
            raise HotlapError("write on or off")
        self._echoes = command.data.strip().lower() == "on"

    def _stop_commands(self, command: WorkflowCommand) -> None:
        token = command.data.lower()
        if token in ("", "pause-logging", *_HANDLERS):
            self._require_opt_in("ACTIONS_ALLOW_UNSECURE_STOPCOMMAND_TOKENS", "use a random token")
        if len(token) > 6:
            self._step.job.log.masker.add(command.data)
        self._resume_token = token or "\n"

    def _set_output(self, command: WorkflowCommand) -> None:
        self._log.warning("The set-output command is deprecated; write to $GITHUB_OUTPUT")
        self._step.set_output(_name(command), command.data)

    def _save_state(self, command: WorkflowCommand) -> None:
        self._log.warning("The save-state command is deprecated; write to $GITHUB_STATE")
        self._step.state[_name(command)] = command.data

    def _set_env(self, command: WorkflowCommand) -> None:
        self._require_opt_in("ACTIONS_ALLOW_UNSECURE_COMMANDS", "write to $GITHUB_ENV")
        self._step.export(_name(command), command.data)

    def _add_path(self, command: WorkflowCommand) -> None:
        self._require_opt_in("ACTIONS_ALLOW_UNSECURE_COMMANDS", "write to $GITHUB_PATH")
        self._step.add_path(command.data)

    def _add_matcher(self, command: WorkflowCommand) -> None:
        for matcher in self._matchers_in(command.data):
            self._step.job.log.add_matcher(matcher)

    def _remove_matcher(self, command: WorkflowCommand) -> None:
        owner = command.properties.get("owner")
        for name in [owner] if owner else [one.owner for one in self._matchers_in(command.data)]:
            self._step.job.log.matchers.pop(name.lower(), None)

    def _matchers_in(self, path: str) -> list[Matcher]:
        if not path:
            self._log.warning("the matcher command names no file")
            return []
        job = self._step.job
        file = job.folder.workspace / self._step.target.host_path(path)
        return read_matchers(job.environment.readable(file))

    def _require_opt_in(self, variable: str, instead: str) -> None:
        if self._step.env.get(variable, "").lower() != "true":
            raise HotlapError(f"it is disabled; {instead}, or set {variable} to true")


def _name(command: WorkflowCommand) -> str:
    if "name" not in command.properties:
        raise HotlapError("it needs name=NAME")
    return command.properties["name"]


_HANDLERS: dict[str, Callable[[OutputReader, WorkflowCommand], None]] = {
    "add-mask": OutputReader._add_mask,
    "add-matcher": OutputReader._add_matcher,
    "add-path": OutputReader._add_path,
    "debug": OutputReader._debug,
    "echo": OutputReader._echo,
    "endgroup": OutputReader._group,
    "error": OutputReader._annotate,
    "group": OutputReader._group,
    "notice": OutputReader._annotate,
    "remove-matcher": OutputReader._remove_matcher,
    "save-state": OutputReader._save_state,
    "set-env": OutputReader._set_env,
    "set-output": OutputReader._set_output,
    "stop-commands": OutputReader._stop_commands,
    "warning": OutputReader._annotate,
}
