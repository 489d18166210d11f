"""Changes what a warm job's sandbox shows between its steps, and tells what each step touched."""

import asyncio
import os
import re
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from hotlap.common.errors import HotlapError
from hotlap.expressions import CaseSensitive
from hotlap.runner.steps import contexts
from hotlap.runner.steps.running_job import RunningJob
from hotlap.sandbox.downloads import DOWNLOADS
from hotlap.sandbox.folder import SCRIPT_NAME
from hotlap.sandbox.inside.observer.accesses import READ
from hotlap.sandbox.inside.paths import is_within
from hotlap.sandbox.layers.stack import LayerStack, View
from hotlap.workflow.model import Step, Use
from hotlap.workflow.templates import holds, render_texts

_SECONDS_TO_END = 1  # for helpers that end just after their command, as that of `sudo` does


class Leftovers(NamedTuple):
    obstacle: str  # what there is that keeps the sandbox from becoming a layer
    shares: list[str]  # those that were used


class WarmSandbox:
    def __init__(self, job: RunningJob, stack: LayerStack, shares: list[str]) -> None:
        self.has_writes = False  # of steps, since it was last built
        self.is_pinned = False  # once a step or process has gone on in the background
        self.unobservable = ""  # why, once that is known
        self._job = job
        self._stack = stack
        self._shares = shares
        self.is_stale = False  # whether it lacks a layer of the stack
        # Git opens HEAD in any repository that it fetches from or pushes to.
        self._origin_head = f"{os.path.realpath(job.run.snapshot.origin)}/HEAD"
        self._head_copy = job.folder.job_dir / "origin-head"

    @property
    def has_layers(self) -> bool:
        return self.is_stale or self._stack.view is not None

    def start_from(self, layer: Path, hold: ExitStack) -> None:
        """In place of what has been written since the last one."""
        self._stack.push(layer, hold)
        self.is_stale, self.has_writes = True, False

    async def show(self, view: View) -> bool:
        """False if it has to stay as it is, for what is running or mounted in it."""
        view = "stacked" if view == "observed" and self.unobservable else view
        if view == self._stack.view and not self.is_stale:
            return True
        if self.is_pinned or (self.has_writes and (await self.leftovers()).obstacle):
            return False
        await self.rebuild(view)
        return True

    async def rebuild(self, view: View) -> None:
        """What steps have written becomes the top layer."""
        self.remove_own_files()
        shutil.copyfile(self._origin_head, self._head_copy)
        obstacle = await self._stack.restack(
            self._job.environment.host,
            view,
            keeps_writes=self.has_writes,
            shares=self._shares,
            stand_in=(self._origin_head, self._head_copy),
        )
        self.unobservable = self.unobservable or obstacle
        self.is_stale = self.has_writes = False

    async def accesses(self) -> tuple[dict[bytes, int], bool]:
        """Those since the last call, and whether git has used the repository's remote."""
        assert self._stack.observer
        accesses = await self._stack.observer.accesses()
        head = bytes(self._head_copy.relative_to(self._stack.source))
        own = os.path.dirname(head)
        others = {path: how for path, how in accesses.items() if not path.startswith(own)}
        return others, accesses.get(head) == READ

    async def leftovers(self) -> Leftovers:
        host = self._job.environment.host
        deadline = time.monotonic() + _SECONDS_TO_END
        while await host.has_processes():
            if self.is_pinned or time.monotonic() > deadline:
                self.is_pinned = True
                return Leftovers("it leaves a process running", [])
            await asyncio.sleep(0.01)
        changed, shares = await host.ask("inspect")
        if self._has_copied_own_actions():
            return Leftovers("it loads an action from your own files", shares)
        # No step needs the wheel that pip has cached in place of a hidden one.
        changed = [one for one in changed if not is_within(one, DOWNLOADS)]
        return Leftovers(f"it changes {changed[0]}" if changed else "", shares)

    def _has_copied_own_actions(self) -> bool:
        """From the user's folders or the repository, past the observer."""
        actions = self._job.folder.root / "work" / self._job.folder.actions.name
        return any(self._stack.written_in(actions / name) for name in ("_replaced", "_self"))

    def covers_checkout(self, step: Step) -> bool:
        """Whether steps have changed the folder that this one checks out into, if it runs."""
        job, folder = self._job, self._job.folder
        assert isinstance(step.work, Use)
        with suppress(HotlapError, ValueError):
            scope = contexts.scope_of(job, job.frame)
            env = CaseSensitive(scope.contexts["env"] | render_texts(step.env, scope))
            if not holds(step.condition, scope.extended(env=env)):
                return False
            inputs = render_texts(step.work.inputs, scope.extended(env=env))
            path = next(
                (text.strip() for name, text in inputs.items() if name.lower() == "path"), ""
            )
            seen = Path(os.path.normpath(os.path.join(job.target.path(folder.workspace), path)))
            return self._stack.covers(folder.root / "work" / seen.relative_to(folder.seen.work))
        return True

    def remove_own_files(self) -> None:
        """A script may hold a secret, and the next job numbers these files from the start."""
        folder = self._job.folder
        scripts = (path for path in folder.temp.glob("*") if re.fullmatch(SCRIPT_NAME, path.name))
        for path in (*scripts, *folder.command_files.glob("*")):
            path.unlink()
