"""The engine: decides which job starts, is skipped or is cancelled, and when the run is over."""

import itertools
from collections import deque
from collections.abc import Mapping
from typing import Any

from hotlap.common.errors import HotlapError
from hotlap.engine import legs, messages, status
from hotlap.engine.selection import Selection
from hotlap.engine.state import JobState, Leg, WorkflowState, callers
from hotlap.events import Conclusion
from hotlap.expressions import Scope
from hotlap.workflow.concurrency import Concurrency, render_concurrency
from hotlap.workflow.matrix import render_strategy
from hotlap.workflow.model import Workflow
from hotlap.workflow.templates import render_flag, render_text

_MAX_RUN_OUTPUT_BYTES = 50 << 20
_SUPERSEDED = "a newer run or job took its place in the concurrency group"


class Engine:
    """The same events, in the same order, always give the same commands."""

    def __init__(
        self, workflow: Workflow, contexts: Mapping[str, Any], selection: Selection | None = None
    ) -> None:
        self._root = WorkflowState(workflow, Scope(contexts))
        self._selection = selection or Selection()
        self._numbers = itertools.count(1)
        self._tickets = itertools.count(1)
        self._running: dict[int, Leg] = {}
        self._holders: dict[int, tuple[Leg | WorkflowState, str]] = {}
        # Jobs that may be able to move. A queue, because a chain of needs can be very long.
        self._ready: deque[JobState] = deque()
        self._commands: list[messages.Command] = []
        self._output_bytes = 0

    def handle(self, event: messages.Event) -> list[messages.Command]:
        match event:
            case messages.Begin():
                self._open(self._root)
            case messages.JobEnded() if event.job in self._running:
                self._job_ended(event)
            case messages.GroupGranted() if event.ticket in self._holders:
                self._granted(self._holders[event.ticket][0])
            case messages.GroupRevoked() if event.ticket in self._holders:
                self._cancel(self._holders[event.ticket][0], _SUPERSEDED)
            case messages.CancelRun():
                self._cancel(self._root, event.reason)
        while self._ready:
            self._advance(self._ready.popleft())
        commands, self._commands = self._commands, []
        return commands

    # Workflows

    def _open(self, state: WorkflowState) -> None:
        try:
            if concurrency := render_concurrency(state.workflow.concurrency, state.scope):
                self._request(concurrency, state, state)
            else:
                self._begin(state)
        except HotlapError as error:
            self._close(state, "failure", str(error))

    def _begin(self, state: WorkflowState) -> None:
        selection = Selection() if state.caller else self._selection
        for job_id in selection.job_ids(state.workflow):
            job = state.workflow.jobs[job_id]
            state.jobs[job_id] = JobState(job, state, len(job.needs))
        state.unfinished = len(state.jobs)
        for later in state.jobs.values():
            for need in later.job.needs:
                state.jobs[need].dependents.append(later)
        self._ready += (job for job in state.jobs.values() if not job.unmet_needs)

    def _end(self, state: WorkflowState) -> None:
        conclusion = status.combine(job.conclusion or "skipped" for job in state.jobs.values())
        outputs = {}
        try:
            if state.caller:
                scope = state.scope.extended(jobs=status.results(state.jobs.values()))
                declared = state.workflow.triggers["workflow_call"].outputs
                outputs = {name: render_text(value, scope) for name, value in declared.items()}
        except HotlapError as error:
            self._close(state, "failure", str(error))
        else:
            conclusion = "cancelled" if state.cancellation else conclusion
            self._close(state, conclusion, state.cancellation, outputs)

    def _close(
        self,
        state: WorkflowState,
        conclusion: Conclusion,
        reason: str,
        outputs: dict[str, str] | None = None,
    ) -> None:
        state.done = True
        self._release(state)
        if state.caller:
            self._finish(state.caller, conclusion, reason, outputs)
        else:
            self._commands.append(messages.ConcludeRun(conclusion, reason))

    # Jobs

    def _advance(self, state: JobState) -> None:
        if not state.legs:
            self._decide(state)
        while state.queue and state.active < state.strategy.max_parallel:
            if (leg := state.queue.popleft()).phase == "queued":
                self._admit(leg)

    def _decide(self, state: JobState) -> None:
        try:
            if status.should_run(state):
                self._expand(state)
            elif state.parent.cancellation:
                self._pass_over(state, "cancelled", state.parent.cancellation)
            else:
                self._pass_over(state, "skipped", status.why_skipped(state))
        except HotlapError as error:
            self._pass_over(state, "failure", str(error))

    def _expand(self, state: JobState) -> None:
        scope = status.job_scope(state)
        state.strategy = strategy = render_strategy(
            state.job.strategy, scope, state.job.more_matrix
        )
        named = []
        for index, combination in enumerate(strategy.combinations):
            if self._selection.admits(combination.values):
                own = legs.leg_scope(scope, strategy, index)
                named.append((legs.leg_name(state.job, combination.label, own), own))
        if named:
            state.queue += [self._add_leg(state, name, own) for name, own in named]
        else:
            # A run must not be green without the very job that it was for.
            is_named = not state.parent.caller and self._selection.names(state.job)
            reason = self._selection.why_none_admitted(strategy)
            self._pass_over(state, "failure" if is_named else "unavailable", reason)

    def _pass_over(self, state: JobState, conclusion: Conclusion, reason: str) -> None:
        leg = self._add_leg(state, legs.plain_name(state.job), state.parent.scope)
        self._finish(leg, conclusion, reason)

    def _conclude(self, state: JobState) -> None:
        state.conclusion = status.combine(leg.conclusion for leg in state.legs)
        for dependent in state.dependents:
            dependent.ancestry |= state.ancestry | {state.conclusion}
            dependent.follows_new_work |= state.follows_new_work or state.did_new_work
            dependent.unmet_needs -= 1
            if not dependent.unmet_needs:
                self._ready.append(dependent)
        state.parent.unfinished -= 1
        if not state.parent.unfinished:
            self._end(state.parent)

    # Legs

    def _add_leg(self, state: JobState, name: str, scope: Scope) -> Leg:
        caller = state.parent.caller
        leg = Leg(next(self._numbers), state, f"{caller.name} / {name}" if caller else name, scope)
        state.legs.append(leg)
        state.unfinished += 1
        if not state.job.call:
            self._announce(leg)
        return leg

    def _announce(self, leg: Leg) -> None:
        path = ""
        needs: tuple[str, ...] = ()
        for job in (one.parent.job for one in (*callers(leg.parent.parent), leg)):
            needs = tuple(path + need for need in job.needs) or needs
            path += f"{job.id}/"
        matrix = leg.scope.contexts.get("matrix")
        self._commands.append(messages.AnnounceJob(leg.number, path[:-1], leg.name, matrix, needs))

    def _admit(self, leg: Leg) -> None:
        job = leg.parent.job
        leg.phase = "waiting"
        leg.parent.active += 1
        try:
            leg.may_fail = render_flag(job.continue_on_error, leg.scope)
            if concurrency := render_concurrency(job.concurrency, leg.scope):
                self._request(concurrency, leg, leg.parent.parent)
            else:
                self._launch(leg)
        except HotlapError as error:
            self._finish(leg, "failure", str(error))

    def _launch(self, leg: Leg) -> None:
        leg.phase = "running"
        try:
            if call := leg.parent.job.call:
                leg.called = legs.called_state(call, leg)
                self._open(leg.called)
            else:
                self._commands.append(messages.StartJob(legs.job_spec(leg)))
                self._running[leg.number] = leg
        except HotlapError as error:
            self._finish(leg, "failure", str(error))

    def _job_ended(self, event: messages.JobEnded) -> None:
        leg = self._running.pop(event.job)
        for one in (*callers(leg.parent.parent), leg):
            one.parent.did_new_work |= not event.is_kept and event.conclusion != "unavailable"
        size = sum(2 * len(value) for value in event.outputs.values())
        if self._output_bytes + size > _MAX_RUN_OUTPUT_BYTES:
            self._finish(leg, "failure", "the run's job outputs pass 50 MB; use an artifact")
            return
        self._output_bytes += size
        reason = event.reason or (leg.cancellation if event.conclusion == "cancelled" else "")
        self._finish(leg, event.conclusion, reason, event.outputs)

    def _finish(
        self, leg: Leg, conclusion: Conclusion, reason: str, outputs: dict[str, str] | None = None
    ) -> None:
        state, outputs = leg.parent, outputs or {}
        tolerated = conclusion == "failure" and leg.may_fail
        # A call shows as the jobs that it called, unless there are none to show what happened.
        silent = leg.called and leg.called.jobs and not (conclusion == "failure" and reason)
        if not silent:
            if state.job.call:
                self._announce(leg)
            self._commands.append(
                messages.ConcludeJob(leg.number, conclusion, reason, outputs, tolerated)
            )
        self._release(leg)
        state.active -= leg.phase != "queued"
        leg.phase, leg.conclusion = "done", "success" if tolerated else conclusion
        state.outputs.update((name, value) for name, value in outputs.items() if value)
        if leg.conclusion == "failure" and state.strategy.fail_fast:
            for sibling in state.legs:
                self._cancel(sibling, f"{leg.name} failed, and the matrix has fail-fast")
        state.unfinished -= 1
        if state.unfinished:
            self._ready.append(state)
        else:
            self._conclude(state)

    # Cancellation

    def _cancel(self, target: Leg | WorkflowState, reason: str) -> None:
        if target.cancellation:
            return
        target.cancellation = reason
        if isinstance(target, WorkflowState):
            self._cancel_workflow(target, reason)
        elif target.phase in ("queued", "waiting"):
            self._finish(target, "cancelled", reason)
        elif target.called:
            self._cancel(target.called, reason)
        elif target.phase == "running":
            self._commands.append(messages.CancelJob(target.number))

    def _cancel_workflow(self, state: WorkflowState, reason: str) -> None:
        if not state.jobs and not state.done:
            self._close(state, "cancelled", reason)
        for job in state.jobs.values():
            if job.unfinished and not _outlives_cancellation(job):
                for leg in job.legs:
                    self._cancel(leg, reason)

    # Concurrency groups

    def _request(
        self, concurrency: Concurrency, holder: Leg | WorkflowState, within: WorkflowState
    ) -> None:
        chain = callers(within)
        above = {within.ticket, *(t for c in chain for t in (c.ticket, c.parent.parent.ticket))}
        if any(self._holders[ticket][1] == concurrency.group for ticket in above if ticket):
            raise HotlapError(
                f'it would wait forever for the concurrency group "{concurrency.group}", '
                "which its own workflow or caller holds; give it another group"
            )
        holder.ticket = next(self._tickets)
        self._holders[holder.ticket] = (holder, concurrency.group)
        self._commands.append(messages.RequestGroup(holder.ticket, concurrency))

    def _granted(self, holder: Leg | WorkflowState) -> None:
        if isinstance(holder, WorkflowState):
            if not holder.jobs:
                self._begin(holder)
        elif holder.phase == "waiting":
            self._launch(holder)

    def _release(self, holder: Leg | WorkflowState) -> None:
        if holder.ticket:
            del self._holders[holder.ticket]
            self._commands.append(messages.ReleaseGroup(holder.ticket))
            holder.ticket = None


def _outlives_cancellation(state: JobState) -> bool:
    try:
        return status.should_run(state)
    except HotlapError:
        return False
