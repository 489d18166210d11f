"""All that a built-in action can use. It is an `async def action(step: ActionStep) -> None`.

It fails by raising HotlapError. `dispatch.BUILT_INS` gives it its name.
"""

import contextlib
import itertools
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.expressions import parse_number
from hotlap.runner.actions.script import write_script
from hotlap.runner.steps.running_step import RunningStep
from hotlap.runner.steps.state import SaveCache
from hotlap.runner.steps.workflow_commands import execute
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.inside.tasks import globs
from hotlap.sandbox.target import Command
from hotlap.workflow.model import Use


class ActionStep:
    def __init__(self, step: RunningStep) -> None:
        job, environment = step.job, step.job.environment
        self._step = step
        self._environment = environment
        # Where it runs:
        self.machine = environment.machine
        self.folder = environment.folder  # as the machine sees it
        self.target = step.target  # translates paths, since steps may be in a container
        self.workspace = step.workspace  # as steps see it
        self.has_container = job.has_container
        self.variables = step.variables
        self.capture = step.capture  # the output of a tool, whose failure is the step's
        self.call_inside = step.call_inside
        self.readable = environment.readable  # for each file that the workflow names
        self.resolved = environment.resolved
        self.scratch_file = environment.scratch_file
        # What it belongs to:
        self.id = step.address[0]  # of the job's own step, if this one is in a composite action
        self.follows_others = bool(job.frame.results or step.frame.results)
        self.run_id = job.run.id
        self.github = step.scope.contexts["github"]
        self.snapshot = job.run.snapshot
        self.caches = job.caches
        self.artifacts = job.artifacts
        self.hash_files = step.scope.functions["hashfiles"]
        # What it shows, and leaves for later steps:
        self.log = step.log
        self.note = step.note
        self.mask = job.log.masker.add
        self.add_matcher = job.log.add_matcher
        self.outputs = step.outputs
        self.export = step.export
        self.add_path = step.add_path
        self.checkouts = job.checkouts

    def inputs(self, known: str, unsupported: Mapping[str, str] | None = None) -> "ActionInputs":
        """`known` lists the inputs that are honoured; `unsupported` says why the others are not."""
        return ActionInputs(self._step, known, unsupported or {})

    def absolute(self, path: str, folder: str = "") -> str:
        """As steps see it, from `folder` or the workspace. It may start with `~`."""
        whole = re.sub(r"^~", lambda _: self.variables().get("HOME", ""), path)
        return os.path.normpath(os.path.join(self.workspace, folder, whole))

    def chosen_by_workflow(self, variable: str) -> str:
        """A variable's value, unless it is only this machine's."""
        value = self.variables().get(variable, "")
        return value if value != self.target.env.get(variable) else ""

    def is_throwaway(self, in_home: str) -> bool:
        """Whether that folder of the job's home is not the user's real one."""
        if self.has_container or (sandbox := self.machine.sandbox) is None:
            return self.has_container
        path = os.path.realpath(os.path.join(sandbox.env["HOME"], in_home))
        return not any(is_within(path, shared) for shared in sandbox.shares)

    def hash_dependencies(self, *alternatives: Sequence[str]) -> str:
        """For a package cache's key: `hashFiles` of the first list of patterns that matches.

        Where no step can ask about that cache, a warm job looks in its source first, unobserved.
        Its layers would otherwise depend on the entries of every folder.
        """
        is_unseen = self.folder.is_stacked and self.id.startswith("__")
        digests = itertools.chain(
            map(self._hash_in_source, alternatives if is_unseen else ()),
            (str(self.hash_files(*patterns)) for patterns in alternatives),
        )
        return next(filter(None, digests), "")

    def _hash_in_source(self, patterns: Sequence[str]) -> str:
        folder = self.folder
        source = str(folder.root / "work" / folder.workspace.relative_to(folder.work))
        with contextlib.suppress(OSError, ValueError):
            found = globs.matching_files(
                "\n".join(patterns).replace(self.workspace, source), source
            )
            own = (os.path.relpath(file, source) for file in found if is_within(file, source))
            return globs.hash_of(f"{folder.workspace}/{name}" for name in own)
        return ""

    def save_cache_later(self, save: SaveCache) -> None:
        self._step.defer(save, "success()")

    def write_script(self, shell: Sequence[str], text: str) -> str:
        return write_script(self._step, shell, text)

    async def execute(self, argv: Sequence[str]) -> int:
        """Runs a command of the user's, as a JavaScript action would."""
        command = structs.replace(self._step.command(argv), ignores_sigpipe=False)
        return await execute(self._step, command)

    async def run_own_module(self, module: str, *arguments: str) -> None:
        """For work that needs Hotlap's libraries. It can name only files of `scratch_file`."""
        environment = self._environment
        target = environment.host if self.machine.is_sealed else await environment.outside()
        argv = [sys.executable, "-E", "-P", "-m", module, *arguments]
        await environment.commands.output_of(target, Command(argv, "/", self.machine.env))

    async def output_of(self, command: Command, *, outside: bool) -> str:
        """As `capture`, for a command that may run outside the job's sandbox and container."""
        named = (command.folder, *command.argv)
        if self.folder.is_stacked and any(str(self.folder.work) in word for word in named):
            outside = False  # Only the sandbox has those files.
        target = await self._environment.outside() if outside else self.target
        return await self._environment.commands.output_of(target, command)


