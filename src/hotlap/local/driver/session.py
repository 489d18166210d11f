"""Carries out runs on this machine, from entering them in the history to tidying up after."""

import asyncio
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hotlap import events
from hotlap.common.masking import Masker
from hotlap.local.driver.commands import EarlierRun, LocalDriver, saved_job_of
from hotlap.local.driver.group_watcher import GroupWatcher
from hotlap.local.driver.machine_options import machine_options
from hotlap.local.runtime import Runtime
from hotlap.local.saved_run import LocalRun, save_run
from hotlap.local.user import User
from hotlap.planning.plan import RunPlan
from hotlap.planning.project import Project
from hotlap.planning.request import RunRequest
from hotlap.runner.resources import RunResources, SavedJob
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import write_redirects
from hotlap.store.files.saved_jobs import add_saved_job
from hotlap.store.history import cancellation_of, read_run
from hotlap.store.processes import cancellation_requests
from hotlap.store.recorder import Recorder, create_planned_run
from hotlap.store.records import RunRecord
from hotlap.store.reruns import create_attempt
from hotlap.store.retention import collect
from hotlap.worker.executor import JobExecutor, JobInputs, open_executor
from hotlap.worker.machine import downloads_owner, warm_options
from hotlap.worker.storage import LocalStorage

Extent = Literal["all", "failed", "from-step"]
MakeDriver = Callable[..., LocalDriver]
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Repeat(Struct, frozen=True):
    run: int
    extent: Extent
    new_sha: str = ""  # if the user's edits have been brought in
    from_step: str = ""  # as the user named it


