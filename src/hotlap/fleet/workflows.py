"""The Temporal workflows. Their histories hold ids and names of queues, and nothing of a job's.

A run's plan, journal and commands stay in the server's store: the workflow refers to them by the
run's number. A change here must still replay the histories in tests/fleet/histories.
"""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as TemporalTimeout

ADVANCE, SETTLE, CARRY_OUT = "advance", "settle", "carry out"
_LONGER_THAN_ANY_JOB = timedelta(days=3650)  # The runner keeps a job's own time limit.
_ON_THE_SERVER = timedelta(minutes=5)


@dataclass(frozen=True)
class AttemptRoute:
    attempt: int
    task_queue: str
    heartbeat_timeout: int


@dataclass(frozen=True)
class Ending:
    attempt: int
    timed_out: bool


@workflow.defn(name="run")
class RunWorkflow:
    """Advances the run's engine whenever its journal has grown, until the run is over."""

    def __init__(self) -> None:
        self._is_behind = True

    @workflow.signal
    def wake(self) -> None:
        self._is_behind = True

    @workflow.run
    async def run(self, run: int) -> None:
        while not workflow.info().is_continue_as_new_suggested():
            await workflow.wait_condition(lambda: self._is_behind)
            self._is_behind = False
            is_over = await workflow.execute_local_activity(
                ADVANCE, run, result_type=bool, start_to_close_timeout=_ON_THE_SERVER
            )
            if is_over:
                return
        workflow.continue_as_new(run)


@workflow.defn(name="attempt")
class AttemptWorkflow:
    """Follows one attempt by its heartbeats. Only the server decides that a job runs again.

    It stands apart from its run's workflow, whose activities would not outlive continue-as-new.
    If it is Temporal that was away, the server still hears the worker and settles nothing. The
    next activity then joins the job that is running.
    """

    @workflow.run
    async def run(self, placement: AttemptRoute) -> None:
        is_settled = False
        while not is_settled:
            ending = Ending(placement.attempt, timed_out=await self._times_out(placement))
            is_settled = await workflow.execute_local_activity(
                SETTLE, ending, result_type=bool, start_to_close_timeout=_ON_THE_SERVER
            )

    async def _times_out(self, placement: AttemptRoute) -> bool:
        patience = timedelta(seconds=placement.heartbeat_timeout)
        try:
            await workflow.execute_activity(
                CARRY_OUT,
                placement.attempt,
                task_queue=placement.task_queue,
                schedule_to_start_timeout=patience,
                heartbeat_timeout=patience,
                start_to_close_timeout=_LONGER_THAN_ANY_JOB,
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
        except ActivityError as error:
            return isinstance(error.cause, TemporalTimeout)
        return False
