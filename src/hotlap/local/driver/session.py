"""Carries out runs on this machine, from entering them in the history to tidying up after."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from hotlap import events
from hotlap.common.masking import Masker
from hotlap.devices.leases.folder import LeaseFolder
from hotlap.devices.leases.pool import Pool
from hotlap.engine.machine import Engine
from hotlap.local.admission import Admission
from hotlap.local.driver.commands import LocalDriver
from hotlap.local.driver.deferred_recorder import DeferredRecorder
from hotlap.local.driver.earlier_run import EarlierRun, remains_of
from hotlap.local.driver.group_watcher import GroupWatcher
from hotlap.local.driver.machine_options import MachineSetUp
from hotlap.local.driver.signals import RunSupervisor
from hotlap.local.saved_run import Recipe, write_recipe
from hotlap.local.user import User
from hotlap.planning.project import Project
from hotlap.runner.resources import Machine, RunResources, SavedJob
from hotlap.sandbox.launcher import Launcher
from hotlap.source.github_context import run_title, text_at
from hotlap.source.redirects import write_redirects
from hotlap.source.remotes import Remotes
from hotlap.source.snapshot import Snapshot
from hotlap.store.database import Database
from hotlap.store.files.caches import scopes_of
from hotlap.store.files.saved_jobs import add_saved_job
from hotlap.store.history import read_run
from hotlap.store.processes import ProcessLock
from hotlap.store.recorder import create_run
from hotlap.store.records import RunRecord
from hotlap.store.reruns import create_attempt
from hotlap.worker.fit import Fitter
from hotlap.worker.state import tidy
from hotlap.worker.storage import LocalStorage

Extent = Literal["all", "failed", "from-step"]


class Repeat(Struct, frozen=True):
    run: int
    extent: Extent
    new_sha: str = ""  # if the user's edits have been brought in


class Session:
    def __init__(
        self,
        project: Project,
        user: User,
        launcher: Launcher,
        database: Database,
        presence: ProcessLock,
    ) -> None:
        tree = project.tree
        self.interrupted = False
        self.set_up = MachineSetUp(project, launcher, presence.folder, user.ask)
        self.remotes = Remotes(database.home, tree.server_url, offline=project.request.offline)
        # `git remote -v` in a job shows this path, so it ends as the repository's URL does.
        self.origin = presence.folder / tree.server_url.split("/")[2].split(":")[0] / tree.name
        self._project = project
        self._user = user
        self._database = database
        self._presence = presence
        self._record = DeferredRecorder(database)
        self._overrides = project.overrides()

    def carry_out(self, recipes: Sequence[Recipe], repeat: Repeat | None = None) -> list[RunRecord]:
        """The recipes have one snapshot, which is at `origin`."""
        with self.machine(recipes[0].snapshot) as (machine, admission):
            try:
                ids = asyncio.run(self._drive(recipes, repeat, machine, admission))
            except BaseExceptionGroup as group:
                raise _first(group) from None
        runs = [read_run(self._database, run) for run in ids]
        tidy(self._database, self._project.settings.max_state_size, spare=ids)
        return runs

    @contextmanager
    def machine(self, snapshot: Snapshot) -> Iterator[tuple[Machine, Admission]]:
        machine = self.set_up.machine(self.remotes, snapshot)
        fitter = Fitter(machine.hardware, machine.runners, machine.platforms, machine.cpu)
        limit = self._project.request.concurrent_jobs or self._project.settings.concurrent_jobs
        with closing(machine.bin), closing(Pool(machine.hardware, LeaseFolder())) as pool:
            yield machine, Admission(pool, fitter, limit)

    def for_jobs(self, run: int, recipe: Recipe, emit: events.Emit) -> RunResources:
        tree, values, pause = self._project.tree, self._project.values, self._user.pause
        github = recipe.contexts["github"]
        default_branch = text_at(github["event"], "repository", "default_branch")
        scopes = scopes_of(github["ref"], github["base_ref"], default_branch)
        return RunResources(
            id=run,
            emit=emit,
            storage=LocalStorage(
                self._database, tree.identity, run, scopes, committed=recipe.is_committed
            ),
            snapshot=recipe.snapshot,
            git_config=write_redirects(tree, recipe.snapshot),
            secrets=values.secrets,
            env=values.env,
            overrides=self._overrides,
            keep=partial(self._keep, run),
            pause=partial(pause, run) if pause else None,
        )

    def unused_skips(self) -> list[str]:
        request = self._project.request
        asked = (*request.skip_steps, *request.skip_actions, *request.replace_actions)
        return [
            f'"{name}" was to be skipped or replaced, but no step that ran has that name'
            for name in asked
            if name not in self._overrides.used
        ]

    async def _drive(
        self,
        recipes: Sequence[Recipe],
        repeat: Repeat | None,
        machine: Machine,
        admission: Admission,
    ) -> list[int]:
        request, database = self._project.request, self._database
        groups = GroupWatcher(database, self._presence.token, self._project.tree.identity)
        supervisor = RunSupervisor(database, self._presence, groups, self._user.why_cancelled)
        for recipe in recipes:
            run_id, contexts = self._begin(recipe, repeat)
            run, earlier = self.for_jobs(run_id, recipe, self._emit), None
            if repeat and repeat.extent != "all":
                earlier = EarlierRun(
                    database, repeat.run, run, resumes=repeat.extent == "from-step"
                )
            engine = Engine(recipe.workflow, contexts, request.selection)
            supervisor.drivers[run_id] = LocalDriver(
                engine, run, machine, admission, groups, earlier, require_all=request.require_all
            )
        await supervisor.supervise()
        self.interrupted = supervisor.interrupted
        return list(supervisor.drivers)

    def _begin(self, recipe: Recipe, repeat: Repeat | None) -> tuple[int, dict[str, Any]]:
        """Enters the run in the history, which gives it its id and number."""
        database, token, github = self._database, self._presence.token, recipe.contexts["github"]
        if repeat:
            run, numbers = create_attempt(database, token, repeat.run, repeat.new_sha)
        else:
            identity = self._project.tree.identity
            run, number = create_run(database, token, identity, recipe.workflow.path, github)
            numbers = {"run_id": str(run), "run_number": str(number)}
        secrets = self._project.values.secrets
        write_recipe(database.home, run, recipe, secrets)
        contexts = recipe.contexts | {"github": github | numbers}
        title = Masker(secrets.values()).text(run_title(recipe.workflow, contexts))
        self._emit(events.RunStarted(run, github["workflow"], title))
        return run, contexts

    def _keep(self, run: int, job: int) -> SavedJob:
        add_saved_job(self._database, run, job)
        return remains_of(self._database.home, run, job)

    def _emit(self, event: events.RunEvent) -> None:
        self._record(event)
        self._user.show(event)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
