"""A step while it runs: its inputs, variables and commands, and what it leaves for later steps."""

import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from hotlap.common.errors import HotlapError
from hotlap.expressions import CaseSensitive, Scope
from hotlap.runner.logs.job_logger import StepLog
from hotlap.runner.services.job_services import past_any_proxy
from hotlap.runner.steps import contexts
from hotlap.runner.steps.command_files import CommandFiles, assignments
from hotlap.runner.steps.running_job import RunningJob
from hotlap.runner.steps.state import ActionPost, Exports, Frame, PostStep, SaveCache
from hotlap.sandbox.devices import narrow_device_lists
from hotlap.sandbox.folder import JOB_DIR_VARIABLE
from hotlap.sandbox.target import SANDBOX_PACKAGE, Command, inside_arguments, own_python
from hotlap.workflow.action import Action
from hotlap.workflow.model import Step, Use
from hotlap.workflow.nodes import Expression
from hotlap.workflow.templates import render_text, render_texts

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class RunningStep:
    def __init__(
        self,
        job: RunningJob,
        frame: Frame,
        step: Step,
        scope: Scope,
        env: dict[str, str],
        log: StepLog,
        files: CommandFiles,
    ) -> None:
        """`env` is the step's own, which stands above all other."""
        self.job = job
        self.frame = frame
        self.step = step
        self.log = log
        self.own_env = env
        self._files = files
        self.address = (*frame.address, step.id)
        self.target = job.target
        self.workspace = job.target.path(job.folder.workspace)
        self.scope = scope
        self.outputs: dict[str, str] = {}
        self._output_names: dict[str, str] = {}
        self.state = job.posts.states.setdefault(self.address, {})
        self.script = ""  # with its expressions evaluated
        self.failed = False  # set by a bad command, whatever the exit status
        self.has_steps = False  # if so, they each decide what a cancellation means for them

    @property
    def env(self) -> CaseSensitive:
        return CaseSensitive(contexts.exported_env(self.frame) | self.own_env)

    def export(self, name: str, value: str) -> None:
        if name.upper() == "NODE_OPTIONS":
            self.log.error("Can't store NODE_OPTIONS using GITHUB_ENV; set it with env instead")
        else:
            self.frame.layers[-1].add(Exports({name: value}))

    def set_output(self, name: str, value: str) -> None:
        """Names that differ only in case are one, and it keeps its first spelling."""
        self.outputs[self._output_names.setdefault(name.lower(), name)] = value

    def add_path(self, folder: str) -> None:
        self.frame.layers[-1].add(Exports(path=[folder]))

    def note(self, text: str) -> None:
        self.log.warning(text)
        self.job.log.note(text)

    def defer(self, work: ActionPost | SaveCache, condition: str = "always()") -> None:
        """Has `work` run as this step's post step."""
        when = Expression(self.step.at, condition, condition)
        step = structs.replace(self.step, condition=when, background=False)
        layers = self.job.frame.layers
        frame = structs.replace(self.frame, log=None, layers=layers)
        self.job.posts.pending.setdefault(self.address, PostStep(step, frame, work))

    def passed_inputs(self) -> dict[str, str]:
        assert isinstance(self.step.work, Use)
        passed = render_texts(self.step.work.inputs, self.scope)
        return {name.lower(): value for name, value in passed.items()}

    def action_inputs(self, action: Action) -> dict[str, str]:
        """What the step passes, over the action's defaults."""
        given = self.passed_inputs()
        declared = {name.lower(): one for name, one in action.inputs.items()}
        known = declared.keys() | ({"args", "entrypoint"} if action.using == "docker" else set())
        is_bare_image = action.using == "docker" and not declared
        if not is_bare_image and (unexpected := [name for name in given if name not in known]):
            valid = list(action.inputs)
            self.log.warning(f"Unexpected input(s) {unexpected}, valid inputs are {valid}")
        for name in given.keys() & declared.keys():
            if message := declared[name].deprecation:
                self.log.warning(f"Input '{name}' has been deprecated with message: {message}")
        missing = {name: one for name, one in declared.items() if name not in given}
        return given | {name: render_text(one.default, self.scope) for name, one in missing.items()}

    def own_variables(self) -> dict[str, str]:
        """What the workflow and the runner set, on any target."""
        state = {f"STATE_{name}": value for name, value in self.state.items()}
        runner = contexts.runner_variables(self.job, self.scope)
        return {"CI": "true", **self.env, **state, **runner}

    def api_variables(self, job_dir: str, env: Mapping[str, str]) -> dict[str, str]:
        """What leads a command that has `env` to the job's API, less what the workflow sets."""
        if self.job.api is None:
            return {}
        own, gh = self.env, self.job.api.gh_variables(job_dir)
        return {name: own.get(name, value) for name, value in gh.items()} | past_any_proxy(env)

    def added_path(self) -> list[str]:
        wrappers = [str(self.target.wrappers)] if self.target.wrappers else []
        return wrappers + contexts.exported_path(self.frame)

    def variables(self, extra: Mapping[str, str] | None = None) -> dict[str, str]:
        """The whole environment of the step's commands."""
        env = {**self.target.env, **self.own_variables()}
        env |= self.api_variables(env[JOB_DIR_VARIABLE], env) | dict(extra or {})
        env = narrow_device_lists(env, self.target.env, self.job.log.note)
        folders = [*self.added_path(), env.get("PATH", _DEFAULT_PATH)]
        return env | {"PATH": os.pathsep.join(filter(None, folders))}

    def command(
        self, argv: Sequence[str], folder: str = "", env: Mapping[str, str] | None = None
    ) -> Command:
        return Command(argv, os.path.join(self.workspace, folder), self.variables(env))

    async def capture(self, argv: Sequence[str], folder: str = "") -> str:
        """The output of a tool that the step relies on. Its failure is the step's."""
        command = self.command(argv, folder)
        return await self.job.environment.commands.output_of(self.target, command)

    async def run_inside(self, module: str, *arguments: str) -> None:
        python = await self.target.program(own_python())
        start = inside_arguments(module, self.target.path(SANDBOX_PACKAGE))
        await self.capture([*python, *start, *arguments])

    async def forward_services(self) -> None:
        """Brings them to the loopback of the job's container, if it has one."""
        services = self.job.services()
        if self.job.has_container and not services.is_forwarded:
            services.is_forwarded = True
            socket = self.target.path(services.socket)
            await self.run_inside("service_forwarder", socket, str(services.port))

    async def call_inside(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function of `inside` on the step's target, where paths mean what steps mean."""
        file = self.job.environment.scratch_file(".json")
        module = function.__module__.rpartition(".")[2]
        file.write_text(json.dumps([module, function.__name__, arguments]))
        file.chmod(0o666)
        await self.run_inside("tasks.call", self.target.path(file))
        answer = json.loads(self.job.environment.readable(file).read_text())
        if "error" in answer:
            raise HotlapError(answer["error"])
        return answer["result"]

    def restore_temp(self) -> None:
        """As on GitHub, an earlier step may have emptied or removed RUNNER_TEMP."""
        if not os.access(folder := self.job.folder.command_files, os.F_OK):
            folder.mkdir(parents=True)

    def create_files(self) -> None:
        self._files.create(self.job.declared)

    def read_files(self) -> None:
        readers: dict[str, Callable[[str], None]] = {
            "env": self._export_all,
            "output": self._set_outputs,
            "path": self._add_paths,
            "state": lambda text: self.state.update(assignments(text)),
            "step_summary": self.log.summarise,
        }
        for kind, read in readers.items():
            try:
                if text := self._files.read(kind):
                    read(text)
            except (HotlapError, OSError) as error:
                self.log.error(f"Unable to process GITHUB_{kind.upper()}: {error}")
                self.failed |= kind != "step_summary"

    async def read_declared_artifacts(self) -> None:
        try:
            if text := self._files.read("artifacts"):
                from hotlap.runner.steps.declared_artifacts import declare
                from hotlap.sandbox.inside.tasks.globs import file_checksum

                digest = partial(self.call_inside, file_checksum, self.workspace)
                await declare(text, self.job.declared, digest)
        except (HotlapError, OSError) as error:
            self.log.error(f"Unable to process GITHUB_ARTIFACTS: {error}")
            self.failed = True

    def _export_all(self, text: str) -> None:
        for name, value in assignments(text):
            self.export(name, value)

    def _set_outputs(self, text: str) -> None:
        for name, value in assignments(text):
            self.set_output(name, value)

    def _add_paths(self, text: str) -> None:
        for folder in filter(None, text.splitlines()):
            self.add_path(folder)


Work = Callable[[RunningStep], Awaitable[None]]