class ActionInputs:
    def __init__(self, step: RunningStep, known: str, reasons: Mapping[str, str]) -> None:
        assert isinstance(step.step.work, Use)
        self._step = step
        self._action = step.step.work.action
        self._given = {name: value.strip() for name, value in step.passed_inputs().items()}
        for name, value in self._given.items():
            if "\0" in value:
                raise HotlapError(f'the input "{name}" holds a NUL character; remove it')
            if name in reasons and value.lower() not in ("", "false"):
                self.cannot_honour(name, reasons[name])
            elif name not in reasons and name not in known.lower().split():
                self.cannot_honour(name, "the built-in action has no such input")

    def is_before(self, *release: int) -> bool:
        """`v4` is the newest 4.x, and a branch or a pinned commit is the newest of all."""
        match = re.fullmatch(r"v?(\d{1,3}(?:\.\d+)*)(-[\w.]+)?", self._action.ref)
        return bool(match and (*map(int, match[1].split(".")), math.inf) < release)

    def added_in(self, release: tuple[int, ...], *names: str) -> None:
        """An earlier release ignores these inputs, as it does any that it does not know."""
        for name in names if self.is_before(*release) else ():
            if self._given.pop(name.lower(), None):
                since = ".".join(map(str, release))
                self.cannot_honour(name, f"as on GitHub, it needs v{since} or later")

    def cannot_honour(self, name: str, reason: str) -> None:
        self._step.note(f'{self._action.name} did not honour "{name}": {reason}')

    def is_given(self, name: str) -> bool:
        """Even if it is empty, as a secret is that the user has not passed."""
        return name.lower() in self._given

    def text(self, name: str, default: str = "") -> str:
        return self._given.get(name.lower()) or default

    def required(self, name: str) -> str:
        if not self.text(name):
            raise HotlapError(f"Input required and not supplied: {name}")
        return self.text(name)

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.text(name).split("\n") if line.strip()]

    def flag(self, name: str, default: bool = False) -> bool:
        """One that is passed empty, as by an expression, does not get its default."""
        if self.is_given(name) and not self.text(name):
            raise HotlapError(
                f'as on GitHub, the input "{name}" cannot be empty; use true or false'
            )
        return self.choice(name, *(("true", "false") if default else ("false", "true"))) == "true"

    def is_true(self, name: str, default: bool = False) -> bool:
        """For actions that take anything but "true" as false."""
        return self.text(name, str(default)).lower() == "true"

    def choice(self, name: str, *options: str) -> str:
        """The first option is the default."""
        value = self.text(name, options[0]).lower()
        if value not in options:
            fix = f"use {' or '.join(options)}"
            raise HotlapError(f'the input "{name}" cannot be "{self.text(name)}"; {fix}')
        return value

    def number(self, name: str, default: float = 0) -> float:
        value = parse_number(self.text(name, str(default)))
        if not abs(value) < 2**53:
            raise HotlapError(f'the input "{name}" cannot be "{self.text(name)}"; give a number')
        return value