class Session:
    def __init__(self, project: Project, user: User, runtime: Runtime) -> None:
        tree, database, process = project.tree, runtime.database, runtime.process
        runtime.try_sandbox(project.isolation)
        self.interrupted = False
        self.notes: list[str] = []
        self.remotes = Remotes(database.home, tree.server_url, offline=project.request.offline)
        # `git remote -v` in a job shows this path, so it ends as the repository's URL does.
        self.origin = process.folder / tree.server_url.split("/")[2].split(":")[0] / tree.name
        self._project = project
        self._user = user
        self._runtime = runtime
        self._database = database
        self._process = process
        self._drivers: dict[int, LocalDriver] = {}
        self._groups = GroupWatcher(database, process.token, tree.identity)
        self._emit = _EventSink(Recorder(database), user.show)
        self._overrides = project.overrides()

    def run(
        self,
        runs: Sequence[LocalRun],
        repeat: Repeat | None = None,
        driver: MakeDriver = LocalDriver,
    ) -> list[RunRecord]:
        """The runs have one snapshot, which is at `origin`."""
        with self.open_executor() as executor:
            try:
                ids = asyncio.run(self._drive(runs, repeat, executor, driver))
            except BaseExceptionGroup as group:
                raise _first(group) from None
        self._runtime.remover.flush()
        records = [read_run(self._database, run) for run in ids]
        collect(self._database, self._project.settings.max_state_size, spare=ids)
        return records

    @contextmanager
    def open_executor(self) -> Iterator[JobExecutor]:
        options, notes = machine_options(self._project, self._runtime.probe, self._user.ask)
        with open_executor(options, self._runtime.launcher, self._runtime.remover) as executor:
            self.notes += [*notes, *executor.capacity.survey.warnings]
            yield executor

    def job_inputs(
        self, run: int, local: LocalRun, executor: JobExecutor, emit: events.Emit
    ) -> JobInputs:
        tree, pause, snapshot = self._project.tree, self._user.pause, local.snapshot
        request = self._project.request
        storage = LocalStorage(self._database, run, local.plan, Path(snapshot.origin))
        resources = RunResources(
            id=run,
            emit=emit,
            storage=storage,
            snapshot=snapshot,
            git_config=write_redirects(tree, snapshot),
            secrets=self._project.values.secrets,
            env=local.plan.options.env,
            overrides=self._overrides,
            api_storage=storage if self._project.serves_github_api else None,
            warm=warm_options(
                self._project.settings,
                tree.identity,
                local.plan.cache_scopes,
                wanted=request.refresh or request.warm,
                not_before=time.time() if request.refresh else request.layers_since,
                is_fork=local.plan.trust == "fork",
                retries_docker_jobs=request.refresh,
            ),
            keep=partial(self._save_job, run),
            pause=partial(pause, run) if pause else None,
        )
        borrowed = [tree.root, *filter(None, [tree.common_dir])]
        owner = downloads_owner(local.plan.source, local.plan.trust, local.plan.github)
        machine = executor.setup.for_source(snapshot, borrowed, self.remotes, owner)
        return JobInputs(resources, machine)

    def unused_skips(self, request: RunRequest) -> list[str]:
        asked = (*request.skip_steps, *request.skip_actions, *request.replace_actions)
        return [
            f'"{name}" was to be skipped or replaced, but no step that ran has that name'
            for name in asked
            if name not in self._overrides.used
        ]

    async def _drive(
        self,
        runs: Sequence[LocalRun],
        repeat: Repeat | None,
        executor: JobExecutor,
        make: MakeDriver,
    ) -> list[int]:
        database, require_all = self._database, self._project.request.require_all
        for local in runs:
            run, plan = self._begin(local, repeat)
            inputs, earlier = self.job_inputs(run, local, executor, self._emit), None
            if repeat and repeat.extent != "all":
                resumes = repeat.extent == "from-step"
                earlier = EarlierRun(
                    database, repeat.run, inputs.run, resumes=resumes, from_step=repeat.from_step
                )
            self._drivers[run] = make(
                plan.engine(), inputs, executor, self._groups, earlier, require_all=require_all
            )
        with self._listening():
            async with asyncio.TaskGroup() as tasks:
                for driver in self._drivers.values():
                    tasks.create_task(driver.drive())
        return list(self._drivers)

    @contextmanager
    def _listening(self) -> Iterator[None]:
        """Passes signals and `hotlap cancel` on to the drivers."""
        loop = asyncio.get_running_loop()
        with ExitStack() as stack:
            loop.add_reader(self._process.wakeup_fd, self._on_wakeup)
            stack.callback(loop.remove_reader, self._process.wakeup_fd)
            for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                before = signal.getsignal(number)
                if number != signal.SIGHUP or before != signal.SIG_IGN:  # as under nohup
                    loop.add_signal_handler(number, self._interrupt)
                    stack.callback(signal.signal, number, before)
                    stack.callback(loop.remove_signal_handler, number)
            yield

    def _interrupt(self) -> None:
        for driver in self._drivers.values():
            (driver.kill if self.interrupted else driver.cancel)("it was interrupted")
        self.interrupted = True

    def _on_wakeup(self) -> None:
        self._process.clear_wakeups()
        for run, count in cancellation_requests(self._database, self._process.token).items():
            driver, (_, by) = self._drivers[run], cancellation_of(self._database, run)
            reason = f"{by} cancelled it" if by else self._user.why_cancelled()
            (driver.kill if count > 1 else driver.cancel)(reason)
        self._groups.look()

    def _begin(self, local: LocalRun, repeat: Repeat | None) -> tuple[int, RunPlan]:
        """Enters the run in the history, which gives its plan an id and a number."""
        database, token, plan = self._database, self._process.token, local.plan
        if repeat:
            run, numbers = create_attempt(database, token, repeat.run, repeat.new_sha)
        else:
            run, numbers = create_planned_run(database, token, plan)
        secrets = self._project.values.secrets
        save_run(database.home, run, local, secrets)
        plan = plan.with_contexts(github=plan.github | numbers)
        self._emit(plan.start_event(run, Masker(secrets.values())))
        return run, plan

    def _save_job(self, run: int, job: int) -> SavedJob:
        add_saved_job(self._database, run, job)
        return saved_job_of(self._database.home, run, job)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class _EventSink:
    """Records and shows a run's events, without making the next step wait for that.

    The end of a step that passed and the start of the next go in together, once that one is
    running. Any other event first brings in those that wait, so their order holds.
    """

    def __init__(self, recorder: Recorder, show: events.Emit) -> None:
        self._recorder = recorder
        self._show = show
        self._waiting: list[events.RunEvent] = []

    def __call__(self, event: events.RunEvent) -> None:
        match event:
            case events.StepStarted() | events.StepFinished(outcome="success"):
                if not self._waiting:
                    asyncio.get_running_loop().call_soon(self._try_to_catch_up)
                self._waiting.append(event)
            case _:
                self._catch_up()
                self._recorder(event)
                self._show(event)

    def _catch_up(self) -> None:
        if self._waiting:
            self._recorder.together(self._waiting)
            recorded, self._waiting = self._waiting, []
            for event in recorded:
                self._show(event)

    def _try_to_catch_up(self) -> None:
        with contextlib.suppress(OSError):  # The next event meets the full disk, and fails its job.
            self._catch_up()
